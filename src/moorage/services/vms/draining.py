"""Draining a host: cordon it, and move away each lease that has not started and each disk that is only kept.

What cannot go yet is tried again for as long as the host stays cordoned. Only preemptible work is stopped.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from moorage.core.capacity.pools import DISK
from moorage.core.clock import FOREVER, HOUR, Instant
from moorage.core.errors import Conflict, MoorageError
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.host import Host
from moorage.core.scheduler import host_filters, preemption
from moorage.core.scheduler.planner import Draft, relocate
from moorage.services.base.access import Caller
from moorage.services.base.lookups import find_host
from moorage.services.base.owners import owner_of
from moorage.services.base.site import Site
from moorage.services.catalog.images import has_file
from moorage.services.hosts import host_changes
from moorage.services.ledger import evicting, lifecycle, moving, retention, series_dates, writer
from moorage.services.vms import resume_places, series_moves, vm_moves
from moorage.store import events
from moorage.store.claims import claims
from moorage.store.disks import disks, room_of
from moorage.store.hosts import hosts
from moorage.store.identity import projects, users
from moorage.store.leases import LeaseRecord
from moorage.store.moves import moves, touching
from moorage.store.saves import UNFINISHED, saves
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import VmRecord, images, vms
from moorage.wire.drains import Drain, Drained, NewDrain
from moorage.wire.hosts import HostChange

RETRY_S = HOUR
"""After a disk's move has failed, only the operator's command begins another sooner."""


@dataclass(frozen=True, slots=True)
class Goes:
    to: str
    act: Callable[[Writer], object] | None = None
    """None if it is on its way already."""


@dataclass(frozen=True, slots=True)
class Stays:
    reason: str
    until: Instant = FOREVER


def drain_host(site: Site, caller: Caller, name: str, order: NewDrain) -> Drain:
    """Begin to drain a host, or try again at once, and say how things stand."""
    caller.require_admin("drain a host")
    with site.store.write(caller.name, dry_run=order.dry_run) as tx:
        host = find_host(tx.fleet, name)
        if not (record := hosts.get(tx, host.id)).draining:
            cordon = HostChange(cordoned=True, cordon_reason=record.cordon_reason or "It is being drained.")
            host_changes.apply_change(site, tx, host, cordon)
            hosts.update(tx, [host.id], draining=True)
            tx.touch(host.id)
            tx.record("host.draining", host.name, f"Host {host.name} is being drained.")
        evicting.clear(site, tx, host.id, f"{host.name} is being drained")
        leases, kept = carry_on(site, tx, host.id, patient=False)
        empty = all(claim.purpose is Purpose.FOREIGN for claim in tx.fleet[host.id].claims)
        empty = empty and not touching(tx, host.id)
        return Drain(host=host.name, dry_run=order.dry_run, leases=leases, disks=kept, empty=empty)


def hosts_due(site: Site, db: Reader) -> list[int]:
    """Return the draining hosts from which something could go now."""

    def can_go(host: Host) -> Iterator[Goes | Stays]:
        yield from (_lease_way(site, db, claim) for claim in _holders(host))
        yield from (_disk_way(site, db, host, vm, patient=True) for vm in _keepers(db, host))

    draining = filter(None, (db.fleet.get(record.id) for record in hosts.find(db, draining=True)))
    return [host.id for host in draining if any(isinstance(way, Goes) and way.act for way in can_go(host))]


def carry_on(
    site: Site, tx: Writer, host_id: int, *, patient: bool = True
) -> tuple[list[Drained], list[Drained]]:
    """Move all that can go now, and return what became of the leases and of the disks."""
    if not hosts.get(tx, host_id).draining:
        return [], []
    leases = [
        _row(tx, owner_of(tx, claim), claim.id, _follow(tx, _lease_way(site, tx, claim)))
        for claim in _holders(tx.fleet[host_id])
    ]
    kept = [
        _row(tx, vm, vm.id, _follow(tx, _disk_way(site, tx, tx.fleet[host_id], vm, patient=patient)))
        for vm in _keepers(tx, tx.fleet[host_id])
    ]
    return leases, kept


def _holders(host: Host) -> list[Claim]:
    """Return the claims of hardware, the earliest first, as those have the least time to find room."""
    held = (claim for claim in host.claims if claim.occupies and claim.purpose is not Purpose.FOREIGN)
    held = (claim for claim in held if claim.lease_id or not claim.preemptible)
    return sorted(held, key=lambda claim: claim.start)


def _keepers(db: Reader, host: Host) -> list[VmRecord]:
    """Return the VMs whose disks are on the host, or on their way to it or from it."""
    found = (*vms.find(db, host_id=host.id), *vms.find(db, id=[move.vm_id for move in touching(db, host.id)]))
    return [
        vm
        for vm in {vm.id: vm for vm in found}.values()
        if not vm.deleted or disks.get(db, vm.id).waits_until
    ]


def _follow(tx: Writer, way: Goes | Stays) -> Goes | Stays:
    if isinstance(way, Goes) and way.act:
        try:
            with tx.attempt():
                way.act(tx)
        except MoorageError as refusal:
            return Stays(refusal.message)
    return way


def _lease_way(site: Site, db: Reader, claim: Claim) -> Goes | Stays:
    if claim.evict_at:
        return Stays("It is being preempted.", claim.evict_at)
    if claim.started:
        endless = "It has no end, and stays until its owner deletes it."
        return Stays(endless if claim.end == FOREVER else "It has started.", claim.end)
    for regular in series_dates.sitting_in(db, [claim.id]):
        return _series_way(site, db, claim, regular)
    guests = vms.find(db, next_seat_id=claim.id)
    vm = guests[0] if guests else None
    if len(guests) > 1:
        return Stays("It waits to run several VMs again, whose disks are here.", claim.end)
    if vm and claim.promise:
        place = resume_places.away(site, db, vm, (), disks.get(db, vm.id).size_gib)
        if not isinstance(place, resume_places.Place):
            return Stays(place.message if place else "There is no other host.", claim.end)
        free_at = max([db.now, *(held.end for held in claims.find(db, id=vm.claim_id))])
        if vm.claim_id and claim.preemptible:
            return Stays(f"It moves when VM {vm.name} has stopped.", free_at)
        if free_at + place.copy_s > claim.start and not claim.preemptible:
            return Stays(f"It resumes VM {vm.name}, whose disk cannot be copied by its start.", claim.end)
        claim = replace(claim, promise=replace(claim.promise, on=place.hosts))
    draft = (preemption.relocate if claim.preemptible else relocate)(Draft(db.fleet, site.terms(db)), claim)
    if draft is None:
        named = vm is None and claim.promise and claim.promise.on == (db.fleet[claim.host_id].name,)
        why = (
            "It was booked for this very host."
            if named
            else "No other host that suits it has room for it at that time."
        )
        return Stays(why, claim.end)
    return Goes(db.fleet[draft.claims[claim.id].host_id].name, partial(_move_lease, site, draft, claim, vm))


def _series_way(site: Site, db: Reader, claim: Claim, vm: VmRecord) -> Goes | Stays:
    """A VM of a series goes with all its dates at once, when the drain comes to the first of them."""
    if vm.deleted:
        return Stays(f"It is kept for VM {vm.name}, which can still be brought back.", claim.end)
    first = series_dates.coming(db, vm)[0]
    if first.host_id != claim.host_id:
        return Goes(db.fleet[first.host_id].name)
    if first.id != claim.id:
        return Stays(f"It moves with the next date of VM {vm.name}.", claim.end)
    draft = series_moves.plan(site, db, vm)
    if isinstance(draft, Conflict):
        return Stays(draft.message, claim.end)
    why = f"{db.fleet[claim.host_id].name} is being drained."
    return Goes(
        db.fleet[draft.claims[claim.id].host_id].name, partial(series_moves.write, site, vm, draft, why)
    )


def _move_lease(site: Site, draft: Draft, old: Claim, vm: VmRecord | None, tx: Writer) -> None:
    """Write a seat's new place. A VM that it resumes goes there too, and ties the seat to that host."""
    seat = draft.claims[old.id]
    if vm and seat.promise:
        seat = replace(seat, promise=replace(seat.promise, on=(tx.fleet[seat.host_id].name,)))
    why = f"{tx.fleet[old.host_id].name} is being drained."
    writer.commit_draft(tx, replace(draft.write([seat]), moved=frozenset({seat.id})), why)
    if vm:
        retention.keep_for(site, tx, vm, seat)
        resume_places.bring(site, tx, vm, seat, disks.get(tx, vm.id).size_gib)
    lifecycle.advance_host(site, tx, seat.host_id)


def _disk_way(site: Site, db: Reader, host: Host, vm: VmRecord, *, patient: bool) -> Goes | Stays:
    if move := moves.first(db, vm_id=vm.id):
        arriving = Stays("It is on its way to this host, and moves on afterwards.")
        return arriving if move.target_id == host.id else Goes(hosts.get(db, move.target_id).name)
    if waits_until := disks.get(db, vm.id).waits_until:
        return Stays("Its VM is deleted. Once the host is removed, it cannot be brought back.", waits_until)
    if in_use := claims.find(db, id=[key for key in (vm.claim_id, vm.next_seat_id) if key]):
        if any(claim.preemptible for claim in claims.find(db, id=vm.next_seat_id or vm.seat_id)):
            return Stays("It moves with its lease, once that is preempted and another host can take it.")
        end = max(claim.end for claim in in_use)
        return Stays("Its VM has no end." if end == FOREVER else "It moves when its lease has ended.", end)
    if saves.first(db, vm_id=vm.id, state=UNFINISHED):
        return Stays("It moves when it has been saved as an image.")
    if not has_file(site, images.get(db, vm.image_id).sha256):
        return Stays("The service no longer has the file of its image.")
    if patient and _has_just_failed(db, vm):
        return Stays("Its last move failed.")
    return _best_target(site, db, host, vm)


def _has_just_failed(db: Reader, vm: VmRecord) -> bool:
    failures = events.latest(db, 1, None, "vm.move_failed", subject=vm.name, project_id=vm.project_id)
    return any(db.now < failure.time + RETRY_S for failure in failures)


def _best_target(site: Site, db: Reader, source: Host, vm: VmRecord) -> Goes | Stays:
    """Prefer a host that could run the VM as it was booked, then one with the same GPUs, then the emptiest."""
    terms, size_gib = site.terms(db), room_of(db, vm.id).amounts[DISK]
    promise = claims.get(db, vm.seat_id).promise
    conditions = host_filters.lasting(replace(promise, on=())) if promise else []

    def merit(host: Host) -> tuple[bool, bool, int]:
        alike = host.inventory.gpu_models == source.inventory.gpu_models
        return all(each.holds(host) for each in conditions), alike, moving.unbooked_gib(host, terms)

    others = sorted((host for host in db.fleet.values() if host.id != source.id), key=merit, reverse=True)
    refusals = []
    for target in others:
        refusal = moving.obstacle(source, target, size_gib, terms) or vm_moves.obstacle(db, vm, target)
        if refusal is None:
            return Goes(target.name, partial(moving.begin, site, vm=vm, target=target))
        refusals.append(refusal.message)
    return Stays(f"No host can take it. {refusals[0]}" if refusals else "There is no other host.")


def _row(db: Reader, owner: LeaseRecord | VmRecord | None, claim_id: str, way: Goes | Stays) -> Drained:
    stays = way if isinstance(way, Stays) else None
    return Drained(
        id=owner.id if owner else claim_id,
        name=owner.name if owner else f"allocation {claim_id}",
        project=projects.get(db, owner.project_id).name if owner else None,
        user=users.get(db, owner.user_id).name if owner else None,
        to=way.to if isinstance(way, Goes) else None,
        reason=stays.reason if stays else None,
        until=stays.until if stays and stays.until != FOREVER else None,
    )
