"""Looking at VMs, and starting, stopping and deleting them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from moorage.core.claims import Claim, ClaimState, Purpose
from moorage.core.clock import FOREVER, iso
from moorage.core.errors import Conflict
from moorage.core.lifecycle import released
from moorage.core.policies import Pinning
from moorage.core.pools import DISK, Resource, total
from moorage.core.request import Shape
from moorage.services import journal, ledger, naming, properties
from moorage.services.access import Caller
from moorage.services.leases import find_lease
from moorage.services.site import Site
from moorage.store.claims import claims
from moorage.store.hosts import HostRecord, hosts
from moorage.store.identity import projects, users
from moorage.store.leases import LeaseRecord, leases
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import ImageRecord, VmRecord, images, vms
from moorage.wire.vms import Vm, VmState

Action = Literal["start", "stop", "reboot"]


def is_live(vm: VmRecord) -> bool:
    """It holds hardware and has not been told to let go of it, or has yet to get some."""
    return vm.host_id is None or (vm.claim_id is not None and not vm.stop_revision)


def find_vm(db: Reader, caller: Caller, name_or_id: str) -> VmRecord:
    return naming.find(db, caller, vms, "vm", name_or_id, is_live, deleted=False)


def add_pending(
    site: Site,
    tx: Writer,
    caller: Caller,
    name: str,
    image: ImageRecord,
    seats: Sequence[Claim],
    shape: Shape | None,
) -> list[VmRecord]:
    """A VM for each seat, to start with it. Several are called NAME-1, NAME-2 and so on."""
    names = [name] if len(seats) == 1 else [f"{name}-{number}" for number in range(1, len(seats) + 1)]
    project_id = seats[0].project_id or caller.project_id
    for other in filter(is_live, vms.find(tx, name=names, project_id=project_id, deleted=False)):
        raise naming.taken("VM", other.name)
    added = [
        VmRecord(
            site.new_id(),
            each,
            project_id,
            caller.user_id,
            image.id,
            seat.lease_id,
            seat.id,
            tx.now,
            shape=shape,
        )
        for each, seat in zip(names, seats, strict=True)
    ]
    vms.add(tx, *added)
    for vm in added:
        journal.about_vm(tx, vm, "created", f"was created from {image.name}")
    return added


def show_vm(site: Site, caller: Caller, name: str) -> Vm:
    with site.store.read() as db:
        return views(db, [find_vm(db, caller, name)])[0]


def list_vms(site: Site, caller: Caller, lease: str | None, limit: int, after: str | None) -> list[Vm]:
    with site.store.read() as db:
        only = {"lease_id": find_lease(db, caller, lease).id} if lease else {}
        return views(db, vms.page(db, limit, after, deleted=False, **only, **caller.scope))


def power(site: Site, caller: Caller, name: str, action: Action) -> Vm:
    """A stopped VM keeps its hardware. Starting one that runs, or stopping one that does not, changes nothing."""
    caller.require_member(f"{action} a VM")
    with site.store.write(caller.name) as tx:
        vm = find_vm(tx, caller, name)
        if vm.host_id is None:
            raise Conflict(
                "vm.pending",
                f"VM {vm.name} waits for its lease to start.",
                "Wait for that, or delete the VM.",
            )
        if action != "stop" and not is_live(vm):
            raise Conflict(
                "vm.no_hardware",
                f"VM {vm.name} no longer holds any hardware.",
                "Book again with `moorage book`.",
            )
        if action == "stop":
            new = replace(vm, running=False)
        elif action == "start" and vm.running and (vm.seen.up or vm.seen.boot < vm.boot):
            new = vm
        else:
            new = replace(vm, running=True, boot=vm.boot + 1)
        if new != vm:
            vms.save(tx, new)
            tx.touch(vm.host_id)
            journal.about_vm(tx, vm, f"{action}_asked", f"was told to {action}")
        return views(tx, [new])[0]


def delete_vm(site: Site, caller: Caller, name: str) -> None:
    caller.require_member("delete a VM")
    with site.store.write(caller.name) as tx:
        delete(tx, find_vm(tx, caller, name))


def delete(tx: Writer, vm: VmRecord) -> None:
    """The VM leaves every list at once. Its hardware and disk are free when its host says that it is gone."""
    journal.about_vm(tx, vm, "deleted", "was deleted")
    if vm.host_id is None:
        vms.delete(tx, id=vm.id)
        seat = claims.get(tx, vm.seat_id)
        if seat.purpose is Purpose.VM:
            ledger.commit(
                tx, [released(claim, tx.now) for claim in (seat, *tx.fleet[seat.host_id].followers(seat))]
            )
        return
    vms.save(tx, replace(vm, running=False, deleted=True, stop_revision=tx.revision))
    held = claims.find(tx, id=[vm.claim_id, vm.disk_id])
    ledger.commit(
        tx, [replace(c, state=ClaimState.RELEASING, end=max(c.start, min(c.end, tx.now))) for c in held]
    )


def _without_models(vm: VmRecord) -> VmRecord:
    if vm.layout is None:
        return vm
    devices = tuple(replace(device, model=None) for device in vm.layout.devices)
    return replace(vm, layout=replace(vm.layout, devices=devices))


def views(db: Reader, found: Sequence[VmRecord]) -> list[Vm]:
    if properties.is_private(db, "gpu_model"):
        found = [_without_models(vm) for vm in found]
    seats = claims.by_key(db, [vm.seat_id for vm in found])
    disks = claims.by_key(db, [vm.disk_id or f"{vm.seat_id}.disk" for vm in found])
    homes = hosts.by_key(db, [seat.host_id for seat in seats.values()])
    tenancies = leases.by_key(db, [vm.lease_id for vm in found if vm.lease_id])
    names = {
        record.id: record.name
        for records in (
            projects.find(db, id={vm.project_id for vm in found}),
            users.find(db, id={vm.user_id for vm in found}),
            images.find(db, id={vm.image_id for vm in found}),
        )
        for record in records
    }
    return [
        _view(
            vm,
            seats[vm.seat_id],
            disks[vm.disk_id or f"{vm.seat_id}.disk"],
            homes[seats[vm.seat_id].host_id],
            tenancies.get(vm.lease_id),
            names,
        )
        for vm in found
    ]


def _view(
    vm: VmRecord, seat: Claim, disk: Claim, home: HostRecord, lease: LeaseRecord | None, names: dict[str, str]
) -> Vm:
    state, detail = _condition(vm, seat, home)
    layout = vm.layout
    return Vm(
        id=vm.id,
        name=vm.name,
        project=names[vm.project_id],
        user=names[vm.user_id],
        state=state,
        detail=detail,
        host=home.name,
        simulated=home.agent.simulated,
        lease=lease.name if lease else None,
        lease_id=vm.lease_id,
        image=names[vm.image_id],
        address=vm.seen.address if state == "running" else None,
        memory_mib=layout.memory_mib
        if layout
        else total(seat.amounts, Resource.MEMORY)
        if state == "pending"
        else 0,
        page_size_kib=layout.page_size_kib if layout else None,
        disk_gib=disk.amounts[DISK],
        disk_kept_until=None if disk.end == FOREVER else disk.end,
        topology=layout.topology if layout else None,
        pinning=vm.cpus.pinning if vm.cpus else Pinning.DEDICATED,
        asked_topology=vm.cpus.topology if vm.cpus else None,
        vcpus=list(layout.vcpus) if layout else [],
        cells=list(layout.cells) if layout else [],
        emulator_cpus=list(layout.emulator_cpus) if layout else [],
        devices=list(layout.devices) if layout else [],
        created_at=vm.created_at,
    )


def _condition(vm: VmRecord, seat: Claim, home: HostRecord) -> tuple[VmState, str | None]:
    if vm.host_id is None:
        return "pending", seat.waiting or seat.trouble or f"It starts at {iso(seat.start)}."
    if vm.claim_id is None:
        return "stopped", seat.trouble or "It holds no hardware; only its disk is kept."
    unheard = None if home.online else f"{home.name} is offline, so this is the last that was seen."
    if vm.running and vm.seen.boot < vm.boot:
        return "starting", unheard or vm.seen.error
    stopping = "It is shutting down." if vm.seen.up and not vm.running else None
    return vm.seen.state, unheard or vm.seen.error or stopping
