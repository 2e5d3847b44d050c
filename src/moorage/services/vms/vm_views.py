"""Finding VMs, and showing them to a caller."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean

from moorage.core.capacity.caveats import guest_caveats
from moorage.core.capacity.pools import Resource, total
from moorage.core.clock import FOREVER
from moorage.core.errors import Conflict, NotFound
from moorage.core.guests.tasks import UNFINISHED
from moorage.core.ledger import vm_state
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.requests.cpu_policy import Pinning
from moorage.services.base import lookups
from moorage.services.base.access import Caller, shared_with
from moorage.services.base.lookups import Kind, Standing, find_visible_lease
from moorage.services.base.site import Site
from moorage.services.catalog import mounts, networks, privacy
from moorage.services.catalog.networks import Attached
from moorage.services.ledger import retention
from moorage.services.vms import missing_network, move_views
from moorage.store import gpu_use
from moorage.store.claims import claims
from moorage.store.disks import DiskRecord, disks
from moorage.store.hosts import HostRecord, hosts
from moorage.store.identity import projects, users
from moorage.store.jobs import tasks
from moorage.store.leases import LeaseRecord, leases
from moorage.store.transactions import Reader
from moorage.store.vms import ImageRecord, VmRecord, images, once_named, vms
from moorage.wire.gpu_use import GpuLoad, GpuUse
from moorage.wire.mounts import VmMount
from moorage.wire.moves import DiskMove
from moorage.wire.vms import Port, Vm


def is_live(vm: VmRecord) -> bool:
    return vm.phase.is_live


def _standing(vm: VmRecord) -> Standing:
    return Standing.OVER if vm.deleted else Standing.LIVE if is_live(vm) else Standing.KEPT


VMS: Kind[VmRecord] = Kind(
    "vm", vms, _standing, lambda vm: "deleted" if vm.deleted else vm.phase.name.lower(), once_named
)


def find_vm(db: Reader, caller: Caller, name_or_id: str, kind: Kind[VmRecord] = VMS) -> VmRecord:
    """Find a VM to change. A deleted one is never returned, but its name does not pass to another user's VM."""
    found = lookups.named(db, caller, kind, name_or_id)
    if not found:
        raise lookups.only_shared("VM", find_visible(db, caller, name_or_id).name)
    vm = lookups.choose(db, caller, kind, name_or_id, found)
    if vm.deleted:
        way_back = retention.way_back(vm, disks.get(db, vm.id).waits_until)
        raise NotFound("vm.not_found", f"There is no VM '{name_or_id}'.", f"It was deleted{way_back}.")
    caller.require_owner("VM", vm.name, vm.user_id)
    return vm


def require_lasting_disk(db: Reader, vm: VmRecord) -> None:
    """Refuse to promise a future to the disk of a job's VM."""
    task = tasks.first(db, lease_id=vm.lease_id, state=UNFINISHED) if vm.lease_id else None
    if task and task.rank_of(vm.id) is not None:
        raise Conflict(
            "vm.of_a_job",
            f"VM {vm.name} runs a task of a job, and its disk is erased when that ends.",
            "Copy what you need to a mount. For a disk that lasts, use `moorage book`.",
        )


def find_visible(db: Reader, caller: Caller, name_or_id: str) -> VmRecord:
    """Find a VM to look at, but not to change: it may be in a lease that is shared with the caller."""
    shared = shared_with(db, caller)
    vm = lookups.find_or_shared(db, caller, VMS, name_or_id, {"lease_id": shared}, deleted=False)
    return as_seen_by(db, caller, [vm])[0]


def as_seen_by(db: Reader, caller: Caller, found: Sequence[VmRecord]) -> list[VmRecord]:
    """Return VMs as the caller may see them, for looking only.

    To an outsider a VM has no lease to come, unless that too is shared with them.
    """
    theirs = [vm.next_seat_id for vm in found if vm.next_seat_id and vm.project_id != caller.project_id]
    if caller.is_admin or not theirs:
        return list(found)
    shared = shared_with(db, caller)
    hidden = {seat.id for seat in claims.find(db, id=theirs) if seat.lease_id not in shared}
    return [replace(vm, next_seat_id=None) if vm.next_seat_id in hidden else vm for vm in found]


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
            ways = [{**caller.scope}, {"lease_id": shared_with(db, caller)}]
        return views(db, as_seen_by(db, caller, vms.page(db, limit, after, *ways, deleted=False)))


def views(db: Reader, found: Sequence[VmRecord]) -> list[Vm]:
    if hidden := privacy.hidden_from_members(db):
        found = [replace(vm, layout=hidden.layout(vm.layout)) for vm in found]
    seats = claims.by_key(db, [_seat_id(vm) for vm in found])
    stored = disks.by_key(db, [vm.id for vm in found])
    rooms = claims.by_key(db, [disk.claim_id for disk in stored.values()])
    home_ids = {vm.id: seats[_seat_id(vm)].host_id if vm.phase.waits else vm.host_id for vm in found}
    homes, moving = hosts.by_key(db, home_ids.values()), move_views.moves_of(db, found)
    tenancies = leases.by_key(db, [seat.lease_id for seat in seats.values() if seat.lease_id])
    sources = images.by_key(db, [vm.image_id for vm in found])
    ports = networks.plugged_ports_of(db, found)
    mounted = mounts.of_vms(db, [vm.id for vm in found])
    cut_off = missing_network.warnings(db, ((vm, homes[home_ids[vm.id]]) for vm in found))
    measured = gpu_use.fresh(
        db, db.now, {vm.claim_id for vm in found if vm.claim_id and vm.seen.state == "running"}
    )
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
            stored[vm.id],
            rooms[stored[vm.id].claim_id],
            homes[home_ids[vm.id]],
            tenancies.get(seat.lease_id),
            sources[vm.image_id],
            [] if vm.id in cut_off else _ports(vm, ports[vm.id]),
            [VmMount(**dict(mount)) for mount in mounted[vm.id]],
            names,
            cut_off.get(vm.id),
            moving.get(vm.id),
            _gpu_use(measured.get(vm.claim_id or "")),
        )
        for vm in found
    ]


def _seat_id(vm: VmRecord) -> str:
    """A VM that waits to be resumed is shown in the lease to come."""
    return vm.next_seat_id if vm.next_seat_id and vm.phase.waits else vm.seat_id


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


def _gpu_use(row: gpu_use.GpuUseRecord | None) -> GpuUse | None:
    if row is None:
        return None
    mean = round(fmean(gpu.busy_percent for gpu in row.latest), 1)
    return GpuUse(time=row.end, busy_percent=mean, gpus=[GpuLoad(**asdict(gpu)) for gpu in row.latest])


def _view(
    vm: VmRecord,
    seat: Claim,
    disk: DiskRecord,
    room: Claim,
    home: HostRecord,
    lease: LeaseRecord | None,
    image: ImageRecord,
    ports: list[Port],
    mounted: list[VmMount],
    names: dict[str, str],
    warning: str | None,
    move: DiskMove | None,
    use: GpuUse | None,
) -> Vm:
    state, detail = vm_state.describe(vm, seat, home.name, online=home.online)
    if disk.waits_until:
        state, detail = "stopped", f"It is deleted{retention.way_back(vm, disk.waits_until)}."
    stuck = home.agent.stuck if vm.claim_id and home.online else None
    if move and (detail == seat.waiting or vm.phase is vm_state.VmPhase.KEPT) and not vm.deleted:
        detail = None
    remarks = (detail, move.detail if move else None, stuck and f"{home.name} is stuck. {stuck}", warning)
    layout = None if vm.phase.waits else vm.layout  # It is shown in the lease to come, which has no pins yet.
    return Vm(
        id=vm.id,
        name=vm.name,
        project=names[vm.project_id],
        user=names[vm.user_id],
        state=state,
        detail=" ".join(filter(None, remarks)) or None,
        host=home.name,
        simulated=home.agent.simulated,
        lease=lease.name if lease else None,
        lease_id=seat.lease_id,
        image=image.name,
        login_user=image.login_user,
        address=next((port.address for port in ports if port.address), None),
        ports=ports,
        mounts=mounted,
        memory_mib=layout.memory_mib
        if layout
        else total(seat.amounts, Resource.MEMORY)
        if state == "pending"
        else 0,
        page_size_kib=layout.page_size_kib if layout else None,
        disk_gib=disk.size_gib,
        disk_kept_until=disk.waits_until or (None if room.end == FOREVER else room.end),
        topology=layout.topology if layout else None,
        pinning=vm.cpus.pinning if vm.cpus else Pinning.DEDICATED,
        asked_topology=vm.cpus.topology if vm.cpus else None,
        vcpus=list(layout.vcpus) if layout else [],
        cells=list(layout.cells) if layout else [],
        emulator_cpus=list(layout.emulator_cpus) if layout else [],
        devices=list(layout.devices) if layout else [],
        created_at=vm.created_at,
        preemptible=seat.preemptible,
        adopted=vm.adopted,
        gpu_use=use,
        move=move,
        nvlink=layout.nvlink if layout else None,
        notes=list(guest_caveats(home.machine, layout.cpus, nvlink=layout.nvlink)) if layout else [],
    )
