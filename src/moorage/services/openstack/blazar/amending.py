"""Changing the reservations of a lease. A seat stays while it suits, and one with a VM is never given up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from moorage.core import filters
from moorage.core.errors import Conflict, Invalid, NotFound
from moorage.core.ledger.claims import Claim
from moorage.core.openstack.blazar import ReservationSpec, ReservationType, amended
from moorage.core.requests.demand import require_whole_pages
from moorage.core.requests.request import Request
from moorage.core.scheduler import host_filters, planner
from moorage.core.scheduler.planner import Draft
from moorage.core.scheduler.refusal import explain
from moorage.core.text import listed
from moorage.services.base import event_log
from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.services.catalog import properties
from moorage.services.leases import booking, lease_changes
from moorage.services.ledger import lifecycle, writer
from moorage.services.openstack.blazar import placing
from moorage.services.openstack.blazar.lookup import Entry
from moorage.services.requests import refusals
from moorage.store import blazar
from moorage.store.claims import kept_seats
from moorage.store.leases import LeaseRecord, ReservationRecord, leases, reservations
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import vms

Amendment = Mapping[str, Any]
"""New values, by Blazar's names for a reservation's fields."""

_FILTERS = ("hypervisor_properties", "resource_properties")
_SIZES = {"vcpus": "vcpus", "memory_mb": "memory_mib", "disk_gb": "disk_gib"}
_CHANGEABLE = {
    ReservationType.HOSTS: ("min", "max", *_FILTERS, "before_end"),
    ReservationType.INSTANCES: ("amount", *_SIZES, "affinity", "resource_properties"),
    ReservationType.FLAVOR: ("amount", "affinity"),
}


@dataclass(frozen=True, slots=True)
class Change:
    was: Request
    record: ReservationRecord
    order: ReservationSpec


def changes_of(db: Reader, caller: Caller, entry: Entry, amendments: Mapping[str, Amendment]) -> list[Change]:
    parts, changes = {part.id: part for part in entry.parts}, []
    for reservation_id, amendment in amendments.items():
        if reservation_id not in parts:
            raise NotFound(
                "reservation.not_found",
                f"Lease {entry.lease.name} has no reservation with the id '{reservation_id}'.",
                "Reservations can be changed, but not added.",
            )
        typed = ReservationSpec(ReservationType.HOSTS, 0, 0, *(amendment.get(name, "") for name in _FILTERS))
        properties.require_known(db, caller, str(typed.filter))
        old = parts[reservation_id].order
        if (new := _amend(old, amendment)) != old:
            record = reservations.get(db, reservation_id)
            request = amended(record.request, old, new)
            if shape := request.shape:
                require_whole_pages(shape.memory_mib or 0, shape.page_size_kib)
            changes.append(Change(record.request, replace(record, request=request), new))
    return changes


def give_up_unwanted(site: Site, tx: Writer, lease: LeaseRecord, change: Change) -> None:
    seats, request = kept_seats(tx, lease.id, reservation_id=change.record.id), change.record.request
    ids = [seat.id for seat in seats]
    guests = [(vm.seat_id, vm) for vm in vms.find(tx, seat_id=ids, deleted=False)]
    guests += [(vm.next_seat_id or "", vm) for vm in vms.find(tx, next_seat_id=ids)]
    in_use = {seat_id for seat_id, _ in guests}
    if request.has_disk and change.order.most > 1:
        raise Invalid(
            "request.mixed", f"Lease {lease.name} resumes one VM, so it has one copy.", "Book another lease."
        )
    # Copies that keep together or apart are best placed all at once.
    regroups = request.affinity is not None and request.count > len(seats)
    suitable = [s for s in seats if _suits(tx, s, change) and (s.id in in_use or not regroups)]
    suitable.sort(key=lambda seat: (seat.id not in in_use, seat.trouble is not None))
    kept = {seat.id: seat for seat in suitable[: change.order.most]}
    if stranded := [vm.name for seat_id, vm in guests if seat_id not in kept]:
        raise Conflict(
            "reservation.in_use",
            f"This change would take the hardware of {listed(stranded)}.",
            "Release this lease, and resume the VM in another."
            if request.has_disk
            else "Delete those servers first.",
        )
    writer.commit(tx, [_promised(seat, change) for seat in kept.values()])
    lease_changes.give_up(site, tx, [replace(s, trouble=None) for s in seats if s.id not in kept], grace=0)
    reservations.save(tx, change.record)
    blazar.put_order(tx, change.record.id, change.order)


def take_missing(site: Site, tx: Writer, lease: LeaseRecord, changes: Sequence[Change]) -> None:
    if not changes:
        return
    draft = Draft(tx.fleet, site.terms(tx))
    held = {change.record.id: kept_seats(tx, lease.id, reservation_id=change.record.id) for change in changes}
    for change in changes:
        draft = _with_least(site, draft, lease, change.record, held[change.record.id])
    for change in changes:
        spares = change.order.most - max(change.order.least, len(held[change.record.id]))
        draft = placing.with_spares(site, tx, draft, lease, change.record, spares)
    leases.save(tx, replace(lease, updated_at=tx.now))
    event_log.about_lease(tx, lease, "amended", "had its reservations changed", reservations=list(held))
    writer.commit_draft(tx, draft)
    lifecycle.advance_hosts(site, tx, draft.hosts)


def _amend(order: ReservationSpec, amendment: Amendment) -> ReservationSpec:
    asked = (name for name, value in amendment.items() if (name, value) != ("resource_type", order.kind))
    if foreign := [name for name in asked if name not in _CHANGEABLE[order.kind]]:
        raise Invalid(
            "reservation.field",
            f"A reservation of {order.kind} has no {foreign[0]} to change.",
            f"It has {listed(list(_CHANGEABLE[order.kind]))}.",
        )
    sizes = {ours: amendment[theirs] for theirs, ours in _SIZES.items() if theirs in amendment}
    new = replace(
        order,
        least=amendment.get("min", amendment.get("amount", order.least)),
        most=amendment.get("max", amendment.get("amount", order.most)),
        flavor=order.flavor and replace(order.flavor, **sizes),
        **{name: amendment[name] for name in (*_FILTERS, "before_end", "affinity") if name in amendment},
    )
    if new.least > new.most:
        raise Invalid("reservation.range", f"min, {new.least}, is above max, {new.most}.", "Change both.")
    return new


def _suits(db: Reader, seat: Claim, change: Change) -> bool:
    was, new = change.was, change.record.request
    if (was.shape, was.disk_gib, was.affinity) != (new.shape, new.disk_gib, new.affinity):
        return False
    if was.where == new.where:
        return True
    host = db.fleet[seat.host_id]
    models = host_filters.gpu_models(host, new.where)
    return host_filters.matches(host, filters.filter_of(new.where)) and (
        seat.exclusive or set(host.inventory.models_in(seat.amounts)) <= set(models)
    )


def _promised(seat: Claim, change: Change) -> Claim:
    """So that a later move obeys the new filter. Copies that keep together stay tied to their host."""
    request = change.record.request
    if seat.promise is None:
        return seat
    on = seat.promise.on if request.affinity else request.on
    return replace(seat, promise=replace(seat.promise, where=request.where, on=on))


def _with_least(
    site: Site, draft: Draft, lease: LeaseRecord, record: ReservationRecord, held: Sequence[Claim]
) -> Draft:
    request = replace(record.request, count=record.request.count - len(held))
    if request.count <= 0:
        return draft
    window = lease.window.from_(draft.terms.now)
    blanks = [booking.blank_seat(site, lease, record.id, window) for _ in range(request.count)]
    fleet = draft.fleet
    if held and request.affinity is not None:
        homes = {seat.host_id for seat in held}
        names = [host.name for host in fleet.values() if (host.id in homes) == request.affinity]
        # No host has an empty name, whereas an empty list would allow them all.
        request = replace(request, on=tuple(n for n in names if n in (request.on or names)) or ("",))
    if grown := planner.book(draft, request, blanks):
        return grown

    def refusal() -> Conflict:
        error = refusals.refused(request, explain(fleet, request, window, draft.terms, quoted=False), [])
        error.message = f"Reservation {record.id} needs {request.count} more. {error.message}"
        return error

    raise Conflict.later(refusal)
