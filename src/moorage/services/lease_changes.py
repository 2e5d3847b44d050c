"""Extending, shortening, moving and releasing a lease, and swapping a failed host out of one."""

import shlex
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from moorage.core import draft as drafts
from moorage.core.claims import Claim, ClaimState, Purpose
from moorage.core.clock import Instant, Window, iso, length_text
from moorage.core.draft import Draft
from moorage.core.errors import Conflict, Invalid
from moorage.core.lifecycle import grace_s, released
from moorage.core.refusal import explain
from moorage.core.search import Search, last_moments
from moorage.core.words import listed
from moorage.services import booking, guests, journal, ledger, lifecycle, offers, repairs, wishes
from moorage.services.access import Caller
from moorage.services.hosts import find_host
from moorage.services.leases import find_lease, view
from moorage.services.site import Site
from moorage.store.claims import claims
from moorage.store.leases import LeaseRecord, LeaseState, leases
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import VmRecord, vms
from moorage.wire import leases as wire

_OPEN = (LeaseState.PENDING, LeaseState.ACTIVE)


def change_lease(site: Site, caller: Caller, name: str, change: wire.LeaseChange) -> wire.Lease:
    caller.require_member("change a lease")
    with site.store.write(caller.name) as tx:
        lease = find_lease(tx, caller, name)
        if change.name and change.name != lease.name:
            old_name, lease = lease.name, replace(lease, name=change.name, updated_at=tx.now)
            booking.require_free_name(tx, lease)
            leases.save(tx, lease)
            journal.about_lease(tx, lease, "renamed", f"is the new name of {old_name}")
        if (window := _window_after(lease, change, tx.now)) != lease.window:
            retime(site, tx, lease, window)
        return view(tx, lease.id)


def _window_after(lease: LeaseRecord, change: wire.LeaseChange, now: Instant) -> Window:
    if sum(value is not None for value in (change.end, change.longer_by_s, change.shorter_by_s)) > 1:
        raise Invalid(
            "window.length",
            "The end is changed in more than one way.",
            "Give a new end, or a length to add, or one to take away.",
        )
    start = now if change.start == "now" else lease.start if change.start is None else change.start
    end = start + lease.window.length + (change.longer_by_s or 0) - (change.shorter_by_s or 0)
    return Window(start, max(0, end) if change.end is None else change.end)


def retime(site: Site, tx: Writer, lease: LeaseRecord, window: Window) -> None:
    _require_open(lease, tx.now)
    wishes.require_sensible(window, tx.now)
    if window.start != lease.start:
        if lease.state is LeaseState.ACTIVE:
            raise Conflict(
                "lease.started",
                f"Lease {lease.name} has started, so its start cannot move.",
                "Change its end, or release it and book again.",
            )
        wishes.require_not_past(window.start, tx.now)
    seats = _seats(tx, lease)
    draft = drafts.retime(Draft(tx.fleet, site.terms(tx)), seats, window)
    if draft is None:
        extension = window.start == lease.start
        raise (
            _no_extension(site, tx, lease, seats, window)
            if extension
            else _no_move(site, tx, lease, seats, window)
        )

    leases.save(tx, replace(lease, start=window.start, end=window.end, updated_at=tx.now))
    verb = (
        "rescheduled"
        if window.start != lease.start
        else "extended"
        if window.end > lease.end
        else "shortened"
    )
    journal.about_lease(
        tx,
        lease,
        verb,
        f"now runs from {iso(window.start)} to {iso(window.end)}",
        was=[iso(lease.start), iso(lease.end)],
    )
    ledger.commit_draft(tx, draft, "that made room for another booking")
    for host_id in draft.hosts:
        repairs.repair(site, tx, host_id)
    lifecycle.settle(tx, [lease.id])


def _no_extension(
    site: Site, db: Reader, lease: LeaseRecord, seats: Sequence[Claim], window: Window
) -> Conflict:
    blank = Draft(db.fleet, site.terms(db))
    moments = {
        *last_moments(db.fleet.values(), blank.terms),
        *last_moments(blank.lift(seats).hosts.values(), blank.terms),
    }
    ends = sorted(end for end in moments if lease.end < end < window.end)
    possible = bisect_left(
        ends, True, key=lambda end: drafts.retime(blank, seats, Window(lease.start, end)) is None
    )

    hosts = [db.fleet[host_id] for host_id in dict.fromkeys(seat.host_id for seat in seats)]
    away = [host.name for host in hosts if host.down or host.cordoned]
    cause = (
        f"{listed(away)} is offline or cordoned"
        if away
        else f"its hardware on {listed([h.name for h in hosts])} is booked or out of service by then"
    )
    reasons = [
        wire.Reason(
            code="busy.extension", hosts=len(away or hosts), message=f"{cause[0].upper()}{cause[1:]}."
        )
    ]
    message = f"Lease {lease.name} cannot be extended by {length_text(window.end - lease.end)}: {cause}."
    if not possible:
        details = wire.Refusal(reasons=reasons).model_dump(mode="json")
        return Conflict(
            "capacity.busy",
            f"{message} It cannot be extended at all.",
            "Look for another window with `moorage find`.",
            details,
        )
    end = ends[possible - 1]
    longest = length_text(end - lease.end)
    command = shlex.join(["moorage", "lease", "extend", lease.name, "--by", longest])
    offer = wire.Offer(start=lease.start, end=end, kind="shorter", command=command)
    details = wire.Refusal(reasons=reasons, offers=[offer]).model_dump(mode="json")
    return Conflict(
        "capacity.busy",
        f"{message} The longest possible extension is {longest}, until {iso(end)}.",
        "Take the offer.",
        details,
    )


def _no_move(site: Site, db: Reader, lease: LeaseRecord, seats: Sequence[Claim], window: Window) -> Conflict:
    """Explained, and offered, as if the lease were being booked afresh."""
    blank = Draft(db.fleet, site.terms(db))
    fleet, promise = blank.lift(seats).fleet, next(seat.promise for seat in seats if seat.promise)
    request = replace(promise, count=sum(seat.reservation_id == seats[0].reservation_id for seat in seats))
    later = Search(fleet, request, blank.terms).earliest(max(window.start, db.now), window.length)
    found = []
    if later and later.length == lease.window.length and drafts.retime(blank, seats, later):
        command = shlex.join(["moorage", "lease", "move", lease.name, "--start", iso(later.start)])
        found.append(wire.Offer(start=later.start, end=later.end, kind="later", command=command))
    return offers.refused(request, explain(fleet, request, window.from_(db.now), blank.terms), found)


def release_lease(site: Site, caller: Caller, name: str) -> wire.Lease:
    caller.require_member("release a lease")
    with site.store.write(caller.name) as tx:
        lease = find_lease(tx, caller, name)
        release(site, tx, lease, "was released")
        return view(tx, lease.id)


def release(site: Site, tx: Writer, lease: LeaseRecord, predicate: str) -> None:
    """End a lease now. Releasing one that is over already changes nothing."""
    if lease.state not in _OPEN:
        return
    end = min(lease.end, tx.now) if lease.start <= tx.now else lease.end
    leases.save(tx, replace(lease, state=LeaseState.ENDING, end=end, updated_at=tx.now))
    journal.about_lease(tx, lease, "released", predicate)
    for seat in _seats(tx, lease):
        give_up(site, tx, seat, grace_s(lease.window.length))
    lifecycle.settle(tx, [lease.id])


def give_up(site: Site, tx: Writer, seat: Claim, grace: int) -> None:
    """Guests in the seat have `grace` seconds to shut down. Without any, the hardware is free at once."""
    host = tx.fleet[seat.host_id]
    if seat.started:
        window = Window(seat.start, max(seat.start, min(seat.end, tx.now + grace)))
        family = drafts.with_window(host, seat, window, site.terms(tx))
        changed = [c if c.purpose is Purpose.DISK else replace(c, state=ClaimState.RELEASING) for c in family]
    else:
        changed = [released(claim, tx.now) for claim in (seat, *host.followers(seat))]
    ledger.commit(tx, changed)
    guests.follow(tx, changed)
    lifecycle.advance_host(site, tx, host.id)


def swap_host(site: Site, caller: Caller, name: str, swap: wire.Swap) -> wire.Lease:
    """Give up a failed host for one that is free for the rest of the lease. Its VMs start afresh there."""
    caller.require_member("change a lease")
    with site.store.write(caller.name) as tx:
        lease = find_lease(tx, caller, name)
        _require_open(lease, tx.now)
        host = find_host(tx.fleet, swap.host)
        failed = [
            s for s in claims.find(tx, lease_id=lease.id, purpose=Purpose.LEASE, host_id=host.id) if s.trouble
        ]
        if not failed:
            raise Conflict(
                "lease.nothing_to_swap",
                f"Lease {lease.name} has no degraded part on {host.name}.",
                f"`moorage lease show {shlex.quote(lease.name)}` shows which parts are.",
            )
        for seat in failed:
            target = _replace_seat(site, tx, lease, seat)
            journal.about_lease(
                tx, lease, "swapped", f"gave up {host.name} for {target}", source=host.name, target=target
            )
        return view(tx, lease.id)


def _replace_seat(site: Site, tx: Writer, lease: LeaseRecord, old: Claim) -> str:
    assert old.promise is not None, "every seat of a lease keeps what it was promised"
    guests_there = vms.find(tx, seat_id=old.id, deleted=False)
    request = replace(old.promise, on=())
    window = lease.window.from_(tx.now)
    elsewhere = {host_id: host for host_id, host in tx.fleet.items() if host_id != old.host_id}
    seat = booking.blank_seat(site, lease, old.reservation_id, window)
    draft = drafts.book(Draft(elsewhere, site.terms(tx)), request, [seat])
    if draft is None:
        raise offers.refused(request, explain(elsewhere, request, window, site.terms(tx)), [])

    ledger.commit(tx, [replace(old, trouble=None)])
    if old.state is not ClaimState.RELEASED:
        give_up(site, tx, replace(old, trouble=None), grace=0)
    ledger.commit_draft(tx, draft, "that made room for another booking")
    if request.runs_vm and guests_there:
        vm = guests_there[0]
        vms.add(
            tx,
            VmRecord(
                site.new_id(), vm.name, vm.project_id, vm.user_id, vm.image_id, lease.id, seat.id, tx.now
            ),
        )
    host_id = draft.claims[seat.id].host_id
    lifecycle.advance_host(site, tx, host_id)
    return tx.fleet[host_id].name


def _seats(db: Reader, lease: LeaseRecord) -> list[Claim]:
    return claims.find(
        db, lease_id=lease.id, purpose=Purpose.LEASE, state=(ClaimState.BOOKED, ClaimState.HELD)
    )


def _require_open(lease: LeaseRecord, now: Instant) -> None:
    if lease.state not in _OPEN or lease.end <= now:
        raise Conflict("lease.over", f"Lease {lease.name} is over, and cannot be changed.", "Book a new one.")
