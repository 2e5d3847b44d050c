"""Booking a series: every date, or none and a list of those that do not fit."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import islice, pairwise

from moorage.core import recurrence
from moorage.core.clock import DAY, FOREVER, Window, length_text
from moorage.core.errors import Conflict, Forbidden, Invalid
from moorage.core.ledger.quota import Allowance
from moorage.core.scheduler import planner
from moorage.core.scheduler.planner import Draft
from moorage.core.scheduler.refusal import explain
from moorage.core.text import counted, listed
from moorage.services.base import lookups
from moorage.services.base.access import Caller, find_project, switched
from moorage.services.base.site import Site
from moorage.services.catalog import mounts
from moorage.services.catalog.images import find_image
from moorage.services.leases import booking, offers
from moorage.services.leases.offers import BookingQuery
from moorage.services.ledger.planning import plan_and_write
from moorage.services.requests import refusals, request_bodies
from moorage.services.series import placing, views
from moorage.services.series.placing import NO_ROOM, NewVm
from moorage.services.vms import setups, vm_actions
from moorage.store.leases import LeaseRecord, ReservationRecord
from moorage.store.series import SeriesLeaseRecord, SeriesRecord, VmTemplate, live_ids, series, series_leases
from moorage.store.transactions import Reader, Writer
from moorage.wire import leases as wire
from moorage.wire.pages import Fit
from moorage.wire.series import MOST_DATES, MOST_SEATS, NewSeries, Series

_REASONS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class _Placed:
    """A draft for some dates, which can be written only if none of them is a misfit."""

    draft: Draft
    reservations: Sequence[ReservationRecord] = ()
    vms: Sequence[NewVm] = ()
    misfits: Mapping[str, str] = field(default_factory=dict)
    """Why a date does not fit, by the id of its lease."""


@dataclass(frozen=True)
class _Planning:
    """One request for a series, put to one snapshot of the calendar."""

    site: Site
    db: Reader
    caller: Caller
    order: NewSeries

    @cached_property
    def query(self) -> BookingQuery:
        return BookingQuery(self.site, self.db, self.caller, self.order)

    @cached_property
    def record(self) -> SeriesRecord:
        order, project = self.order, find_project(self.db, self.caller, self.order.project)
        template = None
        if order.image:
            image, setup = (
                find_image(self.db, project.id, order.image),
                setups.from_spec(self.db, order, project.id),
            )
            request = replace(self.query.request, count=1)
            template = VmTemplate(request, image.id, setup.user_data, setup.network_ids, setup.mounts)
        return SeriesRecord(
            id=self.site.new_id(),
            name=order.name,
            project_id=project.id,
            user_id=self.caller.user_id,
            repeat=order.repeat,
            time_zone=order.time_zone,
            per_member=order.per_member,
            template=template,
            created_at=self.db.now,
        )

    @cached_property
    def copies(self) -> Sequence[tuple[str, str]]:
        """The name and the owner's id of each VM that it has, or would have with an image."""
        if self.order.per_member:
            people = (user for user in placing.members(self.db, self.record.project_id) if user.active)
            return [(placing.vm_name(self.record, user), user.id) for user in people]
        names = vm_actions.numbered(self.order.name, self.query.request.count)
        return [(name, self.caller.user_id) for name in names]

    @cached_property
    def dates(self) -> Sequence[LeaseRecord]:
        owners, now = (self.record.project_id, self.caller.user_id), self.db.now
        windows = _windows(self.order, self.query.window, self.site.policy.turnover_gap_s)
        return [
            LeaseRecord(self.site.new_id(), f"{self.order.name}-{number}", *owners, w.start, w.end, now, now)
            for number, w in windows.items()
        ]

    def require_possible(self, db: Reader) -> None:
        """Refuse a series that could not be booked on any dates: for its size, its names or its addresses."""
        record, copies = self.record, self.copies
        if self.query.request.preemptible:
            raise Invalid("request.mixed", "Preemptible work cannot repeat.", "Leave out --preemptible.")
        if not copies:
            hint = "Add its users first, with `moorage user import` or `moorage user join`."
            raise Conflict("series.no_members", "The project has no member who could own a VM.", hint)
        if len(self.dates) * len(copies) > MOST_SEATS:
            raise Invalid(
                "series.too_large",
                f"{len(self.dates)} dates of {len(copies)} copies make more than {MOST_SEATS}, the most in a series.",
                "Give an earlier --until, or book several series.",
            )
        if {each.id for each in series.find(db, name=record.name, project_id=record.project_id)} & live_ids(
            db
        ):
            raise lookups.taken("series", record.name)
        for lease in self.dates:
            booking.require_free_name(db, lease)
        if record.template:
            vm_actions.require_free_names(db, record.project_id, [name for name, _ in copies])
            placing.require_addresses(db, record, record.template, len(copies))

    def plan(self) -> _Placed:
        """Place every date, or raise the refusal. Misfits are left out until the rest fits, so its offer books."""
        misfits: dict[str, str] = {}
        while dates := [lease for lease in self.dates if lease.id not in misfits]:
            placed = self._within_quota(dates, grow=True)
            if placed.misfits:
                placed = min(
                    placed, self._within_quota(dates, grow=False), key=lambda each: len(each.misfits)
                )
            if not (placed.misfits or misfits):
                return placed
            if not placed.misfits:
                break
            misfits |= placed.misfits
        raise self._refusal(misfits)

    def _within_quota(self, dates: Sequence[LeaseRecord], *, grow: bool) -> _Placed:
        allowance = self.query.allowance
        if self.record.template:
            placed = self._place_vms(dates, self.record.template, allowance, grow=grow)
        else:
            placed = self._place_hardware(dates, allowance if grow else None)
        misfits = placed.misfits or placing.over_quota(allowance, dates, placed.draft.claims)
        return replace(placed, misfits=misfits)

    def _place_hardware(self, dates: Sequence[LeaseRecord], allowance: Allowance | None) -> _Placed:
        draft, request = Draft(self.db.fleet, self.site.terms(self.db)), self.query.request
        records, misfits = [ReservationRecord(self.site.new_id(), each.id, request) for each in dates], {}
        for lease, record in zip(dates, records, strict=True):
            window = lease.window.from_(self.db.now)
            blanks = [booking.blank_seat(self.site, lease, record.id, window) for _ in range(request.count)]
            if booked := planner.book(draft, request, blanks, allowance):
                draft = booked
            else:
                misfits[lease.id] = NO_ROOM
        return _Placed(draft, records, misfits=misfits)

    def _place_vms(
        self, dates: Sequence[LeaseRecord], template: VmTemplate, allowance: Allowance | None, *, grow: bool
    ) -> _Placed:
        draft, left, planned = Draft(self.db.fleet, self.site.terms(self.db)), dates, []
        for name, user_id in self.copies:
            plan = placing.plan_vm(self.site, draft, template.request, left, allowance, grow=grow)
            seated = {seat.lease_id for seat in plan.seats}
            draft, left = plan.draft, [lease for lease in left if lease.id in seated]
            planned.append(NewVm(name, user_id, plan))
            if not left:
                break
        records = [placing.reservation_of(seat) for each in planned for seat in each.plan.seats]
        return _Placed(draft, records, planned, {lease.id: NO_ROOM for lease in dates if lease not in left})

    def _refusal(self, misfits: Mapping[str, str]) -> Conflict:
        order, dates = self.order, self.dates
        days = {lease.id: recurrence.day_of(lease.start, order.time_zone) for lease in dates}
        skipped, rest = sorted(days[key] for key in misfits), [d for d in dates if d.id not in misfits]
        by_reason = defaultdict(list)
        for key in sorted(misfits, key=days.__getitem__):
            by_reason[misfits[key]].append(str(days[key]))
        reasons = [
            wire.Reason(code="series.dates", hosts=0, message=f"{listed(some, MOST_DATES)}: {why}.")
            for why, some in islice(by_reason.items(), _REASONS_SHOWN)
        ]
        if not rest:
            request = replace(self.query.request, count=len(self.copies))
            why = explain(
                self.db.fleet, request, dates[0].window.from_(self.db.now), self.site.terms(self.db)
            )
            if why.never:
                return refusals.refused(request, why, [])
            reasons += (wire.Reason(code=r.code, hosts=r.hosts, message=r.message) for r in why.reasons)
        found = [_offer(order, dates[0], rest, skipped)] if rest else []
        return Conflict(
            "series.no_fit",
            f"{len(skipped)} of {counted(len(dates), 'date')} {'does' if len(skipped) == 1 else 'do'} not fit, "
            f"so nothing was booked: {listed([str(day) for day in skipped], 10)}.",
            "To book the other dates, skip these:" if rest else "Ask for less, or for another time.",
            wire.Refusal(reasons=reasons, offers=found).model_dump(mode="json")
            | {"dates": [str(day) for day in skipped]},
        )


def book_series(site: Site, caller: Caller, order: NewSeries) -> Series:
    caller = switched(site, caller, order.project)
    caller.require_member("book")
    _require_repeatable(caller, order)

    def plan(db: Reader) -> tuple[_Planning, _Placed, list[str]]:
        planning = _begin(site, db, caller, order)
        return planning, planning.plan(), planning.query.warnings

    def holds(tx: Writer, planned: tuple[_Planning, _Placed, list[str]]) -> bool:
        return planned[1].draft.holds_in(tx.fleet, site.terms(tx))

    def write(tx: Writer, planned: tuple[_Planning, _Placed, list[str]]) -> Series:
        planning, placed, warnings = planned
        planning.require_possible(tx)
        _write(site, tx, planning.record, planning.dates, placed)
        return views.view(tx, planning.record).model_copy(update={"warnings": warnings})

    return plan_and_write(site, caller.name, plan, holds, write)


def preview_series(site: Site, caller: Caller, order: NewSeries) -> Fit:
    """Say where the first date would go, and when the others are. It plans and refuses as `book_series` does."""
    caller = switched(site, caller, order.project)
    caller.require_member("book")
    _require_repeatable(caller, order)
    with site.store.read() as db:
        planning = _begin(site, db, caller, order)
        first = booking.Plan(planning.dates[0], (), planning.plan().draft, tuple(planning.query.warnings))
        return booking.fit_of(db, first).model_copy(update={"dates": tuple(d.start for d in planning.dates)})


def _begin(site: Site, db: Reader, caller: Caller, order: NewSeries) -> _Planning:
    planning = _Planning(site, db, caller, order)
    planning.require_possible(db)
    if order.per_member:
        _require_no_personal_mount(db, planning.record, order)
    return planning


def _write(
    site: Site, tx: Writer, record: SeriesRecord, dates: Sequence[LeaseRecord], placed: _Placed
) -> None:
    by_lease = defaultdict(list)
    for reservation in placed.reservations:
        by_lease[reservation.lease_id].append(reservation)
    plans = [booking.Plan(lease, by_lease[lease.id], placed.draft) for lease in dates]
    series.add(tx, record)
    views.log(tx, record, "booked", f"was booked for {counted(len(dates), 'date')}")
    booking.create(tx, *plans)
    series_leases.add(tx, *(SeriesLeaseRecord(lease.id, record.id) for lease in dates))
    if placed.vms:
        placing.add_vms(site, tx, record, placed.vms)
    booking.start_if_due(site, tx, *plans)


def _require_repeatable(caller: Caller, order: NewSeries) -> None:
    offers.require_something(order)
    unfit = {
        f"--start {order.start}": isinstance(order.start, str) and order.start != "now",
        "--resume": order.resume,
        "--private-network": order.private_network,
        "--spread": order.spread,
        "--preemptible": order.preemptible,
    }
    if options := [option for option, given in unfit.items() if given]:
        raise Invalid(
            "request.mixed", f"A booking with {options[0]} cannot repeat.", f"Leave out {options[0]}."
        )
    if not order.per_member:
        return
    if not order.image or order.count or (order.hosts or 1) > 1:
        hint = "Give --image, and leave out --count."
        raise Invalid("request.mixed", "--per-member makes one VM from an image for each member.", hint)
    if caller.role == "contributor":
        hint = "Ask a manager of the project."
        raise Forbidden("access.not_owner", "A contributor may not book VMs for other members.", hint)


def _require_no_personal_mount(db: Reader, record: SeriesRecord, order: NewSeries) -> None:
    for mount in filter(mounts.is_personal, mounts.chosen(db, record.project_id, order.mounts, always=False)):
        raise Invalid(
            "request.mixed",
            f"Mount {mount.name} is each user's own folder, and you could read it in the members' VMs.",
            f"Leave out --mount {mount.name}.",
        )


def _windows(order: NewSeries, first: Window, gap_s: int) -> dict[int, Window]:
    """Return the window of each date that is not skipped, by its number in the series."""
    if order.until >= recurrence.day_of(max(0, FOREVER - 2 * DAY - first.length), "UTC"):
        raise Invalid("window.end", "The last date ends beyond the year 9999.", "Give an earlier --until.")
    starts = list(
        islice(recurrence.starts(first.start, order.repeat, order.until, order.time_zone), MOST_DATES + 1)
    )
    if len(starts) > MOST_DATES:
        raise Invalid(
            "series.too_large", f"A series has at most {MOST_DATES} dates.", "Give an earlier --until."
        )
    days = [recurrence.day_of(start, order.time_zone) for start in starts]
    if not days:
        day = recurrence.day_of(first.start, order.time_zone)
        raise Invalid(
            "window.order", f"{order.until} is before the first date, {day}.", "Give a later --until."
        )
    if strays := sorted(set(order.skip) - set(days)):
        hint = f"It repeats {order.repeat} from {days[0]} to {days[-1]}."
        raise Invalid("series.not_a_date", f"{strays[0]} is not a date of this series.", hint)
    numbered = zip(range(1, len(days) + 1), starts, days, strict=True)
    windows = {n: Window(start, start + first.length) for n, start, day in numbered if day not in order.skip}
    if not windows:
        raise Invalid("series.not_a_date", "Every date of this series is skipped.", "Skip fewer.")
    for one, other in pairwise(windows.values()):
        if other.start < one.end + gap_s:
            hint = f"Give a length of at most {length_text(max(1, other.start - one.start - gap_s))}."
            raise Invalid("series.overlap", "One date of this series would last into the next.", hint)
    return windows


def _offer(
    order: NewSeries, first: LeaseRecord, rest: Sequence[LeaseRecord], misfits: Sequence[date]
) -> wire.Offer:
    """Return the same request without these days. Its start names the zone, so it means the same anywhere."""
    start = first.start if isinstance(order.start, str) else order.start
    local = f"{recurrence.wall_clock(start, order.time_zone)} {order.time_zone}".replace(":00 ", " ")
    plain = order.model_copy(update={"start": local, "end": None, "length_s": first.window.length})
    words = ["--repeat", order.repeat, "--until", str(order.until), *["--per-member"] * order.per_member]
    words += (word for day in sorted({*order.skip, *misfits}) for word in ("--skip", str(day)))
    command = f"{request_bodies.command_of(plain)} {shlex.join(words)}"
    return wire.Offer(start=rest[0].start, end=rest[-1].end, kind="as_asked", command=command)
