"""Searching the calendar for a project that has a quota, so that whatever is found can be booked."""

from collections.abc import Mapping
from dataclasses import dataclass

from moorage.core.clock import Instant, Window
from moorage.core.quota import Allowance, Excess, Use
from moorage.core.search import Search, last_moments


@dataclass(frozen=True, slots=True)
class RationedSearch:
    """What a request counts for depends on its hosts, so each window is judged with those that it would get."""

    search: Search
    allowance: Allowance | None

    def excess(self, window: Window) -> Excess | None:
        return self.allowance.excess_of_lease(window, self._seats(window)) if self.allowance else None

    def earliest(self, start: Instant, length: int) -> Window | None:
        if self.allowance is None:
            return self.search.earliest(start, length)
        while allowed := self.allowance.earliest(Window(start, start + length), self._least()):
            window = self.search.earliest(allowed.start, length)
            if window is None or not self.excess(window):
                return window
            if window.start > allowed.start:
                start = window.start
            elif chances := self._chances(self.allowance, window):
                start = min(chances)
            else:
                break
        return None

    def longest(self, window: Window) -> Window | None:
        """The longest window from the same start, and shorter than this one, that can be booked."""
        if self.allowance is None:
            return self.search.longest(window)
        fitting = window if self.search.fits(window) else self.search.longest(window)
        if fitting is None:
            return None
        shorter = Window(window.start, self.allowance.latest_end(fitting, self._seats(fitting)))
        return shorter if 0 < shorter.length < window.length and not self.excess(shorter) else None

    def _chances(self, allowance: Allowance, window: Window) -> list[Instant]:
        """Only larger hosts than need be are free. Later they may be allowed, or smaller ones be free."""
        terms = self.search.terms
        turns = [moment + terms.gap_s for moment in last_moments(self.search.hosts, terms)]
        if later := allowance.earliest(window, self._seats(window)):
            turns.append(later.start)
        return [turn for turn in turns if turn > window.start]

    def _seats(self, window: Window) -> Mapping[str, Use]:
        spots, request = self.search.spots(window), self.search.request
        if len(spots) < request.count:
            return self._least()
        whole = request.shape is None
        return {
            f"new-{i}": Use.taking(window, spot.seat.amounts, whole=whole) for i, spot in enumerate(spots)
        }

    def _least(self) -> Mapping[str, Use]:
        """No choice of hosts counts for less."""
        search, count, whenever = self.search, self.search.request.count, Window(0, 0)
        if shape := search.request.shape:
            cores = min((demand.cores for demand in map(search.demand, search.hosts) if demand), default=0)
            return {"new": Use(whenever, shape.gpus * count, cores * count)}
        gpus = sorted(host.inventory.gpu_count for host in search.hosts)
        sizes = sorted(host.inventory.core_count for host in search.hosts)
        return {"new": Use(whenever, sum(gpus[:count]), sum(sizes[:count]), count)}
