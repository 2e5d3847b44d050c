"""Why a request does not fit: how many hosts each condition removed, and the nearest miss.

Only counts and host names appear here, never who holds the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from moorage.core import conditions, single_use
from moorage.core.calendar import Room, Terms
from moorage.core.clock import Window
from moorage.core.demand import Demand, demand_of, disk_gib_of, nodes_for_memory
from moorage.core.host import Fleet, Host
from moorage.core.inventory import Inventory
from moorage.core.pools import DEDICATED, Amounts, Pool, memory_pool, total
from moorage.core.request import Align, Request
from moorage.core.search import Search
from moorage.core.sizes import size_text
from moorage.core.words import counted


@dataclass(frozen=True, slots=True)
class Reason:
    code: str
    hosts: int
    message: str


@dataclass(frozen=True, slots=True)
class Explanation:
    never: bool
    """No window would do, even if the fleet were empty and every host were up."""
    fitting: int
    """Copies that do fit: ever, if `never`, and otherwise in the window."""
    reasons: tuple[Reason, ...]


@dataclass(frozen=True, slots=True)
class Miss:
    what: str
    detail: str
    share: float
    """How much of the wanted amount is there. The largest is the nearest miss."""


def explain(
    fleet: Fleet, request: Request, window: Window, terms: Terms, *, quoted: bool = True
) -> Explanation:
    search = Search(fleet, request, terms)
    hosts, reasons = _sift(list(fleet.values()), conditions.lasting(request, quoted=quoted))

    ever = {
        host.id: _count(search.copies_in(host, _empty(host), host.inventory.disk_gib), request)
        for host in hosts
    }
    small = [(host, _empty(host), host.inventory.disk_gib) for host in hosts if not ever[host.id]]
    reasons += _misses("size", "never enough {}", "offered", search, small)
    if sum(ever.values()) < request.count:
        return Explanation(True, sum(ever.values()), tuple(reasons))

    hosts, away = _sift([host for host in hosts if ever[host.id]], conditions.AVAILABLE)
    now = {host.id: _count(search.copies(host, window), request) for host in hosts}
    clear = conditions.Condition(
        "host.outage", "in an outage", lambda h: not any(map(window.overlaps, h.outages))
    )
    full, out = _sift([host for host in hosts if not now[host.id]], [clear])
    calendars = ((host, host.calendar(terms)) for host in full)
    busy = [(h, c.room(window), c.disk_gib(window.start, terms.disk_end(window.end))) for h, c in calendars]
    reasons += away + out + _misses("busy", "not enough free {}", "free", search, busy)
    return Explanation(False, sum(now.values()), tuple(reasons))


def nearest_miss(host: Host, request: Request, terms: Terms) -> Miss:
    """Why a request does not fit one host even when that is empty."""
    return _miss(
        Search({host.id: host}, request, terms), host, _empty(host), host.inventory.disk_gib, "offered"
    )


def _count(copies: Iterator[object], request: Request) -> int:
    return sum(1 for _ in islice(copies, request.count))


def _empty(host: Host) -> Room:
    return (*host.inventory.capacity.values(), 1)


def _sift(hosts: list[Host], sieve: Sequence[conditions.Condition]) -> tuple[list[Host], list[Reason]]:
    reasons = []
    for condition in sieve:
        left = list(filter(condition.holds, hosts))
        if removed := len(hosts) - len(left):
            reasons.append(
                Reason(condition.code, removed, f"{counted(removed, 'host')}: {condition.failure}.")
            )
        hosts = left
    return hosts, reasons


def _misses(
    kind: str, failure: str, state: str, search: Search, hosts: Sequence[tuple[Host, Room, int]]
) -> list[Reason]:
    judged: dict[tuple[object, ...], Miss] = {}
    by_what: dict[str, list[tuple[Miss, Host]]] = defaultdict(list)
    for host, room, disk_gib in hosts:
        key = (host.inventory, conditions.gpu_models(host, search.request.where), room, disk_gib)
        miss = judged[key] = judged.get(key) or _miss(search, host, room, disk_gib, state)
        by_what[miss.what].append((miss, host))
    reasons = []
    for what, misses in by_what.items():
        nearest, host = max(misses, key=lambda each: each[0].share)
        lead = "partly or wholly booked" if what == "whole host" else failure.format(what)
        message = f"{counted(len(misses), 'host')}: {lead}. Nearest is {host.name}: {nearest.detail}."
        reasons.append(Reason(f"{kind}.{what.lower().replace(' ', '_')}", len(misses), message))
    lacking = (host for what, misses in by_what.items() if _is_of_cards(what) for _, host in misses)
    for clause, count in Counter(single_use.obstacle(host, search.request) for host in lacking).items():
        if clause:
            reasons.append(Reason("device.one_time_use", count, f"{counted(count, 'host')}: {clause}."))
    return reasons


def _is_of_cards(what: str) -> bool:
    return what in ("GPUs", "whole host") or what.endswith(" devices")


def _miss(search: Search, host: Host, room: Room, disk_gib: int, state: str) -> Miss:
    request, inventory = search.request, host.inventory
    free = dict(zip(inventory.capacity, room, strict=False))
    if request.shape:
        demand = search.demand(host) or demand_of(
            request.shape, inventory, conditions.gpu_models(host, request.where)
        )
        if demand.obstacle:
            return Miss("suitable cores", demand.obstacle, 0)
        if miss := next(_shortfalls(inventory, free, demand, state), None):
            return miss
    elif not room[-1]:
        cores = total(free, *DEDICATED)
        return Miss(
            "whole host",
            f"{cores} of {inventory.core_count} cores free",
            cores / max(1, inventory.core_count),
        )
    if disk_gib < (wanted := disk_gib_of(request, inventory)):
        return Miss("disk", f"{wanted} GiB wanted, {disk_gib} GiB {state}", disk_gib / wanted)
    if not inventory.core_count:
        return Miss("cores", "it offers none to guests", 0)
    return Miss("aligned room", f"each part is {state}, but not together on the same NUMA nodes", 1)


def _shortfalls(inventory: Inventory, free: Amounts, demand: Demand, state: str) -> Iterator[Miss]:
    """Each resource that falls short even when it is looked at alone, then memory that is short of cores."""
    if (cells := len(demand.cells)) > (nodes := len(inventory.socket_of)):
        yield Miss("NUMA nodes", f"{cells} wanted, {nodes} there", nodes / cells)
    axes = [(want.label, want.count, want.pools) for want in demand.wants]
    cores = demand.core_resources[0].replace("_", " ").replace("vcpus", "vCPUs")
    axes.append((cores, demand.cores, tuple(demand.core_pools(free))))
    memory = "huge pages" if demand.page_size_kib else "memory"
    axes.append(
        (memory, demand.memory_mib, tuple(memory_pool(n, demand.page_size_kib) for n in inventory.socket_of))
    )
    for what, wanted, pools in axes:
        text = _memory_text if what == memory else str
        there = sum(free.get(pool, 0) for pool in pools)
        together, where = _together(inventory, {pool: free.get(pool, 0) for pool in pools}, demand)
        if together < wanted:
            apart = f", at most {text(together)} together {where}" if together < there else ""
            asked = size_text(wanted) if what == memory else wanted
            yield Miss(
                what, f"{asked} wanted, {text(there) if there else 0} {state}{apart}", together / wanted
            )
    if (spread := nodes_for_memory(demand.memory_mib, demand.page_size_kib, free)) > demand.cores:
        yield Miss(
            "aligned room",
            f"the memory would lie on {spread} NUMA nodes, and each needs a core, so ask for {spread} cores",
            1,
        )


def _memory_text(mib: int) -> str:
    """Rounded down, so that what is said to be free can be asked for."""
    return size_text(mib) if mib < 1024 or mib % 1024 == 0 else f"{mib * 10 // 1024 / 10:.10g}G"


def _together(inventory: Inventory, free: dict[Pool, int], demand: Demand) -> tuple[int, str]:
    """The most that the demand's alignment lets it gather."""
    most = 1 if demand.align is Align.NODE else len(demand.cells) or demand.most_nodes
    groups: dict[object, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for pool, amount in free.items():
        if pool.node is not None:
            groups[inventory.socket_of.get(pool.node) if demand.align is Align.SOCKET else None][
                pool.node
            ] += amount
    best = max((sum(sorted(nodes.values(), reverse=True)[:most]) for nodes in groups.values()), default=0)
    where = "on one NUMA node" if most == 1 else f"on {most} NUMA nodes" if most else "on one socket"
    return best + sum(amount for pool, amount in free.items() if pool.node is None), where
