"""Swapping a failed host out of a lease."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter

from moorage.core.clock import Window
from moorage.core.errors import Conflict
from moorage.core.ledger.calendar import Terms
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.host import Fleet
from moorage.core.requests.request import Request
from moorage.core.scheduler import planner
from moorage.core.scheduler.planner import Draft
from moorage.core.scheduler.refusal import explain
from moorage.core.scheduler.search import Search
from moorage.services.base import event_log
from moorage.services.base.access import Caller
from moorage.services.base.lookups import find_host, find_lease
from moorage.services.base.site import Site
from moorage.services.leases import booking
from moorage.services.leases.lease_changes import given_up, require_open
from moorage.services.leases.lease_views import view
from moorage.services.ledger import launch, lifecycle, quotas, writer
from moorage.services.ledger.planning import plan_and_write
from moorage.services.requests import refusals
from moorage.services.vms import setups, vm_actions
from moorage.services.vms.setups import Setup
from moorage.store.claims import claims, kept_seats
from moorage.store.disks import disks
from moorage.store.leases import LeaseRecord
from moorage.store.machine_sets import machines
from moorage.store.servers import ServerRecord, servers
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import VmRecord, images, vms
from moorage.wire import leases as wire


@dataclass(frozen=True, slots=True)
class _ReturningVm:
    """A VM as it was asked for. It is read before the swap, which drops a VM that never started."""

    vm: VmRecord
    setup: Setup
    disk_gib: int
    server: ServerRecord | None


@dataclass(frozen=True, slots=True)
class _Plan:
    lease: LeaseRecord
    failed: Sequence[Claim]
    draft: Draft
    successors: Mapping[str, str]
    """The id of the new seat for each that has failed."""
    returning: Sequence[_ReturningVm]


def swap_host(site: Site, caller: Caller, name: str, swap: wire.Swap) -> wire.Lease:
    """Give up a failed host for one that is free for the rest of the lease. Its VMs start afresh there."""
    caller.require_member("change a lease")

    def plan(db: Reader) -> _Plan:
        return _plan(site, db, *_failed_seats(db, caller, name, swap.host))

    def holds(tx: Writer, planned: _Plan) -> bool:
        same = _failed_seats(tx, caller, name, swap.host) == (planned.lease, planned.failed)
        same = same and _vms_in(tx, planned.failed) == [each.vm for each in planned.returning]
        return same and planned.draft.holds_in(tx.fleet, site.terms(tx))

    return plan_and_write(site, caller.name, plan, holds, partial(_write, site))


def _failed_seats(db: Reader, caller: Caller, name: str, host_name: str) -> tuple[LeaseRecord, list[Claim]]:
    lease = find_lease(db, caller, name)
    require_open(lease, db.now)
    host = find_host(db.fleet, host_name)
    seats = claims.find(db, lease_id=lease.id, purpose=Purpose.LEASE, host_id=host.id)
    if not (failed := [seat for seat in seats if seat.trouble]):
        raise Conflict(
            "lease.nothing_to_swap",
            f"Lease {lease.name} has no degraded part on {host.name}.",
            f"`moorage lease show {shlex.quote(name)}` shows which parts are.",
        )
    if lease.preemptible:
        raise Conflict(
            "lease.preemptible",
            f"Lease {lease.name} is preemptible, so no other host is owed to it.",
            "Wait for the host, or release the lease and book again.",
        )
    return lease, failed


def _plan(site: Site, db: Reader, lease: LeaseRecord, failed: Sequence[Claim]) -> _Plan:
    returning = [
        _ReturningVm(
            vm, setups.setup_of(db, vm.id), disks.get(db, vm.id).size_gib, servers.first(db, vm_id=vm.id)
        )
        for vm in _vms_in(db, failed)
    ]
    alike: dict[tuple[str | None, Request], list[Claim]] = defaultdict(list)
    for seat in failed:
        sizes = [each.disk_gib for each in returning if each.vm.seat_id == seat.id]
        alike[seat.reservation_id, _request_for(lease, seat, sum(sizes))].append(seat)
    if allowance := quotas.allowance_of(db, lease.project_id, user_id=lease.user_id):
        # The swap ends the old seats, and leaves the lease's length as it is.
        allowance = allowance.without({seat.id for seat in failed}).for_any_window()

    draft, window = Draft(db.fleet, site.terms(db)), lease.window.from_(db.now)
    seats = {seat.id: seat for seat in (*kept_seats(db, lease.id), *failed)}
    successors: dict[str, str] = {}
    for (reservation_id, wanted), old in alike.items():
        copies = [seat for seat in seats.values() if seat.reservation_id == reservation_id]
        request, elsewhere = _refuge(draft, lease, old[0].host_id, copies, replace(wanted, count=len(old)))
        blanks = [booking.blank_seat(site, lease, reservation_id, window) for _ in old]
        if (booked := planner.book(Draft(elsewhere, draft.terms), request, blanks, allowance)) is None:
            raise _no_room(elsewhere, request, window, draft.terms)
        draft = draft.followed_by(booked)
        successors |= {seat.id: blank.id for seat, blank in zip(old, blanks, strict=True)}
        seats |= {seat.id: draft.claims[successors[seat.id]] for seat in old}
    return _Plan(lease, failed, draft, successors, returning)


def _request_for(lease: LeaseRecord, old: Claim, disk_gib: int) -> Request:
    assert old.promise is not None, "every seat of a lease keeps what it was promised"
    if old.promise.has_disk:
        raise Conflict(
            "lease.holds_disk",
            f"Lease {lease.name} resumes a VM, whose disk is on that host alone.",
            "Wait for the host, or release the lease and book with --image.",
        )
    request = replace(old.promise, on=())
    return replace(request, image_gib=request.image_gib or 0, disk_gib=disk_gib) if disk_gib else request


def _vms_in(db: Reader, seats: Sequence[Claim]) -> list[VmRecord]:
    """Return the seats' VMs, but for those of a machine set, which makes its own again."""
    found = vms.find(db, seat_id=[seat.id for seat in seats], deleted=False)
    of_sets = {machine.vm_id for machine in machines.find(db, vm_id=[vm.id for vm in found])}
    return [vm for vm in found if vm.id not in of_sets]


def _refuge(
    draft: Draft, lease: LeaseRecord, source_id: int, copies: Sequence[Claim], request: Request
) -> tuple[Request, Fleet]:
    """What replaces seats on a failed host, and the hosts where it may: copies that keep together or apart still do."""
    homes = {seat.host_id for seat in copies} - {source_id}
    barred = {source_id, *(homes if request.affinity is False else ())}
    fleet = {host_id: host for host_id, host in draft.fleet.items() if host_id not in barred}
    if not (request.affinity and len(copies) > 1):
        return request, fleet
    if homes:
        return replace(request, on=(fleet[min(homes)].name,)), fleet
    if not all(seat.trouble for seat in copies):
        raise Conflict(
            "lease.affinity",
            f"The copies of lease {lease.name} keep to one host, and some of them are whole where they are.",
            "Change the reservation's affinity, or wait for the host.",
        )
    together, window = replace(request, count=len(copies)), lease.window.from_(draft.terms.now)
    for choice in Search(fleet, together, draft.terms).choices(window):
        return replace(request, on=(choice.host.name,)), fleet
    raise _no_room(fleet, together, window, draft.terms)


def _write(site: Site, tx: Writer, plan: _Plan) -> wire.Lease:
    draft, source, terms = plan.draft, tx.fleet[plan.failed[0].host_id], site.terms(tx)
    left = [
        claim for old in plan.failed for claim in given_up(tx, terms, replace(old, trouble=None), grace=0)
    ]
    # In one write, so that the quota weighs the new hosts against the old one.
    both = replace(draft, claims={**{claim.id: claim for claim in left}, **draft.claims})
    writer.commit_draft(tx, both)
    launch.follow(tx, left)
    lifecycle.advance_host(site, tx, source.id)
    new_seats = {old: draft.claims[new] for old, new in plan.successors.items()}
    _add_again(site, tx, plan.returning, new_seats)
    targets = sorted({seat.host_id for seat in new_seats.values()})
    lifecycle.advance_hosts(site, tx, targets)
    for target in (tx.fleet[host_id].name for host_id in targets):
        predicate = f"gave up {source.name} for {target}"
        event_log.about_lease(tx, plan.lease, "swapped", predicate, source=source.name, target=target)
    return view(tx, plan.lease.id)


def _add_again(
    site: Site, tx: Writer, returning: Sequence[_ReturningVm], new_seats: Mapping[str, Claim]
) -> None:
    likeness = attrgetter("vm.user_id", "vm.image_id", "vm.shape", "setup", "disk_gib")
    for (user_id, image_id, shape, setup, disk_gib), group in groupby(returning, likeness):
        old, image = list(group), images.get(tx, image_id)
        names, seats = [each.vm.name for each in old], [new_seats[each.vm.seat_id] for each in old]
        added = vm_actions.add_pending(
            site, tx, user_id, names, image, seats, shape, setup, unique=False, disk_gib=disk_gib
        )
        for each, new in zip(old, added, strict=True):
            if each.server:
                servers.add(tx, replace(each.server, vm_id=new.id, updated_at=tx.now, rebuilt_boot=0))


def _no_room(fleet: Fleet, request: Request, window: Window, terms: Terms) -> Conflict:
    return Conflict.later(
        lambda: refusals.refused(request, explain(fleet, request, window, terms, quoted=False), [])
    )
