"""Planning and writing the VMs of a series, for a new series and for a member who joins one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from moorage.core.capacity.pools import DISK
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.quota import Allowance, Use
from moorage.core.requests.request import Request
from moorage.core.scheduler import series as scheduler
from moorage.core.scheduler.planner import Draft
from moorage.core.scheduler.series import VmPlan
from moorage.services.base.site import Site
from moorage.services.catalog import mounts, networks
from moorage.services.catalog.images import find_image
from moorage.services.leases import booking
from moorage.services.ledger import quotas, writer
from moorage.services.vms import vm_actions
from moorage.services.vms.setups import Setup
from moorage.store.disks import disks
from moorage.store.identity import UserRecord, members_of
from moorage.store.leases import LeaseRecord, ReservationRecord
from moorage.store.series import (
    SeriesRecord,
    SeriesSeatRecord,
    SeriesVmRecord,
    VmTemplate,
    series_seats,
    series_vms,
)
from moorage.store.transactions import Reader, Writer

NO_ROOM = "There is no room"


@dataclass(frozen=True, slots=True)
class NewVm:
    name: str
    user_id: str
    plan: VmPlan


def members(db: Reader, project_id: str) -> list[UserRecord]:
    """Return the users of a project who may own a VM. Those who are locked out are among them."""
    return [user for user, role in members_of(db, project_id) if role != "reader"]


def vm_name(record: SeriesRecord, user: UserRecord) -> str:
    return f"{record.name}-{user.name}"[:255].rstrip()


def require_addresses(db: Reader, record: SeriesRecord, template: VmTemplate, vm_count: int) -> None:
    networks.require_free_addresses(
        db, networks.chosen(db, record.project_id, template.network_ids), vm_count
    )


def plan_vm(
    site: Site,
    draft: Draft,
    request: Request,
    dates: Sequence[LeaseRecord],
    allowance: Allowance | None,
    *,
    grow: bool = True,
) -> VmPlan:
    """Plan one VM's seats in these leases. Each seat is a reservation of its own, so that it can leave alone."""
    now = draft.terms.now
    blanks = [booking.blank_seat(site, lease, site.new_id(), lease.window.from_(now)) for lease in dates]
    return scheduler.book_vm(draft, request, blanks, allowance, grow=grow)


def reservation_of(seat: Claim) -> ReservationRecord:
    assert seat.promise, "every new seat has one"
    return ReservationRecord(seat.reservation_id or "", seat.lease_id or "", replace(seat.promise, on=()))


def over_quota(
    allowance: Allowance | None, dates: Sequence[LeaseRecord], claims: Mapping[str, Claim]
) -> dict[str, str]:
    """Return, by the id of its lease, why each date is too much for the quota beside the earlier dates that are not."""
    if allowance is None:
        return {}
    ids = {lease.id for lease in dates}
    own = [claim for claim in claims.values() if claim.lease_id in ids]
    every = {claim.id: Use.of(claim) for claim in own}
    within = allowance.excess_of(every) is None
    # The disk of a VM lasts through all dates, so no date fits without it.
    taken = {
        claim.id: every[claim.id] for claim in own if claim.purpose is Purpose.DISK and not claim.anchor_id
    }
    found = {}
    for lease in dates:
        added = {} if within else taken | {c.id: every[c.id] for c in own if c.lease_id == lease.id}
        if excess := allowance.excess_of_window(lease.window) or (added and allowance.excess_of(added)):
            found[lease.id] = f"Over quota: {quotas.holder(allowance.project, excess.user)} {excess.message}"
        else:
            taken = added
    return found


def add_vms(site: Site, tx: Writer, record: SeriesRecord, new: Sequence[NewVm]) -> None:
    """Add VMs whose seats and rooms are written already."""
    template = record.template
    assert template, "only a series with an image has VMs"
    image = find_image(tx, record.project_id, template.image_id)
    setup = Setup(template.user_data, network_ids=template.network_ids, mounts=template.mounts)
    rooms = []
    for each in new:
        seats, room = each.plan.seats, each.plan.room
        assert room, "a new VM has a new disk"
        shape, size_gib = template.request.shape, room.amounts[DISK]
        (vm,) = vm_actions.add_pending(
            site, tx, each.user_id, [each.name], image, seats[:1], shape, setup, disk_gib=size_gib
        )
        if (
            record.per_member
        ):  # The booker chose its image and can log in, so it must not see its owner's folders.
            mounts.detach_personal(tx, vm)
        disks.update(tx, [vm.id], claim_id=room.id)
        series_vms.add(tx, SeriesVmRecord(vm.id, record.id))
        series_seats.add(tx, *(SeriesSeatRecord(seat.id, vm.id) for seat in seats))
        rooms.append(replace(room, anchor_id=vm.id))
    writer.commit(tx, rooms)
