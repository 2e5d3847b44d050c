"""Giving a VM its hardware and its pins, and taking them away again."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from moorage.core import binding, pinning
from moorage.core.claims import Claim, ClaimState, Purpose
from moorage.core.clock import Instant, iso
from moorage.core.errors import Conflict
from moorage.core.ledger import guard
from moorage.core.pools import Amounts
from moorage.services import journal, ledger
from moorage.services.site import Site
from moorage.store.claims import claims
from moorage.store.transactions import Writer
from moorage.store.vms import VmRecord, to_be_resumed, vms


def start_in_seat(site: Site, tx: Writer, seat: Claim) -> None:
    """Start the VM that was booked with a claim which has just started, if one was."""
    for vm in vms.find(tx, seat_id=seat.id, host_id=None):
        host = tx.fleet[seat.host_id]
        (disk,) = (claim for claim in host.followers(seat) if claim.purpose is Purpose.DISK)
        if seat.purpose is Purpose.VM:
            _launch(tx, vm, seat, disk)
            continue
        amounts = pinning.whole(seat.amounts, devices=host.passes_devices)
        if amounts:
            start_in_lease(site, tx, vm, seat, amounts, disk)
        else:
            _discard(tx, vm, f"cannot start: {host.name} no longer offers cores with memory beside them")


def start_in_lease(
    site: Site, tx: Writer, vm: VmRecord, seat: Claim, amounts: Amounts, disk: Claim
) -> VmRecord:
    claim = Claim(
        site.new_id(),
        Purpose.VM,
        seat.host_id,
        tx.now,
        seat.end,
        amounts,
        ClaimState.HELD,
        parent_id=seat.id,
        project_id=seat.project_id,
        lease_id=seat.lease_id,
    )
    host = tx.fleet[seat.host_id]
    units = binding.bind(host, claim, tx.now)
    if isinstance(units, binding.Blocked):
        raise Conflict("vm.hardware_held", units.reason, "Try again in a moment.")
    ledger.commit(tx, [claim])
    ledger.bind(tx, host, units)
    return _launch(tx, vm, claim, disk)


def _launch(tx: Writer, vm: VmRecord, claim: Claim, disk: Claim) -> VmRecord:
    ledger.commit(tx, [replace(disk, state=ClaimState.HELD)])
    host = tx.fleet[claim.host_id]
    layout = pinning.lay_out(host.inventory, claim.amounts, host.units_of(claim), vm.cpus)
    vm = replace(
        vm, host_id=host.id, claim_id=claim.id, disk_id=disk.id, layout=layout, running=True, boot=vm.boot + 1
    )
    vms.save(tx, vm)
    journal.about_vm(tx, vm, "placed", f"was given {layout.topology} vCPUs on {host.name}", host=host.name)
    return vm


def resume_due(site: Site, tx: Writer, host_id: int) -> None:
    """Start the VMs whose new lease has started, once their host has said that they have left the old one."""
    for vm in to_be_resumed(tx, host_id):
        seat = claims.get(tx, vm.next_seat_id)
        if seat.state in (ClaimState.RELEASING, ClaimState.RELEASED):
            _call_off(site, tx, vm)
        elif seat.state is ClaimState.HELD and vm.claim_id is None:
            # Another VM may have been put in the seat meanwhile. Then this one waits on.
            with suppress(Conflict), tx.attempt():
                _resume(site, tx, vm, seat)


def _resume(site: Site, tx: Writer, vm: VmRecord, seat: Claim) -> None:
    amounts = pinning.whole(seat.amounts, devices=tx.fleet[seat.host_id].passes_devices)
    if not amounts:
        return
    kept = claims.get(tx, vm.disk_id)
    end = min(kept.end, site.terms(tx).disk_end(seat.end))
    disk = replace(kept, anchor_id=seat.id, lease_id=seat.lease_id, end=end)
    shape = seat.promise.shape if seat.promise else None
    moved = replace(
        vm, seat_id=seat.id, lease_id=seat.lease_id, next_seat_id=None, shape=shape, stop_revision=0
    )
    start_in_lease(site, tx, moved, seat, amounts, disk)


def _call_off(site: Site, tx: Writer, vm: VmRecord) -> None:
    """The disk is kept as if a lease had ended just now: long enough to book again, and no longer."""
    old, disk = claims.get(tx, vm.seat_id), claims.get(tx, vm.disk_id)
    vms.save(tx, replace(vm, next_seat_id=None))
    end = keep_disk(tx, replace(disk, anchor_id=old.id), site.terms(tx).disk_end(max(old.end, tx.now))).end
    journal.about_vm(
        tx, vm, "resume_cancelled", f"is not resumed after all. Its disk is kept until {iso(end)}"
    )


def keep_disk(tx: Writer, disk: Claim, until: Instant) -> Claim:
    """Until then, or until the room is promised to another booking if that is sooner."""
    breach = guard(tx.fleet[disk.host_id], [replace(disk, end=until)], tx.now)
    kept = replace(disk, end=breach.at if breach else until)
    ledger.amend(tx, disk.host_id, [kept])
    return kept


def follow(tx: Writer, changed: Iterable[Claim]) -> None:
    """Make VMs follow claims that have just begun to be released, or have been."""
    for claim in changed:
        if claim.state is ClaimState.RELEASING and claim.purpose is Purpose.VM:
            for vm in vms.find(tx, host_id=claim.host_id, claim_id=claim.id):
                vms.save(tx, replace(vm, running=False, stop_revision=tx.revision))
        elif claim.state is ClaimState.RELEASING and claim.purpose is Purpose.DISK:
            for vm in vms.find(tx, host_id=claim.host_id, disk_id=claim.id, deleted=False):
                vms.save(
                    tx, replace(vm, running=False, deleted=True, stop_revision=tx.revision, next_seat_id=None)
                )
                journal.about_vm(
                    tx, vm, "expired", "is deleted, as the time for which its disk is kept has run out"
                )
        elif claim.state is ClaimState.RELEASED and claim.occupies:
            for vm in vms.find(tx, seat_id=claim.id, host_id=None):
                _discard(tx, vm, "never started, and has nothing left to wait for")


def _discard(tx: Writer, vm: VmRecord, why: str) -> None:
    vms.delete(tx, id=vm.id)
    journal.about_vm(tx, vm, "dropped", why)
