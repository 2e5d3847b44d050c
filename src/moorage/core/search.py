"""Finding room in the calendar as it stands: where, how soon and for how long."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, repeat

from moorage.core import conditions, ranking
from moorage.core.calendar import Room, Terms
from moorage.core.clock import FOREVER, Instant, Window
from moorage.core.demand import Demand, demand_of, disk_gib_of
from moorage.core.fit import fewest_nodes, fits
from moorage.core.host import Fleet, Host
from moorage.core.inventory import Inventory
from moorage.core.pools import Amounts, less
from moorage.core.request import Align, Request

FITS_COMPARED = 16
"""Ways to fit one host that are weighed against each other. Only many-node guests have more."""


@dataclass(frozen=True, slots=True)
class Seat:
    """One copy's place on a host. Alike hosts with alike room share one."""

    cost: ranking.Cost
    amounts: Amounts
    room_left: Room


@dataclass(frozen=True, slots=True)
class Spot:
    host: Host
    seat: Seat
    disk_gib: int


class Search:
    """One request, asked of one fleet. Each distinct pair of inventory and room is judged once."""

    def __init__(self, fleet: Fleet, request: Request, terms: Terms) -> None:
        self.request = request
        self.terms = terms
        self._scarce = ranking.scarcity(fleet.values())
        self._demands: dict[tuple[Inventory, tuple[str, ...]], Demand | None] = {}
        self._seats: dict[tuple[Inventory, tuple[str, ...], Room], Seat | None] = {}
        hosts = list(fleet.values())
        for condition in (*conditions.lasting(request), *conditions.AVAILABLE):
            hosts = list(filter(condition.holds, hosts))
        self.hosts: Sequence[Host] = hosts

    def spots(
        self, window: Window, hosts: Iterable[Host] | None = None, count: int | None = None
    ) -> list[Spot]:
        """The best places for the copies. Fewer than were asked for, if no more fit."""
        heap = []
        for host in self.hosts if hosts is None else hosts:
            copies = self.copies(host, window)
            if seat := next(copies, None):
                heap.append((seat.cost, host.id, seat, host, copies))
        heapq.heapify(heap)
        spots: list[Spot] = []
        while heap and len(spots) < (count or self.request.count):
            _, _, seat, host, copies = heapq.heappop(heap)
            spots.append(Spot(host, seat, disk_gib_of(self.request, host.inventory)))
            if seat := next(copies, None):
                heapq.heappush(heap, (seat.cost, host.id, seat, host, copies))
        return spots

    def fits(self, window: Window) -> bool:
        seats = (seat for host in self.hosts for seat in self.copies(host, window))
        return next(islice(seats, self.request.count - 1, None), None) is not None

    def earliest(self, start: Instant, length: int) -> Window | None:
        """Sweep the instants at which any host's answer can change, keeping a running count of copies."""
        copies = dict.fromkeys((host.id for host in self.hosts), 0)
        fitting = 0
        turns = heapq.merge(*(self._turns(host, start, length) for host in self.hosts))
        for instant, group in groupby(turns, key=lambda turn: turn[0]):
            window = Window(instant, instant + length)
            if window.end > FOREVER:
                break
            for _, host_id, host in group:
                count = sum(1 for _ in islice(self.copies(host, window), self.request.count))
                fitting += count - copies[host_id]
                copies[host_id] = count
            if fitting >= self.request.count:
                return window
        return None

    def longest(self, window: Window) -> Window | None:
        """The longest window from the same start, and inside this one, that fits."""
        ends = sorted(end for end in last_moments(self.hosts, self.terms) if window.start < end < window.end)
        fitting = bisect_left(ends, True, key=lambda end: not self.fits(Window(window.start, end)))
        return Window(window.start, ends[fitting - 1]) if fitting else None

    def copies(self, host: Host, window: Window) -> Iterator[Seat]:
        """Seats for one copy after another on this host, until it is full."""
        calendar = host.calendar(self.terms)
        disk_gib = calendar.disk_gib(window.start, self.terms.disk_end(window.end))
        return self.copies_in(host, calendar.room(window), disk_gib)

    def copies_in(self, host: Host, room: Room, disk_gib: int) -> Iterator[Seat]:
        models = conditions.gpu_models(host, self.request.where)
        each_gib = disk_gib_of(self.request, host.inventory)
        while (disk_gib := disk_gib - each_gib) >= 0:
            key = (host.inventory, models, room)
            if key not in self._seats:
                self._seats[key] = self._seat(*key)
            if (seat := self._seats[key]) is None:
                return
            yield seat
            room = seat.room_left

    def demand(self, host: Host) -> Demand | None:
        """What one copy of a shape needs of this host; None if even the empty host could not give it."""
        return self._demand(host.inventory, conditions.gpu_models(host, self.request.where))

    def _demand(self, inventory: Inventory, models: tuple[str, ...]) -> Demand | None:
        if (inventory, models) not in self._demands and self.request.shape:
            demand = demand_of(self.request.shape, inventory, models)
            nodes = fewest_nodes(inventory, demand)
            if demand.align is Align.FEWEST:
                demand = replace(demand, most_nodes=nodes)
            self._demands[inventory, models] = demand if nodes else None
        return self._demands.get((inventory, models))

    def _seat(self, inventory: Inventory, models: tuple[str, ...], room: Room) -> Seat | None:
        if self.request.shape is None:
            if not room[-1] or (self.request.runs_vm and not inventory.core_count):
                return None
            return Seat(ranking.cost_of_whole(inventory, self._scarce), inventory.capacity, (0,) * len(room))
        demand = self._demand(inventory, models)
        if demand is None:
            return None
        free = dict(zip(inventory.capacity, room, strict=False))
        ways = [fit.amounts for fit in islice(fits(inventory, free, demand), FITS_COMPARED)]
        if not ways:
            return None
        cost, best = min(
            (ranking.cost_of(inventory, free, way, self._scarce), i) for i, way in enumerate(ways)
        )
        return Seat(cost, ways[best], (*less(free, ways[best]).values(), 0))

    def _turns(self, host: Host, start: Instant, length: int) -> Iterator[tuple[Instant, int, Host]]:
        calendar = host.calendar(self.terms)
        instants = {start, *calendar.hardware.turns(length + self.terms.gap_s)}
        if disk_gib_of(self.request, host.inventory):
            instants.update(calendar.disk.turns(length + self.terms.retention_s))
        return zip(sorted(t for t in instants if t >= start), repeat(host.id), repeat(host))


def last_moments(hosts: Iterable[Host], terms: Terms) -> set[Instant]:
    """The ends beyond which a window would meet another step of some host's calendar."""
    ends: set[Instant] = set()
    for host in hosts:
        calendar = host.calendar(terms)
        ends.update(time - terms.gap_s for time in calendar.hardware.times)
        ends.update(time - terms.retention_s for time in calendar.disk.times)
    return ends
