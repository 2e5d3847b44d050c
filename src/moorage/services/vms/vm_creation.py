"""Making a VM inside a lease, or an open-ended one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from moorage.core.capacity.pools import DEDICATED, DISK, Amounts, Resource, total
from moorage.core.errors import Conflict, Invalid
from moorage.core.ledger.claims import Claim, ClaimState, Purpose
from moorage.core.ledger.host import Host, Mode
from moorage.core.requests.aggregates import TENANTS
from moorage.core.requests.guest_limits import excess_in
from moorage.core.requests.request import Request, Shape
from moorage.core.scheduler import seat_fit
from moorage.core.scheduler.refusal import explain
from moorage.core.scheduler.search import Search
from moorage.core.sizes import rough_size_text
from moorage.services.base.access import Caller
from moorage.services.base.lookups import find_lease
from moorage.services.base.site import Site
from moorage.services.catalog import networks
from moorage.services.catalog.images import find_image
from moorage.services.ledger import launch
from moorage.services.ledger.planning import plan_and_write
from moorage.services.requests import refusals, request_bodies
from moorage.services.vms import open_ended, setups, vm_actions, vm_views
from moorage.services.vms.setups import Setup
from moorage.store.claims import claims
from moorage.store.identity import projects
from moorage.store.leases import LeaseRecord
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import ImageRecord, VmRecord, vms
from moorage.wire.vms import NewVm, Vm


@dataclass(frozen=True, slots=True)
class _Plan:
    image: ImageRecord
    request: Request
    setup: Setup
    batch: open_ended.Batch | None
    """None for a VM in a lease, which needs no search of the fleet."""
    warnings: list[str]


def create_vm(site: Site, caller: Caller, order: NewVm) -> Vm:
    caller.require_member("create a VM")
    if order.hosts or (order.count or 1) > 1:
        raise Invalid(
            "request.one_vm",
            "This makes one VM, so --hosts and --count do not apply.",
            "Use `moorage book --image` for several, or for whole hosts.",
        )

    def read(db: Reader) -> tuple[ImageRecord, Request, Setup]:
        project_id = find_lease(db, caller, order.lease).project_id if order.lease else caller.project_id
        image = find_image(db, project_id, order.image)
        return (
            image,
            request_bodies.request_of(db, caller, order, image),
            setups.from_spec(db, order, project_id),
        )

    def plan(db: Reader) -> _Plan:
        image, request, setup = read(db)
        batch = open_ended.Batch(site, db, caller, request, setup).add(db) if order.lease is None else None
        return _Plan(image, request, setup, batch, request_bodies.warnings_of(db, order, order))

    def holds(tx: Writer, planned: _Plan) -> bool:
        same = read(tx) == (planned.image, planned.request, planned.setup)
        return same and (planned.batch is None or planned.batch.holds_in(tx))

    def write(tx: Writer, planned: _Plan) -> Vm:
        if planned.batch:
            (vm,) = planned.batch.create(tx, order.name, planned.image)
        else:
            lease = find_lease(tx, caller, order.lease or "")
            seats = claims.find(tx, lease_id=lease.id, purpose=Purpose.LEASE)
            request = (
                planned.request if request_bodies.has_shape(order) else replace(planned.request, shape=None)
            )
            (vm,) = in_lease(
                site, tx, caller, [order.name], planned.image, request, lease, seats, planned.setup
            )
        (view,) = vm_views.views(tx, [vms.get(tx, vm.id)])
        return view.model_copy(update={"warnings": planned.warnings})

    return plan_and_write(site, caller.name, plan, holds, write)


def in_lease(
    site: Site,
    tx: Writer,
    caller: Caller,
    names: Sequence[str],
    image: ImageRecord,
    request: Request,
    lease: LeaseRecord,
    seats: list[Claim],
    setup: Setup,
    *,
    unique: bool = True,
) -> list[VmRecord]:
    """Create VMs, each in the first of the seats that has room. A request without a shape takes a whole seat."""
    found = berths_in_lease(site, tx, request, lease, seats, setup)
    placed = [(name, *next(found)) for name in names]
    starts: list[tuple[VmRecord, launch.Berth]] = []
    for (shape, disk_gib), alike in groupby(
        placed, lambda p: (_shape_in(p[1], request), p[2].disk.amounts[DISK])
    ):
        some, homes, berths = zip(*alike, strict=True)
        added = vm_actions.add_pending(
            site, tx, caller.user_id, some, image, homes, shape, setup, unique=unique, disk_gib=disk_gib
        )
        starts += zip(added, berths, strict=True)
    return launch.start(tx, starts)


def berths_in_lease(
    site: Site, db: Reader, request: Request, lease: LeaseRecord, seats: list[Claim], setup: Setup
) -> Iterator[tuple[Claim, launch.Berth]]:
    """Yield the seat and the claims that one VM after another would get. Raise the refusal when no more fits."""
    held = [seat for seat in seats if seat.state is ClaimState.HELD and seat.end > db.now]
    if not held:
        raise Conflict(
            "lease.not_active",
            f"Lease {lease.name} holds no hardware now: it is {lease.state}.",
            "Wait for its start. A lease that is booked with an image starts its VMs by itself.",
        )
    request = request_bodies.for_project(request, projects.get(db, lease.project_id))
    request = setups.with_links(db, replace(request, vlan_pool=networks.pool_of(db, lease.id)), setup)
    own = {host_id: opened(db.fleet[host_id]) for host_id in {seat.host_id for seat in held}}
    search = Search(own, request, site.terms(db))
    suitable = {host.id for host in search.hosts}
    usable = [seat for seat in held if seat.host_id in suitable]
    if not usable:
        raise refusals.refused(request, explain(own, request, lease.window.from_(db.now), search.terms), [])
    leftovers = []
    has_links = has_partitions = False
    for seat in usable:
        filling = launch.Filling(site, search.terms, db.fleet[seat.host_id], seat)
        while amounts := seat_fit.amounts_in(host := filling.host, seat, request.shape, request.where):
            _require_within_limits(host, amounts, _shape_in(seat, request))
            yield seat, filling.take(amounts, request)
        leftovers.append(seat_fit.left_in(host, seat))
        has_links |= any(each.group.indivisible for each in host.inventory.grouping.groups)
        has_partitions |= bool(host.inventory.grouping.partitions)
    left = max(leftovers, key=lambda amounts: total(amounts, *DEDICATED))
    raise Conflict(
        "lease.full",
        f"Lease {lease.name} has no room for this VM. "
        f"The most that is left on one host is {total(left, Resource.GPUS)} GPUs, "
        f"{total(left, *DEDICATED)} cores and {rough_size_text(total(left, Resource.MEMORY))} of memory.",
        "Ask for fewer GPUs or cores or less memory, or delete a VM of the lease."
        + (" Directly linked GPUs go to one VM together." if has_links else "")
        + (" Several GPUs must be one NVLink partition: see `moorage host show`." if has_partitions else ""),
    )


def _shape_in(seat: Claim, request: Request) -> Shape | None:
    return request.shape or (seat.promise.shape if seat.promise else None)


def opened(host: Host) -> Host:
    """The hardware is the lease's already, whatever has become of its host's mode, cordon and admission.

    A guest's size is left to be judged once it is known which part of the lease it takes.
    """
    unlimited = replace(host.capabilities, most_vcpus=None, address_bits=None)
    group = host.membership
    required = {f"trait:{trait}" for trait in group.required_traits}
    metadata = tuple(
        (k, value) for k, value in group.metadata if not (k in required or k.startswith(TENANTS))
    )
    return replace(
        host,
        cordoned=False,
        capabilities=unlimited,
        mode=Mode.MIXED,
        membership=replace(group, metadata=metadata),
    )


def _require_within_limits(host: Host, amounts: Amounts, shape: Shape | None) -> None:
    if excess := excess_in(host.capabilities, host.inventory, amounts, shape.cpus if shape else None):
        raise Conflict(
            "host.guest_limit",
            f"{host.name} cannot run so large a guest. {excess}",
            "Ask for fewer cores or GPUs or less memory. A lease can hold several VMs.",
        )
