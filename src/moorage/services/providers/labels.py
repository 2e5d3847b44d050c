"""A provider's traits and aggregates, for the API and for the rest of Moorage."""

from collections.abc import Collection
from dataclasses import replace

from moorage.core.host import Host
from moorage.core.providers.discovered import provider_uuid
from moorage.core.providers.model import Provider
from moorage.services.access import Caller
from moorage.services.providers.editing import Edit, editing
from moorage.services.providers.vocabulary import require_known
from moorage.services.site import Site
from moorage.store.providers import providers
from moorage.store.transactions import Writer


def set_traits(
    site: Site, caller: Caller, uuid: str, generation: int | None, traits: Collection[str]
) -> Provider:
    """Discovered traits stay, whether they are sent or not."""
    with editing(site, caller) as edit:
        old = edit.get(uuid, generation)
        require_known(edit.tx, edit.forest, "trait", traits)
        new = replace(old, traits=frozenset(traits).union(old.origin.traits if old.origin else ()))
        if new == old:
            return old
        edit.record(new, "traits_set", "was given other traits", traits=sorted(new.traits))
        return edit.save(new)


def set_aggregates(
    site: Site, caller: Caller, uuid: str, generation: int | None, aggregates: Collection[str]
) -> Provider:
    """A client that sends no generation knows of none here, so it is left alone."""
    with editing(site, caller) as edit:
        new = replace(edit.get(uuid, generation), aggregates=tuple(aggregates))
        edit.record(new, "aggregates_set", "was put in other aggregates", aggregates=new.aggregates)
        return edit.save(new, advance=generation is not None)


def set_membership(site: Site, tx: Writer, host: Host, aggregate: str, *, member: bool) -> None:
    """Put a host's root provider in an aggregate, or take it out. The caller authorises and logs it."""
    edit = Edit(site, tx)
    root = edit.get(provider_uuid(host))
    # From the row, because the same write may have changed another membership already.
    row = providers.first(tx, uuid=root.uuid)
    others = tuple(other for other in (row.aggregates if row else ()) if other != aggregate)
    edit.save(replace(root, aggregates=(*others, aggregate) if member else others))
