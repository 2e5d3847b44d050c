"""What an operator does to a host, and what the service does when one falls silent."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from moorage.core.capacity.inventory import FACTS
from moorage.core.errors import Conflict, Invalid
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.host import Host, Mode
from moorage.core.ledger.lifecycle import released
from moorage.core.ledger.vm_state import Sighting
from moorage.core.text import counted, listed
from moorage.services.base import event_log
from moorage.services.base.access import Caller
from moorage.services.base.lookups import find_host
from moorage.services.base.owners import owner_of
from moorage.services.base.site import Site
from moorage.services.hosts.host_views import detail
from moorage.services.ledger import capacity, evicting, lifecycle, rescheduling, writer
from moorage.services.ledger.planning import write_giving_way
from moorage.store.aggregates import members
from moorage.store.hosts import hosts, outages
from moorage.store.identity import users
from moorage.store.profiles import standings
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import vms
from moorage.wire import hosts as wire


def change_host(site: Site, caller: Caller, name: str, change: wire.HostChange) -> wire.HostDetail:
    caller.require_admin("change a host")

    def write(tx: Writer) -> wire.HostDetail:
        host = find_host(tx.fleet, name)
        apply_change(site, tx, host, change)
        return detail(site, tx, caller, tx.fleet[host.id])

    return write_giving_way(site, caller.name, write)


def apply_change(site: Site, tx: Writer, host: Host, change: wire.HostChange) -> list[rescheduling.Affected]:
    return capacity.hosts_changed(site, tx, [host.id]) if put_change(tx, host.id, change) else []


def put_change(tx: Writer, host_id: int, change: wire.HostChange) -> bool:
    """Store a change, and return whether it was one. If so, call `hosts_changed` before the transaction ends."""
    if fixed := sorted(FACTS.intersection(change.properties)):
        raise Invalid(
            "property.discovered",
            f"'{fixed[0]}' is discovered from the host, and cannot be set.",
            "Use another name for it.",
        )
    old = hosts.get(tx, host_id)
    merged = {**old.properties, **change.properties}
    new = replace(
        old,
        mode=Mode(change.mode or old.mode),
        cordoned=old.cordoned if change.cordoned is None else change.cordoned,
        properties={key: value for key, value in merged.items() if value is not None},
    )
    if change.cordoned is not None:
        new = replace(new, cordon_reason=change.cordon_reason if change.cordoned else None)
    new = replace(new, draining=old.draining and new.cordoned)
    if new == old:
        return False
    settable = ("mode", "cordoned", "cordon_reason", "properties")
    hosts.update(tx, [host_id], **{field: getattr(new, field) for field in (*settable, "draining")})
    tx.touch(host_id, same_claims=True)
    event_log.host_changed(tx, old.name, **{f: (getattr(old, f), getattr(new, f)) for f in settable})
    return True


def mark_offline(site: Site, tx: Writer, host_ids: Collection[int]) -> None:
    """Mark hosts as offline, all before any lease moves. What runs there keeps its hardware, as it may still run.

    When a network fails, many go at once and soon come back. So one round of them is cleared here, and a controller
    gets to the rest in turn.
    """
    hosts.update(tx, list(host_ids), online=False)
    tx.touch(*host_ids, same_claims=True)
    for host_id in host_ids:
        name = tx.fleet[host_id].name
        tx.record(
            "host.offline", name, f"Host {name} has not been heard from for {site.policy.offline_after_s} s."
        )
    first = rescheduling.next_round(tx.fleet, host_ids)
    capacity.follow_hosts(site, tx, sorted(first))
    rescheduling.mark_started(tx, sorted(set(host_ids) - set(first)))


def fence_host(site: Site, caller: Caller, name: str) -> wire.HostDetail:
    """Free a host's hardware, on the operator's word that nothing runs there. Disks stay."""
    caller.require_admin("fence a host")
    with site.store.write(caller.name) as tx:
        host = find_host(tx.fleet, name)
        hosts.update(tx, [host.id], fenced=True, online=False)
        tx.touch(host.id)
        tx.record("host.fenced", host.name, f"Host {host.name} was fenced.")

        why = f"{host.name} was fenced."
        evicting.clear(site, tx, host.id, f"{host.name} was fenced", at_once=True)
        host = tx.fleet[host.id]
        freed = []
        for claim in (c for c in host.claims if c.started and c.purpose in (Purpose.LEASE, Purpose.VM)):
            cut_short = claim.occupies and claim.end > tx.now
            freed.append(replace(released(claim, tx.now), trouble=why if cut_short else claim.trouble))
            freed += (released(disk, tx.now) for disk in host.followers(claim) if not disk.started)
            if cut_short:
                event_log.about_claim(tx, claim, "degraded", f"is degraded: {why}", reason=why)
        for vm in vms.find(tx, host_id=host.id):
            seen = Sighting("stopped", vm.boot) if vm.claim_id else vm.seen
            vms.save(tx, replace(vm.evicted(tx.revision), seen=seen))
        writer.commit(tx, freed)
        lifecycle.update_lease_states(tx, {claim.lease_id for claim in freed if claim.lease_id})
        capacity.hosts_changed(site, tx, [host.id])
        return detail(site, tx, caller, tx.fleet[host.id])


def remove_host(site: Site, caller: Caller, name: str) -> None:
    caller.require_admin("remove a host")
    with site.store.write(caller.name) as tx:
        host = find_host(tx.fleet, name)
        own = [claim for claim in host.claims if claim.purpose is not Purpose.FOREIGN]
        if held := holders(tx, [claim for claim in own if claim.occupies]):
            raise Conflict(
                "host.in_use",
                f"{host.name} has {counted(len(held), 'booking')}, now or to come: {listed(held, most=10)}.",
                "They have nowhere to move to, so release them."
                if host.fenced
                else f"Run `moorage host drain {host.name}`, or release them. "
                f"If it is gone for good, `moorage host fence {host.name}` moves what can move.",
            )
        if own and not host.fenced:
            kept = vms.find(tx, host_id=host.id)
            raise Conflict(
                "host.has_disks",
                f"{host.name} keeps the disks of stopped VMs: {listed([vm.name for vm in kept])}.",
                f"`moorage host drain {host.name}` moves them. Or fence the host, if it is gone for good.",
            )
        for vm in vms.find(tx, host_id=host.id, deleted=False):
            event_log.about_vm(tx, vm, "removed", f"is gone with its host {host.name}")
        vms.delete(tx, host_id=host.id)
        writer.commit(tx, [released(claim, tx.now) for claim in host.claims])
        outages.delete(tx, host_id=host.id)
        members.delete(tx, host_id=host.id)
        standings.delete(tx, host_id=host.id)
        hosts.update(tx, [host.id], removed=True, credential_hash=None)
        tx.touch(host.id)
        tx.record("host.removed", host.name, f"Host {host.name} was removed.")


def holders(db: Reader, held: Iterable[Claim]) -> list[str]:
    """Name, for an administrator, each lease, VM without a lease or other consumer that these claims are of."""
    names = []
    for claim in {claim.lease_id or claim.id: claim for claim in held}.values():
        owner, noun = owner_of(db, claim), "lease" if claim.lease_id else "VM"
        user = owner and users.get(db, owner.user_id)
        names.append(f"{noun} {owner.name} of {user.name}" if owner and user else f"claim {claim.id}")
    return names
