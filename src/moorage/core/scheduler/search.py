"""Finding room in the calendar as it stands: where, how soon and for how long."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, compress, groupby, islice
from operator import attrgetter, itemgetter

from moorage.core.capacity.pools import DEDICATED, Amounts, Resource, added, total
from moorage.core.clock import FOREVER, Instant, Window
from moorage.core.ledger.calendar import Room, Stretches, Terms, calendar_of, empty_room
from moorage.core.ledger.claims import Claim
from moorage.core.ledger.gpu_demand import GpuKind
from moorage.core.ledger.host import Fleet, Host
from moorage.core.requests.demand import Demand, disk_gib_of
from moorage.core.requests.request import Request
from moorage.core.scheduler import host_filters, ranking
from moorage.core.scheduler.fleet_index import Group, cards_of, groups_of, index_of
from moorage.core.scheduler.host_fit import HostFit, HostFitter, fitter_of, gpu_masks, least_cost

SAMPLE_STEP = 16

Sieve = Callable[[Iterable[Host]], Iterator[Host]]
Gauge = Callable[[tuple[GpuKind, ...]], ranking.Price]
Candidate = tuple[ranking.Rank, int, Host | None]
"""The best rank that a host could have, and its id. Without a host: the best of all that follow."""


@dataclass(frozen=True, slots=True)
class HostChoice:
    host: Host
    seat: HostFit
    disk_gib: int


class Search:
    """One request, asked of one fleet. Each distinct pair of inventory and room is judged once."""

    def __init__(self, fleet: Fleet, request: Request, terms: Terms) -> None:
        self.request = request
        self.terms = terms
        self._everyone = list(fleet.values())
        names = frozenset(request.on)
        self._named = [host for host in self._everyone if host.name in names] if names else self._everyone
        every = (*host_filters.lasting(request), *host_filters.AVAILABLE)
        general = [condition.holds for condition in every if condition.general]
        self._suits = cache(lambda likeness: all(holds(likeness.host) for holds in general))
        self._particular = [condition.holds for condition in every if not condition.general]
        self._wants_disk = bool(request.disk_gib) or (request.runs_vm and not request.has_disk)
        self._fitters: dict[object, HostFitter | None] = {}

    @cached_property
    def hosts(self) -> Sequence[Host]:
        """The hosts that meet every condition."""
        return list(self._suitable(self._named))

    @cached_property
    def able(self) -> Sequence[Host]:
        """The hosts that meet every condition, and would have a seat if they were empty."""
        return list(self.find_able())

    def find_able(self) -> Iterator[Host]:
        """Yield the `able` hosts one at a time, as a few are often enough."""
        if self.request.where:
            return filter(self._fitter, self._suitable(self._named))
        is_able = cache(lambda likeness: self._suits(likeness) and self._fitter(likeness.host))
        return (host for host in self._named if is_able(host.likeness))

    def choices(
        self, window: Window, hosts: Iterable[Host] | None = None, count: int | None = None
    ) -> list[HostChoice]:
        """Return the best places for the copies, or fewer if no more fit.

        Hosts that are kept for the project come first, as nobody else can use them.
        """
        given = list(hosts) if hosts is not None else self.hosts if self.request.on else None
        among = self._everyone if given is None else given
        if own := list(self._suitable(compress(among, map(attrgetter("membership.projects"), among)))):
            shared = [host for host in given or self.hosts if not host.membership.projects]
            ranked: Iterator[HostChoice] = chain(self._ranked(window, own), self._ranked(window, shared))
        else:
            ranked = self._ranked(window, given)
        return list(islice(ranked, count or self.request.count))

    def _ranked(self, window: Window, given: Sequence[Host] | None) -> Iterator[HostChoice]:
        """Yield the places on these hosts, or on all that suit, the best first."""
        # One host has no rival, so the rest of the fleet need not be looked at.
        index = None if given and len(given) == 1 else index_of(self._everyone, window, self.terms)
        every = index.groups if index and given is None else groups_of(given or (), window, self.terms)
        groups = [
            group for each, group in every.items() if not host_filters.rules_out(self.request.where, each)
        ]
        # Scarcity takes every calendar to know, and tells nothing where all GPUs on offer are of one kind.
        one_kind = len({kind for group in groups for kind in gpu_masks(group.inventory)}) == 1
        sift = self._suitable if given is None else iter

        @cache
        def price(kinds: tuple[GpuKind, ...]) -> ranking.Price:
            scarcity = index.scarcity(kinds) if index and not one_kind else ranking.Scarcity()
            return ranking.worth_of(kinds, self.terms.gpu_order), scarcity

        candidates = heapq.merge(
            *(self._candidates(group, sift, price) for group in groups), key=itemgetter(0, 1)
        )
        yield from self._best_first(candidates, window, price)

    def fits(self, window: Window, hosts: Iterable[Host] | None = None) -> bool:
        hopeful = self.open(window) if hosts is None else hosts
        seats = (seat for host in hopeful for seat in self.copies(host, window))
        return next(islice(seats, self.request.count - 1, None), None) is not None

    def open(self, window: Window) -> Iterator[Host]:
        return self._open(self.find_able(), window)

    def is_open(self, host: Host, window: Window) -> bool:
        """Whether the host may have a seat in the window. False is certain, and the check is cheap."""
        return any(self._open([host], window))

    def suits(self, host: Host) -> bool:
        """Whether the host meets every condition."""
        return any(self._suitable([host]))

    def stretches(self, host: Host) -> Stretches:
        """Return the stretches of time outside which a host has no seat. It need not meet the conditions."""
        if (fitter := self._fitter(host)) and host.in_service:
            return host.calendar(self.terms).hardware.stretches(fitter.admits, self.terms.gap_s)
        return ()

    def might_fit(self, host: Host, claims: Sequence[Claim], window: Window) -> bool:
        """Whether the host might have a seat if it had only these claims. False is certain."""
        fitter = self._fitter(host)
        calendar = calendar_of(host.inventory, claims, host.outages, self.terms)
        return fitter is not None and fitter.admits(calendar.room(window))

    @cached_property
    def sure_size(self) -> ranking.ResourceTotals | None:
        """What all the copies take together, if that is the same wherever they go."""
        if self.request.shape and self.request.shape.devices:
            return None  # An alias may take GPUs or other cards, as they are free.
        fitters = filter(None, set(map(self._fitter, self.able)))
        seats = filter(None, (fitter.seat(empty_room(fitter.inventory)) for fitter in fitters))
        sizes = {size_of([seat.amounts]) for seat in seats}
        return (
            ranking.ResourceTotals(*(each * self.request.count for each in sizes.pop()))
            if len(sizes) == 1
            else None
        )

    def earliest(self, start: Instant, length: int) -> Window | None:
        """Return the earliest window of this length that fits, from `start` on.

        A sample of the hosts gives a first answer. Every better window overlaps that answer in one stretch, so
        hosts that are not open in that stretch cannot win.
        """
        hosts = self.able
        if known := self._sweep(hosts[::SAMPLE_STEP], start, length):
            if known.start == start:
                return known
            if (shared := Window(known.start, start + length)).length > 0:
                hosts = list(self._open(hosts, shared))
        return self._sweep(hosts, start, length)

    def longest(self, window: Window) -> Window | None:
        """The longest window from the same start, and inside this one, that fits."""
        reaches = [(end, host) for end, host in self._reaches(self.able, window) if end > window.start]

        def too_long(end: Instant) -> bool:
            return not self.fits(Window(window.start, end), (host for reach, host in reaches if reach >= end))

        # The reaches of hosts narrow it down, so that few calendars need to be read for the exact end.
        rough = sorted({reach for reach, _ in reaches})
        fitting = bisect_left(rough, True, key=too_long)
        least = rough[fitting - 1] if fitting else window.start
        moments = last_moments((host for reach, host in reaches if reach >= least), self.terms)
        ends = sorted(end for end in moments if window.start < end < window.end)
        fitting = bisect_left(ends, True, key=too_long)
        return Window(window.start, ends[fitting - 1]) if fitting else None

    def copies(self, host: Host, window: Window) -> Iterator[HostFit]:
        """Seats for one copy after another on this host, until it is full."""
        return self.copies_in(host, *self.free(host, window))

    def free(self, host: Host, window: Window) -> tuple[Room, int]:
        """Return a host's free room in the window and, if the request wants any, its free disk."""
        calendar = host.calendar(self.terms)
        disk_gib = calendar.disk_gib(window.start, self.terms.disk_end(window.end)) if self._wants_disk else 0
        return calendar.room(window), disk_gib

    def copies_in(self, host: Host, room: Room, disk_gib: int) -> Iterator[HostFit]:
        seats, affinity = self._seats_in(host, room, disk_gib), self.request.affinity
        if affinity is None:
            return seats
        taken = list(islice(seats, self.request.count if affinity else 1))
        return iter(() if affinity and len(taken) < self.request.count else taken)

    def _seats_in(self, host: Host, room: Room, disk_gib: int) -> Iterator[HostFit]:
        fitter = self._fitter(host)
        each_gib = disk_gib_of(self.request, host.inventory)
        while fitter and (disk_gib := disk_gib - each_gib) >= 0 and (seat := fitter.seat(room)):
            yield seat
            room = seat.room_left

    def demand(self, host: Host) -> Demand | None:
        """What one copy of a shape needs of this host; None if even the empty host could not give it."""
        fitter = self._fitter(host)
        return fitter.demand if fitter else None

    def _suitable(self, hosts: Iterable[Host]) -> Iterator[Host]:
        for holds in self._particular:
            hosts = filter(holds, hosts)
        return (host for host in hosts if self._suits(host.likeness))

    @cached_property
    def _cards(self) -> Mapping[str, int]:
        return cards_of(self._everyone)

    def _fitter(self, host: Host) -> HostFitter | None:
        try:
            return self._fitters[host.inventory]
        except KeyError:
            inventory, models = host.inventory, host_filters.gpu_models(host, self.request.where)
        # Which of several models a filter allows can differ from one host to the next.
        key = (inventory, models) if self.request.where and len(inventory.gpu_models) > 1 else inventory
        if key not in self._fitters:
            kinds = [kind for kind in gpu_masks(inventory) if kind.gpu_model in models]
            if len(kinds) > 1:
                order = self.terms.gpu_order
                kinds.sort(key=lambda kind: (ranking.worth_of([kind], order), -self._cards[kind.gpu_model]))
            usable = inventory.core_count or self.request.shape or not self.request.runs_vm
            self._fitters[key] = fitter_of(inventory, self.request.shape, tuple(kinds)) if usable else None
        return self._fitters[key]

    def _open(self, hosts: Iterable[Host], window: Window) -> Iterator[Host]:
        return (host for reach, host in self._reaches(hosts, window) if reach == window.end)

    def _reaches(self, hosts: Iterable[Host], window: Window) -> Iterator[tuple[Instant, Host]]:
        """For each host that is able, an end beyond which no window from the same start has a seat there."""
        terms, gap_s = self.terms, self.terms.gap_s
        start, end = window.start, window.end + gap_s
        for host in hosts:
            if fitter := self._fitters.get(host.inventory) or self._fitter(host):
                yield host.calendar(terms).hardware.reach(start, end, fitter.admits) - gap_s, host

    def _best_first(
        self, candidates: Iterator[Candidate], window: Window, price: Gauge
    ) -> Iterator[HostChoice]:
        """A candidate is looked into only while it could still beat the best seat that is known."""
        seats: list[tuple[ranking.Rank, int, HostFit, Host, Iterator[HostFit]]] = []
        free_gib: dict[int, int] = {}

        def offer(host: Host, copies: Iterator[HostFit]) -> None:
            if seat := next(copies, None):
                harm = seat.cost.harm
                if gib := disk_gib_of(self.request, host.inventory):
                    if host.id not in free_gib:
                        _, free_gib[host.id] = self.free(host, window)
                    harm = ranking.with_disk(harm, host.inventory, seat.room_left, free_gib[host.id], gib)
                    free_gib[host.id] -= gib
                rank = (harm, price(seat.kinds), seat.cost.waste)
                heapq.heappush(seats, (rank, host.id, seat, host, copies))

        candidate = next(candidates, None)
        while candidate or seats:
            if candidate and not (seats and seats[0][:2] < candidate[:2]):
                if host := candidate[2]:
                    offer(host, self.copies(host, window))
                candidate = next(candidates, None)
            else:
                _, _, seat, host, copies = heapq.heappop(seats)
                yield HostChoice(host, seat, disk_gib_of(self.request, host.inventory))
                offer(host, copies)

    def _candidates(self, group: Group, sift: Sieve, price: Gauge) -> Iterator[Candidate]:
        """The hosts that may have a seat, in the order of the best rank that it could have."""
        if (sample := next(sift(group.hosts), None)) is None:
            return
        inventory = group.inventory
        shape, mixed = self.request.shape, len(inventory.gpu_models) > 1
        takes_each_kind = shape is None or (shape.gpus and len(gpu_masks(inventory)) == 1)
        least = price(tuple(gpu_masks(inventory)) if takes_each_kind else ())
        best = (ranking.Harm(nodes=1 if shape else 0), least, ranking.Waste())
        yield best, -1, None

        if mixed and self.request.where:
            # Which of its models a filter allows can differ from one host to the next.
            yield from ((best, host.id, host) for host in sift(sorted(group.hosts, key=attrgetter("id"))))
        elif fitter := self._fitter(sample):
            hosts_at: dict[ranking.Cost, list[Host]] = defaultdict(list)
            for room, alike in group.rooms.items():
                if cost := least_cost(fitter, room):
                    hosts_at[cost] += alike
            for cost in sorted(hosts_at):
                for host in sift(sorted(hosts_at[cost], key=attrgetter("id"))):
                    yield (cost.harm, least, cost.waste), host.id, host

    def _sweep(self, hosts: Sequence[Host], start: Instant, length: int) -> Window | None:
        """Sweep the instants at which any host's answer can change, keeping a running count of copies."""
        wanted = self.request.count
        copies: Counter[int] = Counter()
        fitting = 0
        turns = heapq.merge(*(self._turns(host, start, length) for host in hosts))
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

    def _turns(self, host: Host, start: Instant, length: int) -> Iterator[tuple[Instant, int, Host]]:
        """Outside its openings a host has no copy, so only their ends and the turns inside them matter."""
        if (fitter := self._fitter(host)) is None:
            return
        calendar, span = host.calendar(self.terms), length + self.terms.gap_s
        turn = calendar.hardware.opening(start, span, fitter.admits)
        while turn < FOREVER:
            yield turn, host.id, host
            last, turn = turn, calendar.hardware.next_turn(turn, span)
            if self._wants_disk:
                turn = min(turn, calendar.disk.next_turn(last, length + self.terms.retention_s))
            if turn < (opening := calendar.hardware.opening(turn, span, fitter.admits)):
                yield turn, host.id, host
                turn = opening


def size_of(seats: Iterable[Amounts]) -> ranking.ResourceTotals:
    held = added(seats)
    return ranking.ResourceTotals(
        total(held, Resource.GPUS), total(held, *DEDICATED), total(held, Resource.MEMORY)
    )


def last_moments(hosts: Iterable[Host], terms: Terms) -> set[Instant]:
    """The ends beyond which a window would meet another step of some host's calendar."""
    ends: set[Instant] = set()
    for host in hosts:
        calendar = host.calendar(terms)
        ends.update(time - terms.gap_s for time in calendar.hardware.times)
        ends.update(time - terms.retention_s for time in calendar.disk.times)
    return ends
