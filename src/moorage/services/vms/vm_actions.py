"""Adding, starting, stopping and rebuilding VMs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from moorage.core.capacity.pools import DISK
from moorage.core.errors import Conflict, Invalid
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.vm_state import VmPhase
from moorage.core.requests.request import Shape
from moorage.services.base import event_log, lookups
from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.services.catalog import mounts
from moorage.services.catalog.images import find_image, require_no_save, require_usable
from moorage.services.ledger import launch
from moorage.services.vms import restarting, setups
from moorage.services.vms.setups import Setup
from moorage.services.vms.vm_views import find_vm, is_live, views
from moorage.store.claims import claims
from moorage.store.disks import DiskRecord, disks
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import ImageRecord, VmRecord, second_name, vms
from moorage.wire.vms import Rebuild, Vm

Action = Literal["start", "stop", "reboot"]


def add_pending(
    site: Site,
    tx: Writer,
    user_id: str,
    name: str | Sequence[str],
    image: ImageRecord,
    seats: Sequence[Claim],
    shape: Shape | None,
    setup: Setup,
    *,
    unique: bool = True,
    disk_gib: int | None = None,
) -> list[VmRecord]:
    """Add a VM for each seat, to start with it. One name for several VMs is numbered.

    Without `unique` a name may repeat, as those of Nova's servers do.
    """
    names = numbered(name, len(seats)) if isinstance(name, str) else name
    project_id = seats[0].project_id
    assert project_id, "only foreign VMs and allocations have claims without a project"
    require_usable(image, project_id)
    if unique:
        require_free_names(tx, project_id, names)
    added = [
        VmRecord(
            # Placement shows a VM without a lease as a consumer, under the id of its claim.
            seat.id if seat.purpose is Purpose.VM else site.new_id(),
            each,
            project_id,
            user_id,
            image.id,
            seat.lease_id,
            seat.id,
            tx.now,
            shape=shape,
        )
        for each, seat in zip(names, seats, strict=True)
    ]
    vms.add(tx, *added)
    disks.add(tx, *(_new_disk(tx, vm, seat, disk_gib) for vm, seat in zip(added, seats, strict=True)))
    setups.give(tx, added, setup)
    for vm in added:
        event_log.about_vm(tx, vm, "created", f"was created from {image.name}")
    return added


def _new_disk(db: Reader, vm: VmRecord, seat: Claim, size_gib: int | None) -> DiskRecord:
    """Return the disk of a new VM. Without a size, it fills the room that was booked with the seat."""
    room = launch.booked_room(db, seat)
    if size_gib is None:
        assert room, "a seat that was booked with an image has room for a disk"
        size_gib = room.amounts[DISK]
    return DiskRecord(vm.id, vm.user_id, size_gib, room.id if room else None)


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}-{number}" for number in range(1, count + 1)]


def require_free_names(db: Reader, project_id: str, names: Sequence[str]) -> None:
    for other in vms.find(db, name=list(names), project_id=project_id, deleted=False):
        if is_live(other):
            raise lookups.taken("VM", other.name)


def with_free_name(db: Reader, vm: VmRecord) -> VmRecord:
    """Return a kept VM as it comes back into use. If another VM has taken its name, part of its id is added."""
    namesakes = vms.find(db, name=vm.name, project_id=vm.project_id, deleted=False)
    taken = not is_live(vm) and any(map(is_live, namesakes))
    return replace(vm, name=second_name(vm)) if taken else vm


def power(site: Site, caller: Caller, name: str, action: Action) -> Vm:
    caller.require_member(f"{action} a VM")
    with site.store.write(caller.name) as tx:
        vm = find_vm(tx, caller, name)
        if action != "stop" and vm.phase not in (VmPhase.STARTING, VmPhase.RUNNING):
            require_no_save(tx, vm)
        if action == "start" and vm.phase is VmPhase.KEPT:
            vm = restarting.restart(site, tx, with_free_name(tx, vm)) or vm
        return views(tx, [switch(tx, vm, action)])[0]


def switch(tx: Writer, vm: VmRecord, action: Action) -> VmRecord:
    """Start, stop or reboot a VM. A stopped VM keeps its hardware.

    Starting one that runs, or stopping one that does not, changes nothing.
    """
    if action == "stop" and vm.host_id is not None:
        return _order(tx, vm, replace(vm, running=False), action)
    _require_hardware(vm)
    if action == "start" and vm.phase in (VmPhase.STARTING, VmPhase.RUNNING):
        return vm
    return _order(tx, vm, replace(vm, running=True, boot=vm.boot + 1), action)


def rebuild_vm(site: Site, caller: Caller, name: str, order: Rebuild) -> Vm:
    caller.require_member("rebuild a VM")
    with site.store.write(caller.name) as tx:
        vm = find_vm(tx, caller, name)
        return views(
            tx, [rebuild(tx, caller, vm, find_image(tx, vm.project_id, order.image or vm.image_id))]
        )[0]


def rebuild(tx: Writer, caller: Caller, vm: VmRecord, image: ImageRecord, *, start: bool = True) -> VmRecord:
    """Give a VM a fresh disk, and with `start` boot it. The VM keeps its hardware, addresses, keys and user data.

    Whoever chooses the image can get in, so the VM keeps its maker's own folders only if its maker rebuilds it.
    """
    _require_hardware(vm)
    require_no_save(tx, vm)
    disk_gib = disks.get(tx, vm.id).size_gib
    if image.virtual_bytes > disk_gib * 2**30:
        raise Invalid(
            "request.disk",
            f"Image {image.name} does not fit on the {disk_gib} GiB disk of VM {vm.name}.",
            "Choose a smaller image, or make a new VM.",
        )
    host = tx.fleet[claims.get(tx, vm.claim_id).host_id]
    for capability in image.needs:
        host.capabilities.require(capability, host.name)
    if caller.user_id != vm.user_id:
        mounts.detach_personal(tx, vm)
    fresh = replace(vm, image_id=image.id, generation=vm.generation + 1, running=start, boot=vm.boot + start)
    return _order(tx, vm, fresh, "rebuild")


def _order(tx: Writer, vm: VmRecord, new: VmRecord, verb: str) -> VmRecord:
    if new != vm and vm.host_id is not None:
        vms.save(tx, new)
        tx.touch(vm.host_id)
        event_log.about_vm(tx, vm, f"{verb}_asked", f"was told to {verb}")
    return new


def _require_hardware(vm: VmRecord) -> None:
    if vm.phase.waits:
        raise Conflict(
            "vm.pending", f"VM {vm.name} waits for its lease to start.", "Wait for that, or delete the VM."
        )
    if not vm.phase.holds_hardware:
        raise Conflict(
            "vm.no_hardware",
            f"VM {vm.name} no longer holds any hardware.",
            f"Book again with `moorage book NAME --resume {vm.id} --for LENGTH`.",
        )


def keep_vm(site: Site, caller: Caller, name: str) -> Vm:
    caller.require_admin("keep an adopted VM")
    with site.store.write(caller.name) as tx:
        vm = find_vm(tx, caller, name)
        if vm.adopted:
            vms.update(tx, [vm.id], adopted=False)
            event_log.about_vm(tx, vm, "kept", "is kept, and no longer flagged as adopted")
        return views(tx, [vms.get(tx, vm.id)])[0]
