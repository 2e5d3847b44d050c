"""Looking at leases."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from moorage.core.capacity.cards import DeviceType
from moorage.core.capacity.caveats import booked_nvlink, booking_caveats
from moorage.core.capacity.grouping import Grouping, cards_in
from moorage.core.capacity.partition import page_size_text
from moorage.core.capacity.pools import DEDICATED, DISK, Resource, nodes_of, total
from moorage.core.ledger.claims import Claim, ClaimState, Purpose
from moorage.core.ledger.host import Host
from moorage.services.base.access import Caller, shared_with
from moorage.services.base.lookups import find_visible_lease
from moorage.services.base.site import Site
from moorage.services.catalog import privacy
from moorage.services.leases import waiting
from moorage.services.ledger import evicting, private_networks
from moorage.services.vms import missing_network
from moorage.store.claims import claims
from moorage.store.hosts import HostRecord, hosts
from moorage.store.identity import projects, users
from moorage.store.keys import shares
from moorage.store.leases import LIVE, LeaseRecord, LeaseState, leases
from moorage.store.series import names_by_lease, series_seats
from moorage.store.transactions import Reader
from moorage.store.vms import VmRecord, vms
from moorage.wire.leases import Lease, Placement


def show_lease(site: Site, caller: Caller, name: str) -> Lease:
    with site.store.read() as db:
        return views(db, [find_visible_lease(db, caller, name)])[0]


def list_leases(site: Site, caller: Caller, ended: bool, limit: int, after: str | None) -> list[Lease]:
    only = {} if ended else {"state": LIVE}
    with site.store.read() as db:
        # With an empty list of ids to choose from, SQLite would read every live lease.
        shared = [{"id": ids}] if (ids := shared_with(db, caller)) else []
        return views(db, leases.page(db, limit, after, caller.scope, *shared, **only))


def view(db: Reader, lease_id: str) -> Lease:
    return views(db, [leases.get(db, lease_id)])[0]


def views(db: Reader, found: Sequence[LeaseRecord]) -> list[Lease]:
    ids = [lease.id for lease in found]
    seats: dict[str | None, list[Claim]] = defaultdict(list)
    disks: dict[str | None, int] = defaultdict(int)
    for claim in claims.find(db, lease_id=ids):
        if claim.purpose is Purpose.LEASE:
            seats[claim.lease_id].append(claim)
        elif claim.purpose is Purpose.DISK and claim.state is not ClaimState.RELEASED:
            disks[claim.anchor_id] += claim.amounts[DISK]
    vm_names: dict[str | None, list[str]] = defaultdict(list)
    seated: dict[str, list[VmRecord]] = defaultdict(list)
    for vm in vms.find(db, lease_id=ids, deleted=False):
        vm_names[vm.lease_id].append(vm.name)
        seated[vm.seat_id].append(vm)
    lease_of = {seat.id: seat.lease_id for many in seats.values() for seat in many}
    for vm in vms.find(db, next_seat_id=set(lease_of)):
        vm_names[lease_of[vm.next_seat_id or ""]].append(vm.name)
        seated[vm.next_seat_id or ""].append(vm)
    in_series = names_by_lease(db, ids)
    later = series_seats.find(db, seat_id=[s.id for key in in_series for s in seats[key] if not seated[s.id]])
    regulars = {vm.id: vm for vm in vms.find(db, id={row.vm_id for row in later}, deleted=False)}
    for name, seat_id in sorted((regulars[r.vm_id].name, r.seat_id) for r in later if r.vm_id in regulars):
        vm_names[lease_of[seat_id]].append(name)
    sharers: dict[str, list[str]] = defaultdict(list)
    for share in shares.find(db, lease_id=ids):
        sharers[share.lease_id].append(users.get(db, share.user_id).name)
    homes = hosts.by_key(db, [seat.host_id for many in seats.values() for seat in many])
    live = [seat for many in seats.values() for seat in many if seat.state is not ClaimState.RELEASED]
    cut_off = missing_network.warnings(
        db, ((vm, homes[seat.host_id]) for seat in live for vm in seated[seat.id])
    )
    notes = {seat.id: [cut_off[vm.id] for vm in seated[seat.id] if vm.id in cut_off] for seat in live}
    owners = projects.by_key(db, [lease.project_id for lease in found])
    people = users.by_key(db, [lease.user_id for lease in found])
    private = private_networks.views(db, found)
    hidden = privacy.hidden_from_members(db)
    reasons = waiting.reasons(db, found, seats)
    return [
        Lease(
            id=lease.id,
            name=lease.name,
            project=owners[lease.project_id].name,
            user=people[lease.user_id].name,
            state=lease.state.value,
            start=lease.start,
            end=lease.end,
            degraded=any(seat.trouble for seat in seats[lease.id]),
            placements=[
                _placement(db, seat, homes[seat.host_id], disks[seat.id], hidden, notes.get(seat.id, []))
                for seat in seats[lease.id]
                if _counts(lease, seat)
            ],
            vms=vm_names[lease.id],
            shared_with=sharers[lease.id],
            created_at=lease.created_at,
            preemptible=lease.preemptible,
            preemptions=lease.preemptions,
            private_network=private.get(lease.id),
            cancelled=lease.cancelled,
            series=in_series.get(lease.id),
            asap=lease.asap,
            waiting=reasons.get(lease.id),
            not_before=lease.not_before,
        )
        for lease in found
    ]


def _counts(lease: LeaseRecord, seat: Claim) -> bool:
    """A seat that was swapped for another is history until the whole lease is."""
    if evicting.was_replaced(lease, seat):
        return False
    over = lease.state in (LeaseState.ENDING, LeaseState.ENDED)
    return over or seat.state is not ClaimState.RELEASED or seat.trouble is not None


def _placement(
    db: Reader, seat: Claim, home: HostRecord, disk_gib: int, hidden: privacy.Hidden, notes: list[str]
) -> Placement:
    host, held = db.fleet.get(home.id), [pool for pool, amount in seat.amounts.items() if amount]
    stuck = home.agent.stuck if seat.state is ClaimState.RELEASING else None
    grouping = host.inventory.grouping if host else Grouping()
    switch, shape = grouping.switch_over(cards_in(seat.amounts)), seat.promise and seat.promise.shape
    return Placement(
        host=home.name,
        nodes=list(nodes_of(seat.amounts)),
        simulated=home.agent.simulated,
        whole_host=seat.exclusive,
        gpus=total(seat.amounts, Resource.GPUS),
        gpu_model=hidden.model(",".join(host.inventory.models_in(seat.amounts)) or None) if host else None,
        cores=total(seat.amounts, *DEDICATED),
        memory_mib=total(seat.amounts, Resource.MEMORY),
        disk_gib=disk_gib,
        start=seat.start,
        end=seat.end,
        state=seat.state.value,
        devices=_devices(seat, host) if host else {},
        hugepages=max((page_size_text(int(p.variant)) for p in held if p.is_huge), default=None),
        isolated=any(pool.resource is Resource.ISOLATED_CORES for pool in held),
        trouble=seat.trouble,
        evict_at=seat.evict_at,
        waiting=f"{home.name} is stuck. {stuck}" if stuck else seat.waiting,
        gpu_memory_mib=host.inventory.gpu_memory_in(seat.amounts) if host else None,
        nvlink=booked_nvlink(host.inventory, seat.amounts) if host else None,
        switch=switch.group.switch if switch else None,
        linked=grouping.link_of(seat.amounts) is not None,
        grouping=None if seat.exclusive else grouping.describe(seat.amounts),
        group_promised=bool(shape and (shape.same_switch or shape.linked)),
        notes=[*(booking_caveats(host.inventory, seat.amounts) if host else ()), *notes],
    )


def _devices(seat: Claim, host: Host) -> dict[str, int]:
    """Count the seat's devices that are not GPUs, by their models."""
    found: Counter[str] = Counter()
    for pool, amount in seat.amounts.items():
        if pool.resource is Resource.DEVICES and amount:
            kind = host.inventory.kinds.get(pool.variant)
            suffix = " VF" if kind and kind.device_type is DeviceType.VF else ""
            found[kind.model + suffix if kind else "missing device"] += amount
    return dict(found)
