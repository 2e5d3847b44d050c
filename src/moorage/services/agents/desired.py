"""What a host should be running, whole, as its agent pulls it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from moorage.core.clock import FOREVER
from moorage.core.ledger.claims import Claim, ClaimState
from moorage.core.ledger.lifecycle import MOST_GRACE_S, grace_s
from moorage.services.agents import desired_tasks, interfaces
from moorage.services.agents.enrolment import Agent
from moorage.services.agents.recovery_notes import RecoveryNote
from moorage.services.base.site import Site
from moorage.services.catalog import mounts
from moorage.services.identity import ssh_keys
from moorage.services.profiles import reconciler
from moorage.store.claims import LIVE, claims
from moorage.store.disks import DiskRecord, disks, room_of
from moorage.store.hosts import hosts
from moorage.store.leases import LeaseRecord, leases
from moorage.store.moves import MoveRecord, Stage, touching
from moorage.store.saves import saves
from moorage.store.streams import unanswered
from moorage.store.transactions import Reader
from moorage.store.vms import ImageRecord, SeedRecord, VmRecord, images, seeds, vms
from moorage.wire.agent import CopyOrder, DesiredSave, DesiredState, DesiredVm, ImageFile, Interface
from moorage.wire.jobs import DesiredTask
from moorage.wire.mounts import GuestMount
from moorage.wire.streams import Call


@dataclass(frozen=True, slots=True)
class _Setup:
    interfaces: tuple[Interface, ...] = ()
    keys: tuple[str, ...] = ()
    user_data: bytes = b""
    task: DesiredTask | None = None


def desired_state(site: Site, agent: Agent, epoch: str | None, revision: int) -> DesiredState | None:
    """Return a host's whole desired state, or None when its agent has the latest already."""
    host_id = agent.host_id
    with site.store.read() as db:
        host = hosts.get(db, host_id)
        if host.doubt:
            return DesiredState(epoch=db.epoch, revision=host.revision, recall=True)
        if epoch == db.epoch and host.revision <= revision:
            return None
        live = {claim.id: claim for claim in claims.find(db, host_id=host_id, state=LIVE)}
        here = vms.find(db, host_id=host_id)
        coming = vms.find(
            db, host_id=None, seat_id=[c.id for c in live.values() if c.state is ClaimState.BOOKED]
        )
        sources = images.by_key(db, [vm.image_id for vm in (*here, *coming)])
        setups = _setups(db, [vm for vm in here if vm.layout and not vm.deleted])
        mounted = mounts.of_vms(db, [vm.id for vm in here])
        stored = disks.by_key(db, [vm.id for vm in here])
        erased = {vm.id for vm in here if vm.deleted and not stored[vm.id].waits_until}
        lease_ids = [vm.lease_id for vm in here if vm.lease_id]
        moving = touching(db, host_id)
        copies = [order for move in moving if (order := _copy_order(site, db, move, host_id))]
        left = [move.vm_id for move in moving if (move.stage, move.source_id) == (Stage.CLEARING, host_id)]
        awaited = [_file(sources[image_id]) for image_id in dict.fromkeys(vm.image_id for vm in coming)]
        tenancies = leases.by_key(db, lease_ids) if lease_ids else {}
        return DesiredState(
            epoch=db.epoch,
            revision=host.revision,
            vms=[
                _desired(
                    vm,
                    stored[vm.id],
                    live,
                    sources[vm.image_id],
                    setups.get(vm.id, _Setup()),
                    mounted[vm.id],
                    tenancies.get(vm.lease_id),
                )
                for vm in here
                if vm.id not in erased
            ],
            tombstones=[*(vm.id for vm in here if vm.id in erased), *left],
            copies=copies,
            images=[*awaited, *(order.vm.image for order in copies if not order.sends)],
            folders=list(mounts.roots(mounts.every(db))),
            saves=[
                DesiredSave(
                    id=save.id, vm=save.vm_id, boot=save.boot, limit_mib_s=site.policy.copy_limit_mib_s
                )
                for save in saves.find(db, state="saving", vm_id=[vm.id for vm in here])
            ],
            tuning=reconciler.desired(db, host),
            calls=[
                Call(
                    stream=each.id,
                    vm=each.purpose.vm_id,
                    port=each.purpose.port,
                    command=each.purpose.command,
                )
                for each in unanswered(db, host_id)
                if not each.purpose.copy
            ],
        )


def _copy_order(site: Site, db: Reader, move: MoveRecord, host_id: int) -> CopyOrder | None:
    """Return a host's part in a copy. The source has one only while the copy runs."""
    sends = host_id == move.source_id
    if move.recorded or (sends and move.stream_id is None):
        return None
    vm = vms.first(db, id=move.vm_id, claim_id=None)
    if vm is None:
        return None
    disk, room = disks.get(db, vm.id), room_of(db, vm.id)
    told = _desired(
        vm,
        replace(disk, moves=disk.moves + 1),
        {room.id: room},
        images.get(db, vm.image_id),
        _Setup(),
        mounts.of_vms(db, [vm.id])[vm.id],
        leases.first(db, id=vm.lease_id),
    )
    return CopyOrder(vm=told, sends=sends, stream=move.stream_id, limit_mib_s=site.policy.copy_limit_mib_s)


def _setups(db: Reader, guests: Sequence[VmRecord]) -> dict[str, _Setup]:
    if not guests:
        return {}
    ids = [vm.id for vm in guests]
    cards, owners_keys = interfaces.of_vms(db, guests), ssh_keys.opening(db, guests)
    tasks = desired_tasks.of_vms(db, guests)
    given = {vm_id: SeedRecord(vm_id) for vm_id in ids} | seeds.by_key(db, ids)
    return {
        vm_id: _Setup(
            cards[vm_id],
            tuple(dict.fromkeys((*owners_keys[vm_id], *seed.public_keys))),
            seed.user_data,
            tasks.get(vm_id),
        )
        for vm_id, seed in given.items()
    }


def _desired(
    vm: VmRecord,
    disk: DiskRecord,
    live: dict[str, Claim],
    image: ImageRecord,
    setup: _Setup,
    mounted: Sequence[GuestMount],
    lease: LeaseRecord | None,
) -> DesiredVm:
    """Describe a VM. One that is deleted and waits is, to its host, a VM that has only its disk."""
    claim = None if vm.deleted else live.get(vm.claim_id or "")
    shutdown_at = not_after = None
    evict_at = live[vm.seat_id].evict_at if claim else None
    if claim is None:
        not_after = 0  # It holds nothing, so if it still runs, as after a fence, it must stop at once.
    elif evict_at and evict_at <= claim.end:
        shutdown_at, not_after = evict_at - MOST_GRACE_S, evict_at
    elif claim.end != FOREVER:
        not_after = claim.end
        shutdown_at = claim.end - grace_s(claim.end - live[vm.seat_id].start)
    return DesiredVm(
        id=vm.id,
        name=vm.name,
        running=vm.running,
        boot=vm.boot,
        layout=None if vm.deleted else vm.layout,
        image=_file(image),
        disk_gib=disk.size_gib,
        shutdown_at=shutdown_at,
        not_after=not_after,
        preempted=evict_at is not None,
        generation=vm.generation,
        interfaces=setup.interfaces,
        mounts=tuple(mounted),
        login_user=image.login_user,
        keys=setup.keys,
        user_data=setup.user_data,
        task=setup.task,
        options=vm.shape.options if vm.shape else None,
        memo=RecoveryNote.of(vm, lease, disk, live.get(disk.claim_id or "")).encode(),
    )


def _file(image: ImageRecord) -> ImageFile:
    return ImageFile.model_validate(image, from_attributes=True)
