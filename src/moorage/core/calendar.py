"""What is free on one host over time, as step functions that answer a window in a few comparisons."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from moorage.core.claims import Claim, Purpose
from moorage.core.clock import FOREVER, Instant, Window
from moorage.core.inventory import Inventory
from moorage.core.pools import DISK, Amounts, Pool

OVERDUE_S = 60
"""Hardware that is still held after its claim's end is not promised to anyone for this long."""

Room = tuple[int, ...]
"""What is free in each pool, in the order of `Inventory.capacity`, and last 1 if the whole host is."""
Mask = tuple[bool, ...]
"""Picks some pools out of a room, by `itertools.compress`."""


def mask_of(capacity: Amounts, pools: Collection[Pool]) -> Mask:
    return tuple(pool in pools for pool in capacity)


@dataclass(frozen=True, slots=True)
class Terms:
    """The moment and the site's rules under which room is sought."""

    now: Instant
    gap_s: int = 0
    """Kept clear after each claim, for turnover."""
    retention_s: int = 0
    """How long a disk is kept after its lease."""
    under_quota: frozenset[str] = frozenset()
    """Projects whose claims must not grow when they are moved."""

    def disk_end(self, end: Instant) -> Instant:
        return min(end + self.retention_s, FOREVER)


@dataclass(frozen=True, slots=True)
class Steps:
    """`values[i]` holds from `times[i]` until the next time."""

    times: Sequence[Instant]
    values: Sequence[Room]

    @classmethod
    def of(cls, capacity: Room, takings: Iterable[tuple[Instant, Instant, Room]]) -> "Steps":
        changes: dict[Instant, list[tuple[int, Room]]] = defaultdict(list)
        for start, end, taken in takings:
            changes[start].append((-1, taken))
            changes[end].append((1, taken))
        times, values, level = [-1], [capacity], capacity
        for time in sorted(changes):
            for sign, taken in changes[time]:
                level = tuple([have + sign * amount for have, amount in zip(level, taken, strict=True)])
            times.append(time)
            values.append(level if min(level) >= 0 else tuple([max(0, amount) for amount in level]))
        return cls(times, values)

    def least(self, start: Instant, end: Instant) -> Room:
        first, last = bisect_right(self.times, start) - 1, bisect_left(self.times, end)
        return self.values[first] if last - first <= 1 else tuple(map(min, *self.values[first:last]))

    def turns(self, length: int, starts: Window) -> list[Instant]:
        """Those of the starts at which a window of this length loses or gains a step."""
        times, shift = self.times, length - 1
        losses = times[bisect_left(times, starts.start) : bisect_left(times, starts.end)]
        gains = times[bisect_left(times, starts.start + shift) : bisect_left(times, starts.end + shift)]
        return [*losses, *(time - shift for time in gains)]

    def openings(self, start: Instant, length: int, enough: Callable[[Room], object]) -> Iterator[Window]:
        """The spans of starts, from `start` on, at which every step of a window of this length is enough."""
        first = bisect_right(self.times, start) - 1
        since: Instant | None = None
        for time, room in zip(self.times[first:], self.values[first:], strict=True):
            if enough(room):
                since = max(time, start) if since is None else since
            elif since is not None:
                if time - since >= length:
                    yield Window(since, time - length + 1)
                since = None
        if since is not None:
            yield Window(since, FOREVER)


@dataclass(frozen=True, slots=True)
class Calendar:
    hardware: Steps
    disk: Steps
    gap_s: int
    true_from: Instant
    true_until: Instant
    """A calendar depends on the time only through claims that are overdue."""

    def room(self, window: Window) -> Room:
        return self.hardware.least(window.start, window.end + self.gap_s)

    def disk_gib(self, start: Instant, end: Instant) -> int:
        return self.disk.least(start, end)[0]


def calendar_of(
    inventory: Inventory, claims: Sequence[Claim], outages: Sequence[Window], terms: Terms
) -> Calendar:
    everything = (*inventory.capacity.values(), 1)
    takings = [(outage.start, outage.end, everything) for outage in outages]
    single_use = inventory.single_use
    disks = []
    true_until = FOREVER
    for claim in claims:
        if claim.purpose is Purpose.DISK:
            disks.append((claim.start, claim.end, (claim.amounts[DISK],)))
        elif claim.occupies:
            end = claim.end
            if claim.started:
                true_until = min(true_until, max(end, terms.now + 1))
                end = end if end > terms.now else terms.now + OVERDUE_S
            taken = (*(claim.amounts.get(pool, 0) for pool in inventory.capacity), 1)
            takings.append((claim.start, end + terms.gap_s, everything if claim.exclusive else taken))
            if single_use and not single_use.isdisjoint(claim.amounts):
                # The whole host too, as a claim on it would spend the card.
                spent = (claim.amounts.get(pool, 0) * (pool in single_use) for pool in inventory.capacity)
                once = (*spent, 1)
                takings += [(0, claim.start, once), (end + terms.gap_s, FOREVER + terms.gap_s, once)]
    return Calendar(
        Steps.of(everything, takings),
        Steps.of((inventory.disk_gib,), disks),
        terms.gap_s,
        terms.now,
        true_until,
    )
