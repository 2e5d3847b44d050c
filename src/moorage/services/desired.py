"""What a host should be running, whole, as its agent pulls it."""

from moorage.core.claims import Claim, ClaimState
from moorage.core.clock import FOREVER
from moorage.core.lifecycle import grace_s
from moorage.core.pools import DISK
from moorage.services import tuning
from moorage.services.enrolment import Agent
from moorage.services.site import Site
from moorage.store.claims import LIVE, claims
from moorage.store.hosts import hosts
from moorage.store.vms import ImageRecord, VmRecord, images, vms
from moorage.wire.agent import DesiredState, DesiredVm, ImageFile


def desired_state(site: Site, agent: Agent, epoch: str | None, revision: int) -> DesiredState | None:
    """None when the agent has the latest already."""
    host_id = agent.host_id
    with site.store.read() as db:
        host = hosts.get(db, host_id)
        if epoch == db.epoch and host.revision <= revision:
            return None
        live = {claim.id: claim for claim in claims.find(db, host_id=host_id, state=LIVE)}
        here = vms.find(db, host_id=host_id)
        coming = vms.find(
            db, host_id=None, seat_id=[c.id for c in live.values() if c.state is ClaimState.BOOKED]
        )
        files = {i.id: _file(i) for i in images.find(db, id={vm.image_id for vm in (*here, *coming)})}
        return DesiredState(
            epoch=db.epoch,
            revision=host.revision,
            vms=[_desired(vm, live, files[vm.image_id]) for vm in here if not vm.deleted],
            tombstones=[vm.id for vm in here if vm.deleted],
            images=[files[image_id] for image_id in dict.fromkeys(vm.image_id for vm in coming)],
            tuning=tuning.desired(db, host),
        )


def _desired(vm: VmRecord, live: dict[str, Claim], image: ImageFile) -> DesiredVm:
    claim = live.get(vm.claim_id or "")
    shutdown_at = not_after = None
    if claim is None:
        not_after = 0  # It holds nothing, so if it still runs, as after a fence, it must stop at once.
    elif claim.end != FOREVER:
        not_after = claim.end
        shutdown_at = claim.end - grace_s(claim.end - live[vm.seat_id].start)
    return DesiredVm(
        id=vm.id,
        name=vm.name,
        running=vm.running,
        boot=vm.boot,
        layout=vm.layout,
        image=image,
        disk_gib=live[vm.disk_id or ""].amounts[DISK],
        shutdown_at=shutdown_at,
        not_after=not_after,
    )


def _file(image: ImageRecord) -> ImageFile:
    return ImageFile(sha256=image.sha256, format=image.format, size_bytes=image.size_bytes)
