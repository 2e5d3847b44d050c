"""Finding room in the calendar as it stands: where, how soon and for how long."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, groupby, islice
from operator import itemgetter

from moorage.core import conditions, ranking
from moorage.core.calendar import Room, Terms
from moorage.core.clock import FOREVER, Instant, Window
from moorage.core.demand import Demand, disk_gib_of
from moorage.core.host import Fleet, Host
from moorage.core.inventory import Inventory
from moorage.core.request import Request
from moorage.core.scarcity import Kind
from moorage.core.seating import Seat, Seating, seating_of
from moorage.core.survey import Rooms, cards_of, rooms_of, survey_of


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
        self._everyone = list(fleet.values())
        self._conditions = (*conditions.lasting(request), *conditions.AVAILABLE)
        self._wants_disk = bool(request.disk_gib) or request.runs_vm
        self._seatings: dict[tuple[Inventory, tuple[str, ...]], Seating | None] = {}

    @cached_property
    def hosts(self) -> Sequence[Host]:
        """Those that meet every condition."""
        return list(self._suitable(self._everyone))

    def spots(
        self, window: Window, hosts: Iterable[Host] | None = None, count: int | None = None
    ) -> list[Spot]:
        """The best places for the copies. Fewer than were asked for, if no more fit."""
        count = count or self.request.count
        survey = cache(lambda: survey_of(self._everyone, window, self.terms))
        if hosts is None:
            seated = list(self._seated(survey().rooms, self._suitable))
        else:
            seated = list(self._seated(rooms_of(hosts, window, self.terms), iter))
        several_kinds = len({seat.kinds for seat, _ in seated}) > 1

        @cache
        def scarcity(kinds: tuple[Kind, ...]) -> ranking.Scarcity:
            if not (several_kinds and kinds):
                return ranking.Scarcity()
            return ranking.scarcity_of(kinds, survey().pressures, survey().cards)

        def rank(seat: Seat) -> ranking.Rank:
            return seat.cost.harm, scarcity(seat.kinds), seat.cost.waste

        # A host whose first seat is not among the best `count` gets no copy.
        firsts = [
            (rank(seat), host.id, host)
            for seat, alike in seated
            for host in islice(self._with_disk(alike, window), count)
        ]
        heap = []
        for first, host_id, host in heapq.nsmallest(count, firsts):
            copies = self.copies(host, window)
            heap.append((first, host_id, next(copies), host, copies))
        spots: list[Spot] = []
        while heap and len(spots) < count:
            _, _, seat, host, copies = heapq.heappop(heap)
            spots.append(Spot(host, seat, disk_gib_of(self.request, host.inventory)))
            if len(spots) < count and (another := next(copies, None)):
                heapq.heappush(heap, (rank(another), host.id, another, host, copies))
        return spots

    def fits(self, window: Window) -> bool:
        seats = (seat for host in self.hosts for seat in self.copies(host, window))
        return next(islice(seats, self.request.count - 1, None), None) is not None

    def earliest(self, start: Instant, length: int) -> Window | None:
        """Sweep the instants at which any host's answer can change, keeping a running count of copies."""
        wanted = self.request.count
        copies: Counter[int] = Counter()
        fitting = 0
        turns = heapq.merge(*(self._turns(host, start, length) for host in self.hosts))
        for instant, group in groupby(turns, key=itemgetter(0)):
            window = Window(instant, instant + length)
            if window.end > FOREVER:
                break
            recounted = 0
            for _, host_id, host in group:
                count = sum(1 for _ in islice(self.copies(host, window), wanted))
                fitting += count - copies[host_id]
                copies[host_id] = count
                if (recounted := recounted + count) >= wanted:
                    return window
            if fitting >= wanted:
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
        disk_gib = calendar.disk_gib(window.start, self.terms.disk_end(window.end)) if self._wants_disk else 0
        return self.copies_in(host, calendar.room(window), disk_gib)

    def copies_in(self, host: Host, room: Room, disk_gib: int) -> Iterator[Seat]:
        seating = self._seating(host)
        each_gib = disk_gib_of(self.request, host.inventory)
        while seating and (disk_gib := disk_gib - each_gib) >= 0 and (seat := seating.seat(room)):
            yield seat
            room = seat.room_left

    def demand(self, host: Host) -> Demand | None:
        """What one copy of a shape needs of this host; None if even the empty host could not give it."""
        seating = self._seating(host)
        return seating.demand if seating else None

    def _suitable(self, hosts: Iterable[Host]) -> Iterator[Host]:
        for condition in self._conditions:
            hosts = filter(condition.holds, hosts)
        return iter(hosts)

    def _with_disk(self, hosts: Iterable[Host], window: Window) -> Iterable[Host]:
        return (host for host in hosts if any(self.copies(host, window))) if self._wants_disk else hosts

    @cached_property
    def _cards(self) -> Mapping[str, int]:
        return cards_of(self._everyone)

    def _seating(self, host: Host) -> Seating | None:
        inventory, models = key = (host.inventory, conditions.gpu_models(host, self.request.where))
        if key not in self._seatings:
            if len(models) > 1:
                models = tuple(sorted(models, key=lambda model: -self._cards[model]))
            usable = inventory.core_count or self.request.shape or not self.request.runs_vm
            self._seatings[key] = seating_of(inventory, self.request.shape, models) if usable else None
        return self._seatings[key]

    def _seated(
        self, rooms: Rooms, sift: Callable[[Iterable[Host]], Iterator[Host]]
    ) -> Iterator[tuple[Seat, Iterable[Host]]]:
        """Each first seat, with the hosts that have it, disks aside. Hosts are sifted only as far as needed."""
        for inventory, hosts_with in rooms.items():
            if self.request.where and len(inventory.gpu_models) > 1:
                # Which of its models a filter allows can depend on a host's other properties.
                for room, alike in hosts_with.items():
                    for host in sift(alike):
                        if (seating := self._seating(host)) and (seat := seating.seat(room)):
                            yield seat, [host]
                continue
            sample = next(sift(chain.from_iterable(hosts_with.values())), None)
            if sample and (seating := self._seating(sample)):
                for room in filter(seating.might_fit, hosts_with):
                    sifted = sift(hosts_with[room])
                    if (first := next(sifted, None)) and (seat := seating.seat(room)):
                        yield seat, chain([first], sifted)

    def _turns(self, host: Host, start: Instant, length: int) -> Iterator[tuple[Instant, int, Host]]:
        """Outside its openings a host has no copy, so only their ends and the turns inside them matter."""
        if (seating := self._seating(host)) is None:
            return
        calendar, span = host.calendar(self.terms), length + self.terms.gap_s
        for opening in calendar.hardware.openings(start, span, seating.might_fit):
            yield opening.start, host.id, host
            instants = {opening.end, *calendar.hardware.turns(span, opening)}
            if self._wants_disk:
                instants.update(calendar.disk.turns(length + self.terms.retention_s, opening))
            yield from ((instant, host.id, host) for instant in sorted(instants - {opening.start}))


def last_moments(hosts: Iterable[Host], terms: Terms) -> set[Instant]:
    """The ends beyond which a window would meet another step of some host's calendar."""
    ends: set[Instant] = set()
    for host in hosts:
        calendar = host.calendar(terms)
        ends.update(time - terms.gap_s for time in calendar.hardware.times)
        ends.update(time - terms.retention_s for time in calendar.disk.times)
    return ends
