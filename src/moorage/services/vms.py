"""Looking at VMs, and starting, stopping and deleting them."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from moorage.core.claims import Claim, ClaimState, Purpose
from moorage.core.clock import FOREVER, iso
from moorage.core.errors import Conflict, Invalid
from moorage.core.lifecycle import released
from moorage.core.policies import Pinning
from moorage.core.pools import DISK, Resource, total
from moorage.core.request import Shape
from moorage.services import journal, ledger, naming, networks, properties, setups
from moorage.services.access import Caller
from moorage.services.images import find_image
from moorage.services.leases import find_visible_lease
from moorage.services.networks import Attached
from moorage.services.setups import PLAIN, Setup
from moorage.services.site import Site
from moorage.store.claims import claims
from moorage.store.hosts import HostRecord, hosts
from moorage.store.identity import projects, users
from moorage.store.keys import leases_shared_with
from moorage.store.leases import LeaseRecord, leases
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import ImageRecord, VmRecord, images, vms
from moorage.wire.vms import Port, Rebuild, Vm, VmState

Action = Literal["start", "stop", "reboot"]


def is_live(vm: VmRecord) -> bool:
    """It holds hardware and has not been told to let go of it, or has yet to get some."""
    return _waits(vm) or _holds_hardware(vm)


def _holds_hardware(vm: VmRecord) -> bool:
    return vm.claim_id is not None and not vm.stop_revision


def _waits(vm: VmRecord) -> bool:
    return vm.host_id is None or (vm.next_seat_id is not None and not _holds_hardware(vm))


def find_vm(db: Reader, caller: Caller, name_or_id: str) -> VmRecord:
    return naming.find(db, caller, vms, "vm", name_or_id, is_live, deleted=False)


def find_visible(db: Reader, caller: Caller, name_or_id: str) -> VmRecord:
    """For looking only: it may be in a lease that is shared with the caller."""
    shared = leases_shared_with(db, caller.user_id)
    vm = naming.find_or_shared(
        db, caller, vms, "vm", name_or_id, is_live, {"lease_id": shared}, deleted=False
    )
    return as_seen_by(db, caller, [vm])[0]


def as_seen_by(db: Reader, caller: Caller, found: Sequence[VmRecord]) -> list[VmRecord]:
    """For looking only. To an outsider a VM has no lease to come, unless that too is shared with them."""
    theirs = [vm.next_seat_id for vm in found if vm.next_seat_id and vm.project_id != caller.project_id]
    if caller.is_admin or not theirs:
        return list(found)
    shared = leases_shared_with(db, caller.user_id)
    hidden = {seat.id for seat in claims.find(db, id=theirs) if seat.lease_id not in shared}
    return [replace(vm, next_seat_id=None) if vm.next_seat_id in hidden else vm for vm in found]


def add_pending(
    site: Site,
    tx: Writer,
    caller: Caller,
    name: str,
    image: ImageRecord,
    seats: Sequence[Claim],
    shape: Shape | None,
    setup: Setup = PLAIN,
    *,
    unique: bool = True,
) -> list[VmRecord]:
    """A VM for each seat, to start with it. Without `unique` a name may repeat, as those of Nova's servers do."""
    names = numbered(name, len(seats))
    project_id = seats[0].project_id or caller.project_id
    if unique:
        require_free_names(tx, project_id, names)
    added = [
        VmRecord(
            # Placement shows a VM without a lease as a consumer, under the id of its claim.
            seat.id if seat.purpose is Purpose.VM else site.new_id(),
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
    setups.give(tx, [vm.id for vm in added], setup)
    for vm in added:
        journal.about_vm(tx, vm, "created", f"was created from {image.name}")
    return added


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}-{number}" for number in range(1, count + 1)]


def require_free_names(db: Reader, project_id: str, names: Sequence[str], but_id: str | None = None) -> None:
    for other in vms.find(db, name=list(names), project_id=project_id, deleted=False):
        if is_live(other) and other.id != but_id:
            raise naming.taken("VM", other.name)


def show_vm(site: Site, caller: Caller, name: str) -> Vm:
    with site.store.read() as db:
        return views(db, [find_visible(db, caller, name)])[0]


def list_vms(site: Site, caller: Caller, lease: str | None, limit: int, after: str | None) -> list[Vm]:
    with site.store.read() as db:
        ways: list[dict[str, object]]
        if lease:
            lease_id = find_visible_lease(db, caller, lease).id
            seat_ids = [seat.id for seat in claims.find(db, lease_id=lease_id, purpose=Purpose.LEASE)]
            ways = [{"lease_id": lease_id}, {"next_seat_id": seat_ids, **caller.scope}]
        else:
            ways = [{**caller.scope}, {"lease_id": leases_shared_with(db, caller.user_id)}]
        return views(db, as_seen_by(db, caller, vms.page(db, limit, after, *ways, deleted=False)))


def power(site: Site, caller: Caller, name: str, action: Action) -> Vm:
    caller.require_member(f"{action} a VM")
    with site.store.write(caller.name) as tx:
        return views(tx, [switch(tx, find_vm(tx, caller, name), action)])[0]


def switch(tx: Writer, vm: VmRecord, action: Action) -> VmRecord:
    """A stopped VM keeps its hardware. Starting one that runs, or stopping one that does not, changes nothing."""
    if action == "stop" and vm.host_id is not None:
        return _order(tx, vm, replace(vm, running=False), action)
    _require_hardware(vm)
    if action == "start" and vm.running and (vm.seen.up or vm.seen.boot < vm.boot):
        return vm
    return _order(tx, vm, replace(vm, running=True, boot=vm.boot + 1), action)


def rebuild_vm(site: Site, caller: Caller, name: str, order: Rebuild) -> Vm:
    caller.require_member("rebuild a VM")
    with site.store.write(caller.name) as tx:
        vm = find_vm(tx, caller, name)
        return views(tx, [rebuild(tx, vm, find_image(tx, order.image or vm.image_id))])[0]


def rebuild(tx: Writer, vm: VmRecord, image: ImageRecord) -> VmRecord:
    """Boot from a fresh disk. The VM keeps its hardware, addresses, keys and user data."""
    _require_hardware(vm)
    disk_gib = claims.get(tx, vm.disk_id).amounts[DISK]
    if image.virtual_bytes > disk_gib * 2**30:
        raise Invalid(
            "request.disk",
            f"Image {image.name} does not fit on the {disk_gib} GiB disk of VM {vm.name}.",
            "Choose a smaller image, or make a new VM.",
        )
    fresh = replace(vm, image_id=image.id, generation=vm.generation + 1, running=True, boot=vm.boot + 1)
    return _order(tx, vm, fresh, "rebuild")


def _order(tx: Writer, vm: VmRecord, new: VmRecord, verb: str) -> VmRecord:
    if new != vm and vm.host_id is not None:
        vms.save(tx, new)
        tx.touch(vm.host_id)
        journal.about_vm(tx, vm, f"{verb}_asked", f"was told to {verb}")
    return new


def _require_hardware(vm: VmRecord) -> None:
    if _waits(vm):
        raise Conflict(
            "vm.pending", f"VM {vm.name} waits for its lease to start.", "Wait for that, or delete the VM."
        )
    if not _holds_hardware(vm):
        raise Conflict(
            "vm.no_hardware",
            f"VM {vm.name} no longer holds any hardware.",
            f"Book again with `moorage book NAME --resume {shlex.quote(vm.name)} --for LENGTH`.",
        )


def keep_vm(site: Site, caller: Caller, name: str) -> Vm:
    caller.require_admin("keep an adopted VM")
    with site.store.write(caller.name) as tx:
        vm = find_vm(tx, caller, name)
        if vm.adopted:
            vms.update(tx, [vm.id], adopted=False)
            journal.about_vm(tx, vm, "kept", "is kept, and no longer flagged as adopted")
        return views(tx, [vms.get(tx, vm.id)])[0]


def delete_vm(site: Site, caller: Caller, name: str) -> None:
    caller.require_member("delete a VM")
    with site.store.write(caller.name) as tx:
        delete(tx, find_vm(tx, caller, name))


def delete(tx: Writer, vm: VmRecord, how: str = "was deleted") -> None:
    """The VM leaves every list at once. Its hardware and disk are free when its host says that it is gone."""
    journal.about_vm(tx, vm, "deleted", how)
    if vm.host_id is None:
        vms.delete(tx, id=vm.id)
        seat = claims.get(tx, vm.seat_id)
        if seat.purpose is Purpose.VM:
            ledger.commit(
                tx, [released(claim, tx.now) for claim in (seat, *tx.fleet[seat.host_id].followers(seat))]
            )
        return
    vms.save(tx, replace(vm, running=False, deleted=True, stop_revision=tx.revision, next_seat_id=None))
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
    seats = claims.by_key(db, [_seat_id(vm) for vm in found])
    disks = claims.by_key(db, [vm.disk_id or f"{vm.seat_id}.disk" for vm in found])
    homes = hosts.by_key(db, [seat.host_id for seat in seats.values()])
    tenancies = leases.by_key(db, [seat.lease_id for seat in seats.values() if seat.lease_id])
    sources = images.by_key(db, [vm.image_id for vm in found])
    ports = networks.ports_of(db, [vm.id for vm in found])
    names = {
        record.id: record.name
        for records in (
            projects.find(db, id={vm.project_id for vm in found}),
            users.find(db, id={vm.user_id for vm in found}),
        )
        for record in records
    }
    return [
        _view(
            vm,
            seat := seats[_seat_id(vm)],
            disks[vm.disk_id or f"{vm.seat_id}.disk"],
            homes[seat.host_id],
            tenancies.get(seat.lease_id),
            sources[vm.image_id],
            _ports(vm, ports[vm.id]),
            names,
        )
        for vm in found
    ]


def _seat_id(vm: VmRecord) -> str:
    """A VM that waits to be resumed is shown in the lease to come."""
    return vm.next_seat_id if vm.next_seat_id and _waits(vm) else vm.seat_id


def _ports(vm: VmRecord, attached: Sequence[Attached]) -> list[Port]:
    """A host learns the address of a guest's first interface only."""
    learnt = vm.seen.address if vm.seen.state == "running" else None
    return [
        Port(
            network=network.name if network else None,
            network_id=port.network_id,
            mac=port.mac,
            address=port.address or (learnt if position == 0 else None),
        )
        for position, (port, network) in enumerate(attached)
    ]


def _view(
    vm: VmRecord,
    seat: Claim,
    disk: Claim,
    home: HostRecord,
    lease: LeaseRecord | None,
    image: ImageRecord,
    ports: list[Port],
    names: dict[str, str],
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
        lease_id=seat.lease_id,
        image=image.name,
        login_user=image.login_user,
        address=next((port.address for port in ports if port.address), None),
        ports=ports,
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
        adopted=vm.adopted,
    )


def _condition(vm: VmRecord, seat: Claim, home: HostRecord) -> tuple[VmState, str | None]:
    if _waits(vm) and seat.started:
        return "pending", "It starts again once its host has said that it has stopped."
    if _waits(vm):
        return "pending", seat.waiting or seat.trouble or f"It starts at {iso(seat.start)}."
    if vm.claim_id is None:
        return "stopped", seat.trouble or "It holds no hardware; only its disk is kept."
    unheard = None if home.online else f"{home.name} is offline, so this is the last that was seen."
    if vm.running and vm.seen.boot < vm.boot:
        return "starting", unheard or vm.seen.error
    stopping = "It is shutting down." if vm.seen.up and not vm.running else None
    return vm.seen.state, unheard or vm.seen.error or stopping
