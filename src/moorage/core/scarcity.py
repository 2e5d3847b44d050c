"""Which GPUs to spend last, learned from the claims that are live.

A claim that named a model, or took many GPUs at once, could only have gone to some kinds of host. If what comes
resembles what is booked, that share of all free GPUs will be sought on those kinds alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import fsum
from typing import NamedTuple

from moorage.core import filters
from moorage.core.claims import Claim


class Kind(NamedTuple):
    """GPUs of one model, in hosts that have so many."""

    gpu_model: str
    gpu_count: int


@dataclass(frozen=True, eq=False)
class Ask:
    """What a claim says about GPUs. Compared by identity: alike claims share one, which makes counting cheap."""

    gpus: int
    terms: tuple[filters.Filter, ...]
    _verdicts: dict[Kind, bool] = field(default_factory=dict, repr=False)

    def takes(self, kind: Kind) -> bool:
        if kind not in self._verdicts:
            facts = {name: str(value) for name, value in kind._asdict().items()}
            self._verdicts[kind] = kind.gpu_count >= self.gpus and all(t.matches(facts) for t in self.terms)
        return self._verdicts[kind]


def asks_of(claims: Iterable[Claim]) -> Iterator[Ask]:
    for claim in claims:
        if claim.occupies and (promise := claim.promise):
            if promise.shape is None:
                # Nobody asked for the size of a whole host, except by a filter.
                yield from [_ask(1, promise.where)] * claim.booked_gpus
            elif promise.shape.gpus:
                yield _ask(promise.shape.gpus, promise.where)


def pressures(asks: Mapping[Ask, int], free: Mapping[Kind, int]) -> Mapping[Kind, float]:
    """How many requests that cannot go just anywhere are to be expected for each free GPU of a kind.

    `asks` counts claims, and `free` has only kinds of which some are free.
    """
    asked = {ask: claims * ask.gpus for ask, claims in asks.items()}
    expected_per_asked = sum(free.values()) / max(1, sum(asked.values()))
    parts: dict[Kind, list[float]] = defaultdict(list)
    for ask, gpus in asked.items():
        kinds = [kind for kind in free if ask.takes(kind)]
        if len(kinds) < len(free):
            supply = sum(free[kind] for kind in kinds)
            for kind in kinds:
                parts[kind].append(gpus * expected_per_asked / supply)
    return {kind: fsum(parts[kind]) for kind in free}


@lru_cache(maxsize=4096)
def _ask(gpus: int, where: str) -> Ask:
    terms = filters.conditions(filters.parse_filter(where)) if where else ()
    return _shared_ask(gpus, tuple(term for term in terms if term.keys <= set(Kind._fields)))


_shared_ask = lru_cache(maxsize=4096)(Ask)
