"""Keeping a running series true to its project: a VM for each member, and no seats for a VM that is gone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from moorage.core.errors import Conflict, MoorageError, Unavailable
from moorage.core.ledger.lifecycle import grace_s
from moorage.core.scheduler.planner import Draft
from moorage.core.scheduler.series import VmPlan
from moorage.core.text import counted, listed
from moorage.services.base import event_log
from moorage.services.base.site import SYSTEM, Site
from moorage.services.leases import lease_changes
from moorage.services.ledger import lifecycle, quotas, series_dates, writer
from moorage.services.ledger.planning import plan_and_write
from moorage.services.series import placing, views
from moorage.services.series.placing import NO_ROOM, NewVm
from moorage.services.vms import vm_actions
from moorage.store.disks import disks
from moorage.store.identity import UserRecord
from moorage.store.leases import OPEN, LeaseRecord, reservations
from moorage.store.series import (
    SeriesRecord,
    SeriesSeatRecord,
    kept_seats_for,
    leases_of,
    series,
    series_seats,
    series_vms,
)
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import VmRecord, vms
from moorage.wire.series import MOST_SEATS


@dataclass(frozen=True, slots=True)
class _Joining:
    dates: Sequence[LeaseRecord]
    plan: VmPlan
    returning: VmRecord | None
    """The VM that the member had before they left, if its disk is still kept."""


def keep_up(site: Site, series_id: str) -> None:
    """Do all that a series needs. What cannot be done becomes its trouble, and is tried again at the next call."""
    troubles = []

    def attempt(what: str, step: Callable[[], object]) -> None:
        try:
            step()
        except Unavailable:
            raise
        except MoorageError as refusal:
            troubles.append(f"{what}. {refusal.message}")

    with site.store.read() as db:
        record = series.get(db, series_id)
        leaving, astray = (
            any(_departures(db, record)),
            [vm for vm in _guests(db, record) if series_dates.is_astray(db, vm)],
        )
    if leaving:
        with site.store.write(SYSTEM) as tx:
            for vm_id, why in list(_departures(tx, record)):
                _let_go(site, tx, record, vm_id, why)
    for vm in astray:
        attempt(f"VM {vm.name} cannot go on", partial(_line_up, site, vm.id))
    with site.store.read() as db:
        joiners = _joiners(db, record)
    for user in joiners:
        attempt(f"{user.name} has no VM", partial(_admit, site, record, user))
    trouble = " ".join(troubles[:3]) + f" {len(troubles) - 3} more wait." * (len(troubles) > 3) or None
    if trouble != record.trouble:
        with site.store.write(SYSTEM) as tx:
            series.update(tx, [record.id], trouble=trouble)
            if trouble:
                views.log(tx, record, "trouble", f"is incomplete: {trouble}")


def _guests(db: Reader, record: SeriesRecord, *, let_go: bool = False) -> list[VmRecord]:
    """Return the VMs of a series, with the deleted ones that can still be brought back."""
    found = vms.find(db, id=[row.vm_id for row in series_vms.find(db, series_id=record.id, let_go=let_go)])
    return [vm for vm in found if not vm.deleted or disks.get(db, vm.id).waits_until]


def _departures(db: Reader, record: SeriesRecord) -> Iterator[tuple[str, str]]:
    """Yield the id of each VM that is to give up its seats, with the reason."""
    guests = {vm.id: vm for vm in _guests(db, record)}
    rows = series_vms.find(db, series_id=record.id, let_go=False)
    yield from ((row.vm_id, "it was deleted") for row in rows if row.vm_id not in guests)
    if record.per_member:
        names = {user.id: placing.vm_name(record, user) for user in placing.members(db, record.project_id)}
        served = set()
        # A VM that was handed over gives way to the one that was made for its new owner.
        for vm in sorted(guests.values(), key=lambda vm: vm.name != names.get(vm.user_id)):
            if vm.user_id not in names:
                yield vm.id, "its owner has left the project"
            elif vm.user_id in served:
                yield vm.id, "its owner has another VM there"
            served.add(vm.user_id)


def _let_go(site: Site, tx: Writer, record: SeriesRecord, vm_id: str, why: str) -> None:
    """Part a VM from its seats. A member's seats are released, and others stay with their leases as any seat does."""
    seats = kept_seats_for(tx, vm_id)
    series_seats.delete(tx, vm_id=vm_id)
    series_vms.update(tx, [vm_id], let_go=True)
    for vm in vms.find(tx, id=vm_id, deleted=False):
        event_log.about_vm(tx, vm, "let_go", f"no longer runs in series {record.name}, as {why}")
    if record.per_member:
        reservations.delete(tx, id=[seat.reservation_id for seat in seats])
        grace = min((grace_s(seat.window.length) for seat in seats), default=0)
        lease_changes.give_up(site, tx, [replace(seat, trouble=None) for seat in seats], grace)
    elif template := record.template:
        on = template.request.on
        writer.commit(tx, [replace(s, promise=s.promise and replace(s.promise, on=on)) for s in seats])


def _line_up(site: Site, vm_id: str) -> None:
    with site.store.write(SYSTEM) as tx:
        for vm in vms.find(tx, id=vm_id):
            series_dates.line_up(site, tx, vm)
            lifecycle.advance_hosts(site, tx, {seat.host_id for seat in series_dates.coming(tx, vm)})


def _joiners(db: Reader, record: SeriesRecord) -> list[UserRecord]:
    if not (record.per_member and _open_dates(db, record)):
        return []
    served = {vm.user_id for vm in _guests(db, record)}
    return [user for user in placing.members(db, record.project_id) if user.active and user.id not in served]


def _open_dates(db: Reader, record: SeriesRecord) -> list[LeaseRecord]:
    return [lease for lease in leases_of(db, record.id) if lease.state in OPEN and lease.end > db.now]


def _admit(site: Site, record: SeriesRecord, user: UserRecord) -> None:
    """Give a member a VM on as many of the remaining dates as fit, or raise `Conflict` if none does."""

    def holds(tx: Writer, planned: _Joining) -> bool:
        same = (_open_dates(tx, record), _kept_vm(tx, record, user)) == (planned.dates, planned.returning)
        return same and planned.plan.draft.holds_in(tx.fleet, site.terms(tx))

    def write(tx: Writer, planned: _Joining) -> None:
        if user in _joiners(tx, record):
            _write_joining(site, tx, record, user, planned)

    plan_and_write(site, SYSTEM, partial(_plan_joining, site, record, user), holds, write)


def _kept_vm(db: Reader, record: SeriesRecord, user: UserRecord) -> VmRecord | None:
    """Return the VM that a member had before they left, unless it is deleted or in use in another lease."""
    own = (vm for vm in _guests(db, record, let_go=True) if vm.user_id == user.id and not vm.deleted)
    return next((vm for vm in own if not (vm.next_seat_id or vm.phase.holds_hardware)), None)


def _plan_joining(site: Site, record: SeriesRecord, user: UserRecord, db: Reader) -> _Joining:
    assert record.template, "a series for each member has an image"
    dates, returning, request = _open_dates(db, record), _kept_vm(db, record, user), record.template.request
    if (len(_guests(db, record)) + 1) * len(dates) > MOST_SEATS:
        raise Conflict("series.too_large", "The series is as large as one may be.", "Book another.")
    if returning:
        home = db.fleet[returning.host_id or 0]
        request = replace(request, on=(home.name,), has_disk=True, disk_gib=None)
    else:
        vm_actions.require_free_names(db, record.project_id, [placing.vm_name(record, user)])
        placing.require_addresses(db, record, record.template, 1)
    allowance, blank = (
        quotas.allowance_of(db, record.project_id, user_id=record.user_id),
        Draft(db.fleet, site.terms(db)),
    )
    left, why = dates, f"{NO_ROOM} on any date that is left"
    while left and (plan := placing.plan_vm(site, blank, request, left, allowance)).seats:
        if not (excesses := placing.over_quota(allowance, left, plan.draft.claims)):
            return _Joining(dates, plan, returning)
        left, why = [lease for lease in left if lease.id not in excesses], "The quota allows no more"
    raise Conflict("series.no_fit", f"{why}.", "Free some room.")


def _write_joining(site: Site, tx: Writer, record: SeriesRecord, user: UserRecord, joining: _Joining) -> None:
    plan, seated = joining.plan, {seat.lease_id for seat in joining.plan.seats}
    reservations.add(tx, *map(placing.reservation_of, plan.seats))
    writer.commit_draft(tx, plan.draft)
    if joining.returning:
        vm = vm_actions.with_free_name(tx, joining.returning)
        vms.save(tx, vm)
        series_vms.update(tx, [vm.id], let_go=False)
        series_seats.add(tx, *(SeriesSeatRecord(seat.id, vm.id) for seat in plan.seats))
        series_dates.line_up(site, tx, vm)
    else:
        placing.add_vms(site, tx, record, [NewVm(placing.vm_name(record, user), user.id, plan)])
    missed = [lease.name for lease in joining.dates if lease.id not in seated]
    but = f". There is no room or no quota for it in {listed(missed, 10)}" if missed else ""
    views.log(tx, record, "joined", f"has a VM for {user.name} on {counted(len(seated), 'date')}{but}")
    lifecycle.advance_hosts(site, tx, plan.draft.hosts)
