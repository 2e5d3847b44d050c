"""Giving a VM its hardware and its pins, and taking them away again."""

from collections.abc import Iterable
from dataclasses import replace

from moorage.core import binding, pinning
from moorage.core.claims import Claim, ClaimState, Purpose
from moorage.core.errors import Conflict
from moorage.core.pools import Amounts
from moorage.services import journal, ledger
from moorage.services.site import Site
from moorage.store.transactions import Writer
from moorage.store.vms import VmRecord, vms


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


def follow(tx: Writer, changed: Iterable[Claim]) -> None:
    """Make VMs follow claims that have just begun to be released, or have been."""
    for claim in changed:
        if claim.state is ClaimState.RELEASING and claim.purpose is Purpose.VM:
            for vm in vms.find(tx, host_id=claim.host_id, claim_id=claim.id):
                vms.save(tx, replace(vm, running=False, stop_revision=tx.revision))
        elif claim.state is ClaimState.RELEASING and claim.purpose is Purpose.DISK:
            for vm in vms.find(tx, host_id=claim.host_id, disk_id=claim.id, deleted=False):
                vms.save(tx, replace(vm, running=False, deleted=True, stop_revision=tx.revision))
                journal.about_vm(
                    tx, vm, "expired", "is deleted, as the time for which its disk is kept has run out"
                )
        elif claim.state is ClaimState.RELEASED and claim.occupies:
            for vm in vms.find(tx, seat_id=claim.id, host_id=None):
                _discard(tx, vm, "never started, and has nothing left to wait for")


def _discard(tx: Writer, vm: VmRecord, why: str) -> None:
    vms.delete(tx, id=vm.id)
    journal.about_vm(tx, vm, "dropped", why)
