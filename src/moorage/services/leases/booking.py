"""Making a lease."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

from moorage.core.capacity.capabilities import Capability
from moorage.core.capacity.pools import DEDICATED, Resource, added, total
from moorage.core.clock import Window, iso
from moorage.core.errors import MoorageError
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.quota import Allowance
from moorage.core.requests.request import Request
from moorage.core.scheduler import planner, preemption, queue
from moorage.core.scheduler.planner import Draft
from moorage.services.base import event_log, lookups
from moorage.services.base.access import Caller, find_project, switched
from moorage.services.base.site import Site
from moorage.services.catalog.images import find_image
from moorage.services.leases import offers
from moorage.services.leases.lease_views import view
from moorage.services.leases.offers import BookingQuery
from moorage.services.ledger import gap_filling, lifecycle, private_networks, quotas, writer
from moorage.services.ledger.planning import plan_and_write
from moorage.services.requests import request_bodies
from moorage.services.vms import resuming, setups, vm_actions
from moorage.store.identity import projects
from moorage.store.leases import LIVE, OPEN, LeaseRecord, ReservationRecord, leases, reservations
from moorage.store.transactions import Reader, Writer
from moorage.wire.leases import Booking, Lease
from moorage.wire.pages import Fit

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Plan:
    lease: LeaseRecord
    reservations: Sequence[ReservationRecord]
    draft: Draft
    warnings: tuple[str, ...] = ()

    @property
    def seats(self) -> list[Claim]:
        return [
            c
            for c in self.draft.claims.values()
            if c.lease_id == self.lease.id and c.purpose is Purpose.LEASE
        ]

    @property
    def waits(self) -> bool:
        """Whether it is preemptible and due, and no room is idle for it."""
        return any(seat.waiting for seat in self.seats)


class Booker(Protocol[T_co]):
    """One request for a lease, in the three steps that `place` takes it through."""

    def plan(self, db: Reader) -> Plan | None: ...
    def commit(self, tx: Writer, plan: Plan) -> T_co: ...
    def refusal(self, db: Reader) -> MoorageError: ...


def place(site: Site, actor: str, booker: Booker[T_co], within: Writer | None = None) -> T_co:
    """Plan a lease without the lock, and commit it. Or raise the refusal, which is also worked out without it.

    With `within`, a write that is open already, all is done in that.
    """
    if within:
        if found := booker.plan(within):
            return booker.commit(within, found)
        raise booker.refusal(within)

    def plan(db: Reader) -> Plan:
        if found := booker.plan(db):
            return found
        raise _NoRoom

    def holds(tx: Writer, found: Plan) -> bool:
        return found.draft.holds_in(tx.fleet, site.terms(tx))

    with suppress(_NoRoom):
        return plan_and_write(site, actor, plan, holds, booker.commit)
    with site.store.read() as db:
        raise booker.refusal(db)


class _NoRoom(Exception):
    """Leaves the write, if one is open, before the refusal is explained."""


@dataclass(frozen=True, slots=True)
class NativeBooker:
    site: Site
    caller: Caller
    booking: Booking
    needs: tuple[Capability, ...] = ()

    def plan(self, db: Reader) -> Plan | None:
        return plan_booking(BookingQuery(self.site, db, self.caller, self.booking, needs=self.needs))

    def commit(self, tx: Writer, plan: Plan) -> Lease:
        require_free_name(tx, plan.lease)
        create(tx, plan)
        _add_vms(self.site, tx, self.caller, self.booking, plan)
        start_if_due(self.site, tx, plan)
        return view(tx, plan.lease.id).model_copy(update={"warnings": list(plan.warnings)})

    def refusal(self, db: Reader) -> MoorageError:
        query = BookingQuery(self.site, db, self.caller, self.booking, needs=self.needs)
        return offers.refusal(query, any_start=self.booking.start in ("earliest", "asap"))


def book(site: Site, caller: Caller, booking: Booking) -> Lease:
    caller = switched(site, caller, booking.project)
    caller.require_member("book")
    return place(site, caller.name, NativeBooker(site, caller, booking))


def _add_vms(site: Site, tx: Writer, caller: Caller, booking: Booking, plan: Plan) -> None:
    if booking.resume:
        resuming.book(site, tx, caller, booking, plan.seats[0])
    elif booking.image:
        image = find_image(tx, plan.seats[0].project_id, booking.image)
        shape = plan.reservations[0].request.shape
        setup = setups.from_spec(tx, booking, plan.lease.project_id)
        vm_actions.add_pending(site, tx, caller.user_id, booking.name, image, plan.seats, shape, setup)


def plan_booking(query: BookingQuery) -> Plan | None:
    """Plan a booking. A VM is resumed away from its disk only if that host has no room, or has it later."""
    offers.require_something(query.booking)
    plan = _plan_on_its_hosts(query)
    if (plan is None or plan.lease.start > query.first_start) and query.fallback:
        away = _plan_on_its_hosts(query.fallback)
        if away and (plan is None or away.lease.start < plan.lease.start):
            return away
    return plan


def _plan_on_its_hosts(query: BookingQuery) -> Plan | None:
    site, db, booking = query.site, query.db, query.booking
    project = find_project(db, query.caller, booking.project)
    earliest = booking.start in ("earliest", "asap") and not booking.preemptible
    window = next(query.windows(at_once=True), None) if earliest else query.window
    if window is None or (query.too_soon and not earliest):
        return None
    lease = LeaseRecord(
        site.new_id(),
        booking.name,
        project.id,
        query.caller.user_id,
        window.start,
        window.end,
        db.now,
        db.now,
        promised_start=window.start if booking.start == "asap" and earliest else None,
        preemptible=booking.preemptible,
        not_before=booking.not_before,
    )
    require_free_name(db, lease)
    query.require_vms()
    plan = None if query.excess(window) else plan_lease(site, db, lease, [query.request])
    if plan and lease.asap and (clear := queue.clear_from(plan.draft, plan.seats)) > window.start:
        # Preemptible work in its way gets its whole warning, so that the promised start is kept.
        plan = _plan_on_its_hosts(replace(query, booking=booking.model_copy(update={"not_before": clear})))
        return plan and replace(plan, lease=replace(plan.lease, not_before=booking.not_before))
    if plan and booking.resume:
        plan = _pinned(plan)
    return plan and replace(plan, warnings=tuple(query.warnings))


def _pinned(plan: Plan) -> Plan:
    """Tie a resume to the host that was chosen for it, as that is where the disk goes."""
    (seat,), (reservation,) = plan.seats, plan.reservations
    on = (plan.draft.host(seat.host_id).name,)
    draft = plan.draft.write([replace(seat, promise=seat.promise and replace(seat.promise, on=on))])
    return replace(
        plan, draft=draft, reservations=[replace(reservation, request=replace(reservation.request, on=on))]
    )


def plan_lease(site: Site, db: Reader, lease: LeaseRecord, requests: Sequence[Request]) -> Plan | None:
    """Plan room for every copy of every request. Return None if they do not all fit."""
    if not all(private_networks.calendar(db, each.vlan_pool).fits(lease.window) for each in requests):
        return None
    draft: Draft | None = Draft(db.fleet, site.terms(db))
    project = projects.get(db, lease.project_id)
    allowance = quotas.allowance_of(db, lease.project_id, user_id=lease.user_id)
    records = [
        ReservationRecord(site.new_id(), lease.id, request_bodies.for_project(each, project))
        for each in requests
    ]
    for record in records:
        blanks = [
            blank_seat(site, lease, record.id, lease.window.from_(db.now))
            for _ in range(record.request.count)
        ]
        place = partial(_in_idle_room, lease) if lease.preemptible else planner.book
        draft = draft and place(draft, record.request, blanks, allowance)
    return Plan(lease, records, draft) if draft else None


def _in_idle_room(
    lease: LeaseRecord, draft: Draft, request: Request, blanks: Sequence[Claim], allowance: Allowance | None
) -> Draft | None:
    """Place preemptible seats. Where no room is idle, only a lease that runs again by itself can wait for some."""
    due, limits = lease.start <= draft.terms.now, allowance and allowance.for_preemptible()
    found = preemption.book(draft, request, blanks, limits) if due else None
    return found or (preemption.park(draft, request, blanks) if lease.reruns else None)


def blank_seat(site: Site, lease: LeaseRecord, reservation_id: str | None, window: Window) -> Claim:
    return Claim(
        site.new_id(),
        Purpose.LEASE,
        0,
        window.start,
        window.end,
        {},
        project_id=lease.project_id,
        lease_id=lease.id,
        reservation_id=reservation_id,
        preemptible=lease.preemptible,
    )


def create(tx: Writer, *plans: Plan) -> None:
    """Write the leases of one project. Several plans must all have one draft, which holds the seats of all."""
    draft = plans[0].draft
    quotas.require_window(
        tx, plans[0].lease.project_id, plans[0].lease.user_id, *(plan.lease.window for plan in plans)
    )
    leases.add(tx, *(plan.lease for plan in plans))
    reservations.add(tx, *(record for plan in plans for record in plan.reservations))
    for plan in plans:
        for pool_id in filter(None, {record.request.vlan_pool for record in plan.reservations}):
            private_networks.book(tx, plan.lease, pool_id)
    hosts = defaultdict(set)
    for seat in (claim for claim in draft.claims.values() if claim.purpose is Purpose.LEASE):
        hosts[seat.lease_id].add(tx.fleet[seat.host_id].name)
    for lease in (plan.lease for plan in plans):
        predicate = f"was booked from {iso(lease.start)} to {iso(lease.end)}"
        event_log.about_lease(tx, lease, "booked", predicate, hosts=sorted(hosts[lease.id]))
    writer.commit_draft(tx, draft)


def start_if_due(site: Site, tx: Writer, *plans: Plan) -> None:
    if due := [plan.lease.id for plan in plans if plan.lease.start <= tx.now]:
        lifecycle.advance_hosts(site, tx, plans[0].draft.hosts)
        for lease in (plan.lease for plan in plans if plan.lease.preemptible):
            gap_filling.fill(site, tx, lease.id)
        lifecycle.update_lease_states(tx, due)


def require_free_name(db: Reader, lease: LeaseRecord) -> None:
    for other in leases.find(db, name=lease.name, project_id=lease.project_id, state=LIVE):
        if other.id != lease.id:
            remedy = "Choose another name."
            if other.state not in OPEN:
                remedy = "Choose another name, or wait: its lease is ending, and its VMs have yet to stop."
            elif other.user_id == lease.user_id:
                remedy = "Choose another name, or extend or release the lease that has it."
            raise lookups.taken("lease", lease.name, remedy)


def preview(site: Site, caller: Caller, order: Booking) -> Fit:
    """Say where and when a booking would go. It plans as `book` does, and raises the same refusal."""
    caller = switched(site, caller, order.project)
    caller.require_member("book")
    with site.store.read() as db:
        booker = NativeBooker(site, caller, order)
        plan = booker.plan(db)
        if plan is None:
            raise booker.refusal(db)
        return fit_of(db, plan)


def fit_of(db: Reader, plan: Plan) -> Fit:
    homes = [db.fleet[seat.host_id] for seat in plan.seats]
    amounts = added(seat.amounts for seat in plan.seats)
    return Fit(
        start=plan.lease.start,
        end=plan.lease.end,
        hosts=sorted({host.name for host in homes}),
        simulated=any(host.simulated for host in homes),
        gpus=total(amounts, Resource.GPUS),
        cores=total(amounts, *DEDICATED),
        memory_mib=total(amounts, Resource.MEMORY),
        warnings=plan.warnings,
        copies=len(plan.seats),
        waits=plan.waits,
    )
