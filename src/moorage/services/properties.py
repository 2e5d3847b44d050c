"""Host properties: who may see which, and filter on them. They are public until made private."""

from collections.abc import Mapping

from moorage.core import conditions
from moorage.core.errors import Invalid, did_you_mean
from moorage.core.inventory import FACTS
from moorage.services.access import Caller
from moorage.store.hosts import private_properties
from moorage.store.rows import Db
from moorage.store.transactions import Reader


def hidden_from(db: Db, caller: Caller) -> frozenset[str]:
    return frozenset() if caller.is_admin else frozenset(row.name for row in private_properties.find(db))


def visible(properties: Mapping[str, str], hidden: frozenset[str]) -> dict[str, str]:
    return {name: properties[name] for name in sorted(properties) if name not in hidden}


def require_known(db: Reader, caller: Caller, where: str) -> None:
    """A private property is refused in the same words as one that does not exist."""
    keys, hidden = conditions.filter_of(where).keys, hidden_from(db, caller)
    for key in sorted(keys):
        if key in hidden or not (key in FACTS or any(key in host.properties for host in db.fleet.values())):
            known = FACTS.union(*(host.properties for host in db.fleet.values())) - hidden
            raise Invalid(
                "filter.unknown_property",
                f"No host has a property '{key}'.",
                f"{did_you_mean(key, known)}`moorage property list` shows those that can be used.",
            )
