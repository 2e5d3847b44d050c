"""Changing the rules by which hosts offer devices. A held card keeps its holder through any change."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.core import rekeying
from moorage.core.device_rules import DevicePolicy
from moorage.core.device_state import ALL_HOSTS, NO_WISHES, DeviceWishes
from moorage.core.errors import Invalid
from moorage.core.host import Host
from moorage.core.words import counted
from moorage.services import healing, ledger, repairs
from moorage.services.site import Site
from moorage.store import devices
from moorage.store.transactions import Reader, Writer


def declared(db: Reader) -> dict[str, DeviceWishes]:
    """By the name of the host, which need not have enrolled, or by `ALL_HOSTS`."""
    return {row.host: row.state.own for row in devices.host_devices.find(db) if row.state.own != NO_WISHES}


def declare(site: Site, tx: Writer, name: str, wishes: DeviceWishes) -> None:
    """Refuses rules that conflict on a host's present hardware."""
    state = devices.states_of(tx, [name])[name]
    if state.own == wishes:
        return
    before = [host for host in tx.fleet.values() if name in (ALL_HOSTS, host.name)]
    devices.put_state(tx, name, replace(state, own=wishes))
    tx.record("device.rules_set", name or "site", f"The device rules of {name or 'the site'} were changed.")
    tx.touch(*(host.id for host in before))
    _take_effect(site, tx, before, strict=wishes.rules is not None)


def inherit(
    site: Site, tx: Writer, host_id: int, policy: DevicePolicy, *, rules_on: bool, strict: bool
) -> None:
    """Take up what the host's profile says. Without `strict`, a conflict only withholds devices."""
    host = tx.fleet[host_id]
    healing.remember(tx, host, replace(host.devices, inherited=policy, rules_on=rules_on))
    _take_effect(site, tx, [host], strict=strict)


def _take_effect(site: Site, tx: Writer, before: Sequence[Host], *, strict: bool) -> None:
    changed = [old for old in before if old.devices.policy.rules != tx.fleet[old.id].devices.policy.rules]
    for old in changed:
        if strict:
            _require_no_conflict(tx.fleet[old.id])
        ledger.recount(tx, old.id)
        ledger.amend(tx, old.id, rekeying.follow(old.inventory, tx.fleet[old.id], site.terms(tx)))
        offered = [card.address for card in tx.fleet[old.id].inventory.cards.values()]
        message = f"Under its new rules, {old.name} offers {counted(len(offered), 'device')}."
        tx.record("device.rules_applied", old.name, message, offered=offered)
    # Only now may claims move, as every host that they could move to counts by its new rules.
    for old in changed:
        healing.heal(site, tx, old.id)
        repairs.repair(site, tx, old.id)


def _require_no_conflict(host: Host) -> None:
    for conflict in host.inventory.card_choice.conflicts:
        raise Invalid(
            "device.conflict",
            f"On {host.name}, {conflict.reason}.",
            conflict.remedy,
            {"rule": conflict.rule, "host": host.name},
        )
