"""Renaming, extending, shortening, moving and releasing a lease."""

import shlex
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from moorage.core.clock import HOUR, MINUTE, Instant, Window, iso, length_text, rough_length_text
from moorage.core.errors import Conflict, Invalid
from moorage.core.ledger.calendar import Terms
from moorage.core.ledger.claims import Claim, ClaimState, Purpose
from moorage.core.ledger.host import Fleet
from moorage.core.ledger.lifecycle import grace_s, released
from moorage.core.ledger.quota import Allowance, Excess, Use
from moorage.core.ledger.vlan_calendar import VlanCalendar
from moorage.core.scheduler import host_filters, planner
from moorage.core.scheduler.planner import Draft
from moorage.core.scheduler.quota_search import QuotaSearch
from moorage.core.scheduler.refusal import explain
from moorage.core.scheduler.search import Search, last_moments
from moorage.core.text import listed
from moorage.services.base import event_log, windows
from moorage.services.base.access import Caller
from moorage.services.base.lookups import find_lease
from moorage.services.base.site import Site
from moorage.services.leases import booking
from moorage.services.leases.lease_views import view
from moorage.services.ledger import (
    capacity,
    launch,
    lifecycle,
    moving,
    private_networks,
    quotas,
    series_dates,
    writer,
)
from moorage.services.ledger.planning import plan_and_write
from moorage.services.requests import refusals
from moorage.services.vms import resuming
from moorage.store.claims import kept_seats, kept_seats_of
from moorage.store.leases import OPEN, LeaseRecord, LeaseState, leases
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import vms
from moorage.wire import leases as wire

MOST_TRIES = 8
"""Starts that are tried for a lease of several reservations."""


@dataclass(frozen=True, slots=True)
class _Retiming:
    """One lease's other windows, as the calendar and its project's quota stand."""

    blank: Draft
    lease: LeaseRecord
    seats: Sequence[Claim]
    allowance: Allowance | None
    vlans: VlanCalendar

    def draft(self, window: Window) -> Draft | None:
        if not self.vlans.fits(window, self.lease.window):
            return None
        return planner.retime(self.blank, self.seats, window)

    def uses(self, draft: Draft | None = None) -> dict[str, Use]:
        seats = {seat.id: Use.of(draft.claims[seat.id] if draft else seat) for seat in self.seats}
        return seats | {
            disk.id: replace(Use.of(disk), kept_s=self.blank.terms.retention_s)
            for seat in self.seats
            for disk in self.blank.base[seat.host_id].followers(seat)
            if disk.purpose is Purpose.DISK and disk.state is not ClaimState.RELEASING
        }

    def excess(self, window: Window, draft: Draft | None = None) -> Excess | None:
        if self.allowance is None:
            return None
        return self.allowance.excess_of_lease(window, self.uses(draft), self.lease.window)

    def works(self, window: Window) -> bool:
        draft = self.draft(window)
        return draft is not None and not self.excess(window, draft)

    def search(self, reservation_id: str | None) -> tuple[Fleet, QuotaSearch]:
        """Return the fleet without the lease, and a search in it for the seats of one reservation."""
        seats = [seat for seat in self.seats if seat.reservation_id == reservation_id]
        request = replace(next(seat.promise for seat in seats if seat.promise), count=len(seats))
        fleet, allowance = self.blank.lift(self.seats).fleet, self.allowance
        search = Search(fleet, request, self.blank.terms)
        return fleet, QuotaSearch(search, allowance and allowance.without(self.uses()))

    def over_quota(self, window: Window, found: Sequence[wire.Offer]) -> Conflict | None:
        excess = self.excess(window, self.draft(window))
        return quotas.refused(self.allowance, excess, found) if self.allowance and excess else None


@dataclass(frozen=True, slots=True)
class Retimed:
    """A lease's new window, and the draft that gives it to these seats."""

    lease: LeaseRecord
    window: Window
    seats: Sequence[Claim]
    draft: Draft


def are_as_planned(tx: Writer, changes: Sequence[Retimed]) -> bool:
    """Tell whether leases and their seats are as they were when their new windows were planned."""
    ids = [change.lease.id for change in changes]
    found, seats = leases.by_key(tx, ids), kept_seats_of(tx, ids)
    return all(
        tx.now < each.lease.end and (found[each.lease.id], seats[each.lease.id]) == (each.lease, each.seats)
        for each in changes
    )


def change_lease(site: Site, caller: Caller, name: str, change: wire.LeaseChange) -> wire.Lease:
    caller.require_member("change a lease")

    def plan(db: Reader) -> tuple[LeaseRecord, Retimed | None]:
        lease, asked = find_lease(db, caller, name), change
        if change.start == "earliest":
            asked = change.model_copy(update={"start": _earliest_start(site, db, lease, change)})
        window = _window_after(lease, asked, db.now)
        return lease, None if window == lease.window else plan_retiming(site, db, lease, window, name)

    def holds(tx: Writer, planned: tuple[LeaseRecord, Retimed | None]) -> bool:
        lease, retimed = planned
        if retimed is None:
            return leases.get(tx, lease.id) == lease
        return are_as_planned(tx, [retimed]) and retimed.draft.holds_in(tx.fleet, site.terms(tx))

    def write(tx: Writer, planned: tuple[LeaseRecord, Retimed | None]) -> wire.Lease:
        lease, retimed = planned
        if change.name and change.name != lease.name:
            booking.require_free_name(tx, replace(lease, name=change.name))
            lease = rename(tx, lease, change.name)
        if retimed:
            write_retimings(site, tx, [replace(retimed, lease=lease)], retimed.draft)
        return view(tx, lease.id)

    return plan_and_write(site, caller.name, plan, holds, write)


def rename(tx: Writer, lease: LeaseRecord, name: str) -> LeaseRecord:
    renamed = replace(lease, name=name, updated_at=tx.now)
    leases.save(tx, renamed)
    event_log.about_lease(tx, renamed, "renamed", f"is the new name of {lease.name}")
    return renamed


def _window_after(lease: LeaseRecord, change: wire.LeaseChange, now: Instant) -> Window:
    if sum(value is not None for value in (change.end, change.longer_by_s, change.shorter_by_s)) > 1:
        raise Invalid(
            "window.length",
            "The end is changed in more than one way.",
            "Give a new end, or a length to add, or one to take away.",
        )
    start = now if isinstance(change.start, str) else lease.start if change.start is None else change.start
    end = start + lease.window.length + (change.longer_by_s or 0) - (change.shorter_by_s or 0)
    return Window(start, max(0, end) if change.end is None else change.end)


def _earliest_start(site: Site, db: Reader, lease: LeaseRecord, change: wire.LeaseChange) -> Instant:
    """Return the first start to which a lease can move. If none is sooner than its own, that is its own."""
    if change.end or change.longer_by_s or change.shorter_by_s:
        raise Invalid("window.length", "The earliest window keeps the lease's length.", "Leave out the end.")
    seats = kept_seats(db, lease.id)
    if lease.state is not LeaseState.PENDING or not seats:
        return db.now  # `retime` says why a lease that has started cannot move.
    allowance = quotas.allowance_of(db, lease.project_id, user_id=lease.user_id)
    vlans = private_networks.calendar_of(db, lease.id)
    retiming = _Retiming(Draft(db.fleet, site.terms(db)), lease, seats, allowance, vlans)
    searches = [retiming.search(each)[1] for each in dict.fromkeys(seat.reservation_id for seat in seats)]
    start, length = moving.free_from(db, lease.id), lease.window.length
    for _ in range(MOST_TRIES):
        start = vlans.earliest(start, length)
        found = [search.earliest(start, length) for search in searches]
        latest = max(window.start if window else lease.start for window in found)
        if latest >= lease.start:
            break
        if retiming.works(Window(latest, latest + length)):
            return latest
        # Its reservations fit one by one there, and not all together.
        start = latest if latest > start else start + length
    return lease.start


def retime(site: Site, tx: Writer, lease: LeaseRecord, window: Window) -> None:
    """Give a lease a new window, in a write that is open already."""
    retimed = plan_retiming(site, tx, lease, window, lease.id)
    write_retimings(site, tx, [retimed], retimed.draft)


def plan_retiming(site: Site, db: Reader, lease: LeaseRecord, window: Window, typed: str) -> Retimed:
    """Plan a new window. An offer names the lease as it was typed, as its name alone may mean another."""
    require_open(lease, db.now)
    windows.require_sensible(window, db.now)
    if window.start != lease.start:
        if lease.state is LeaseState.ACTIVE:
            raise Conflict(
                "lease.started",
                f"Lease {lease.name} has started, so its start cannot move.",
                "Change its end, or release it and book again.",
            )
        windows.require_not_past(window.start, db.now)
    resuming.require_in_turn(db, lease, window)
    seats = kept_seats(db, lease.id)
    allowance, vlans = (
        quotas.allowance_of(db, lease.project_id, user_id=lease.user_id),
        private_networks.calendar_of(db, lease.id),
    )
    retiming = _Retiming(Draft(db.fleet, site.terms(db)), lease, seats, allowance, vlans)
    draft = retiming.draft(window)
    if draft is None or retiming.excess(window, draft):
        refusal = _no_extension if window.start == lease.start else _no_move
        raise Conflict.later(lambda: refusal(retiming, window, typed))
    return Retimed(lease, window, seats, draft)


def write_retimings(site: Site, tx: Writer, changes: Sequence[Retimed], draft: Draft) -> None:
    """Give leases their new windows. `draft` holds the claims of all of them."""
    with_resumes = _with_resumes(tx, changes)
    for each in with_resumes:  # A resume may have been booked since the plan was made.
        resuming.require_in_turn(tx, each.lease, each.window)
    leases.save(tx, *(_with_window(each.lease, each.window, tx.now) for each in changes))
    private_networks.require_room(tx, [(each.lease, each.window) for each in changes])
    for each in changes:
        _log_retiming(tx, each.lease, each.window)
    writer.commit_draft(tx, draft)
    for each in with_resumes:
        resuming.keep_disks(site, tx, each.lease.id)
    series_dates.follow_retiming(site, tx, [each.lease.id for each in changes])
    # A new window may end a trouble, or leave room for a claim that has one.
    troubled = {key for key in draft.hosts if any(claim.trouble for claim in tx.fleet[key].claims)}
    capacity.hosts_changed(site, tx, sorted(troubled))
    lifecycle.advance_hosts(site, tx, sorted(draft.hosts.keys() - troubled))
    lifecycle.update_lease_states(tx, [each.lease.id for each in changes])


def _with_window(lease: LeaseRecord, window: Window, now: Instant) -> LeaseRecord:
    """Return the lease in a new window. One whose start is set by hand leaves the queue."""
    if window.start != lease.start:
        lease = replace(lease, promised_start=None, not_before=None)
    return replace(lease, start=window.start, end=window.end, updated_at=now)


def _with_resumes(db: Reader, changes: Sequence[Retimed]) -> list[Retimed]:
    """Return the changes of those leases that a VM is to be resumed from, or in."""
    lease_of = {seat.id: each.lease.id for each in changes for seat in each.seats}
    ids = {vm.lease_id for vm in vms.find(db, lease_id=[c.lease.id for c in changes]) if vm.next_seat_id}
    ids |= {lease_of[vm.next_seat_id or ""] for vm in vms.find(db, next_seat_id=set(lease_of))}
    return [each for each in changes if each.lease.id in ids]


def _log_retiming(tx: Writer, lease: LeaseRecord, window: Window) -> None:
    resized = "extended" if window.end > lease.end else "shortened"
    event_log.about_lease(
        tx,
        lease,
        "rescheduled" if window.start != lease.start else resized,
        f"now runs from {iso(window.start)} to {iso(window.end)}",
        was=[iso(lease.start), iso(lease.end)],
    )


def _longest_extension(retiming: _Retiming, window: Window, typed: str) -> wire.Offer | None:
    blank, lease = retiming.blank, retiming.lease
    moments = {
        *last_moments(blank.base.values(), blank.terms),
        *last_moments(blank.lift(retiming.seats).hosts.values(), blank.terms),
    }
    moments.add(retiming.vlans.cut(Window(lease.end, window.end)).end)
    if retiming.allowance:
        moments.add(retiming.allowance.latest_end(window, retiming.uses(), lease.window))
    ends = sorted(end for end in moments if lease.end < end < window.end)
    possible = bisect_left(ends, True, key=lambda end: not retiming.works(Window(lease.start, end)))
    if not possible:
        return None
    end = ends[possible - 1]
    longer_s = end - lease.end
    how = ["--until", iso(end)] if longer_s > HOUR and longer_s % MINUTE else ["--by", length_text(longer_s)]
    command = shlex.join(["moorage", "lease", "extend", typed, *how])
    return wire.Offer(start=lease.start, end=end, kind="shorter", command=command)


def _no_extension(retiming: _Retiming, window: Window, typed: str) -> Conflict:
    lease, seats, offer = retiming.lease, retiming.seats, _longest_extension(retiming, window, typed)
    found = [offer] if offer else []
    longest = (
        f"The longest possible extension is {rough_length_text(offer.end - lease.end)}, until {iso(offer.end)}."
        if offer
        else "It cannot be extended at all."
    )
    if error := retiming.over_quota(window, found):
        return Conflict(error.code, f"{error.message} {longest}", error.hint, error.details)

    hosts = [retiming.blank.base[host_id] for host_id in dict.fromkeys(seat.host_id for seat in seats)]
    away = [host.name for host in hosts if host.down or host.cordoned]
    added = Window(lease.end, window.end)
    outages = (
        f"{host.name} has an outage from {iso(outage.start)} to {iso(outage.end)}"
        for host in hosts
        for outage in host.outages
        if added.overlaps(outage)
    )
    taken_at = offer.end if offer else lease.end
    booked = f"Its hardware on {listed([h.name for h in hosts])} is booked from {iso(taken_at)}"
    cause = f"{listed(away)} is offline or cordoned" if away else next(outages, booked)
    for seat in seats:
        if closed := host_filters.closed_to(host := retiming.blank.base[seat.host_id], seat.promise):
            cause = f"{host.name} is now {closed.failure}"
    if not retiming.vlans.fits(window, lease.window):
        cause = "Every VLAN of its private network's pool is booked by then"
    reasons = [wire.Reason(code="busy.extension", hosts=len(away or hosts), message=f"{cause}.")]
    message = f"Lease {lease.name} cannot be extended by {length_text(window.end - lease.end)}."
    return Conflict(
        "capacity.busy",
        f"{message} {longest}",
        "Take the offer." if offer else "Look for another window with `moorage find`.",
        wire.Refusal(reasons=reasons, offers=found).model_dump(mode="json"),
    )


def _no_move(retiming: _Retiming, window: Window, typed: str) -> Conflict:
    """Explained, and offered, as if the lease were being booked afresh."""
    blank, lease, seats = retiming.blank, retiming.lease, retiming.seats
    if not seats and (error := retiming.over_quota(window, [])):
        return error  # Nothing else can refuse a lease without reservations.
    fleet, search = retiming.search(seats[0].reservation_id)
    request = search.search.request
    later = search.earliest(
        retiming.vlans.earliest(max(window.start, blank.terms.now), window.length), window.length
    )
    found = []
    if later and later.length == lease.window.length and retiming.works(later):
        command = shlex.join(["moorage", "lease", "move", typed, "--start", iso(later.start)])
        found.append(wire.Offer(start=later.start, end=later.end, kind="later", command=command))
    if not retiming.vlans.fits(window, lease.window):
        return private_networks.refusal(retiming.vlans, window, found)
    return retiming.over_quota(window, found) or refusals.refused(
        request, explain(fleet, request, window.from_(blank.terms.now), blank.terms, quoted=False), found
    )


def release_lease(site: Site, caller: Caller, name: str) -> wire.Lease:
    caller.require_member("release a lease")
    with site.store.write(caller.name) as tx:
        lease = find_lease(tx, caller, name)
        release(site, tx, lease, "was released")
        return view(tx, lease.id)


def release(site: Site, tx: Writer, lease: LeaseRecord, predicate: str) -> None:
    """End a lease now. Releasing one that is over already changes nothing."""
    release_all(site, tx, [lease], predicate)


def release_all(site: Site, tx: Writer, found: Collection[LeaseRecord], predicate: str) -> None:
    ending = [lease for lease in found if lease.state in OPEN]
    if not ending:
        return
    for lease in ending:
        event_log.about_lease(tx, lease, "released", predicate)
    ends = ((lease, min(lease.end, tx.now) if lease.start <= tx.now else lease.end) for lease in ending)
    leases.save(tx, *(replace(old, state=LeaseState.ENDING, end=end, updated_at=tx.now) for old, end in ends))
    seats = kept_seats_of(tx, [lease.id for lease in ending])
    _give_up(site, tx, [(seat, grace_s(lease.window.length)) for lease in ending for seat in seats[lease.id]])
    lifecycle.update_lease_states(tx, [lease.id for lease in ending])


def give_up(site: Site, tx: Writer, seats: Sequence[Claim], grace: int) -> None:
    """Release seats. Their guests have `grace` seconds to shut down; one without guests is free at once."""
    _give_up(site, tx, [(seat, grace) for seat in seats])


def _give_up(site: Site, tx: Writer, graces: Sequence[tuple[Claim, int]]) -> None:
    terms = site.terms(tx)
    changed = [claim for seat, grace in graces for claim in given_up(tx, terms, seat, grace)]
    writer.commit(tx, changed)
    series_dates.follow(site, tx, changed)
    launch.follow(tx, changed)
    lifecycle.advance_hosts(site, tx, sorted({seat.host_id for seat, _ in graces}))


def given_up(db: Reader, terms: Terms, seat: Claim, grace: int) -> list[Claim]:
    """The seat and the claims that follow it, as `give_up` would write them."""
    if seat.state is ClaimState.RELEASED:
        return [seat]
    host = db.fleet[seat.host_id]
    if not seat.started:
        return [released(claim, db.now) for claim in (seat, *host.followers(seat))]
    window = Window(seat.start, max(seat.start, min(seat.end, db.now + grace)))
    family = planner.with_window(host, seat, window, terms)
    return [c if c.purpose is Purpose.DISK else replace(c, state=ClaimState.RELEASING) for c in family]


def require_open(lease: LeaseRecord, now: Instant) -> None:
    if lease.state not in OPEN or lease.end <= now:
        raise Conflict("lease.over", f"Lease {lease.name} is over, and cannot be changed.", "Book a new one.")
