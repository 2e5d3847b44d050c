"""A fleet at a glance: what is asked of it, and its hosts sorted by what they have free in one window."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from operator import is_not

from moorage.core import ranking, scarcity
from moorage.core.calendar import Room, Terms
from moorage.core.clock import Window
from moorage.core.host import Host
from moorage.core.inventory import Inventory
from moorage.core.scarcity import Ask, Kind
from moorage.core.seating import gpu_masks

Rooms = Mapping[Inventory, Mapping[Room, Sequence[Host]]]
"""Hosts, by what they offer and what is free of it."""

_MOST_AMENDED = 32
"""Changed hosts beyond which a survey is made anew."""


@dataclass(frozen=True)
class Survey:
    hosts: Sequence[Host]
    window: Window
    terms: Terms
    asks: Counter[Ask]
    rooms: Rooms
    """Of the hosts that are in service."""
    free: Counter[Kind]
    cards: Counter[str]

    def scarcity(self, kinds: Sequence[Kind]) -> ranking.Scarcity:
        return ranking.scarcity_of(kinds, self._pressures, self.cards) if kinds else ranking.Scarcity()

    @cached_property
    def _pressures(self) -> Mapping[Kind, float]:
        return scarcity.pressures(self.asks, self.free)


_latest: list[Survey] = []


def survey_of(hosts: Sequence[Host], window: Window, terms: Terms) -> Survey:
    """The result depends on the arguments alone.

    One search's fleet is mostly that of the search before, so the latest survey is amended where that is
    cheaper. Hosts are frozen: one that is the same object has not changed. No survey is ever altered.
    """
    survey = next((_amended(last, hosts, window, terms) for last in _latest[:]), None)
    if survey is None:
        rooms = rooms_of(_in_service(hosts), window, terms)
        survey = Survey(hosts, window, terms, _asks(hosts), rooms, _free(rooms), cards_of(hosts))
    _latest[:] = [survey]
    return survey


def rooms_of(hosts: Iterable[Host], window: Window, terms: Terms) -> Rooms:
    rooms: dict[Inventory, dict[Room, list[Host]]] = defaultdict(lambda: defaultdict(list))
    start, end = window.start, window.end + terms.gap_s
    for host in hosts:
        rooms[host.inventory][host.calendar(terms).hardware.least(start, end)].append(host)
    return rooms


def cards_of(hosts: Iterable[Host]) -> Counter[str]:
    """GPUs by model, free or not."""
    cards: Counter[str] = Counter()
    for inventory, alike in Counter(host.inventory for host in hosts).items():
        for kind, mask in gpu_masks(inventory).items():
            cards[kind.gpu_model] += alike * sum(compress(inventory.capacity.values(), mask))
    return cards


def _amended(last: Survey, hosts: Sequence[Host], window: Window, terms: Terms) -> Survey | None:
    changed = list(compress(range(len(hosts)), map(is_not, last.hosts, hosts)))
    if len(hosts) != len(last.hosts) or len(changed) > _MOST_AMENDED:
        return None
    old, new = [last.hosts[i] for i in changed], [hosts[i] for i in changed]
    asks = last.asks + _asks(new) - _asks(old)
    cards = last.cards + cards_of(new) - cards_of(old)
    if (window, terms) != (last.window, last.terms):
        rooms = rooms_of(_in_service(hosts), window, terms)
        return Survey(hosts, window, terms, asks, rooms, _free(rooms), cards)
    gone, come = rooms_of(_in_service(old), window, terms), rooms_of(_in_service(new), window, terms)
    free = last.free + _free(come) - _free(gone)
    return Survey(hosts, window, terms, asks, _swapped(last.rooms, gone, come), free, cards)


def _swapped(rooms: Rooms, gone: Rooms, come: Rooms) -> Rooms:
    amended = {inventory: dict(rooms.get(inventory, {})) for inventory in (*gone, *come)}
    for inventory, hosts_with in gone.items():
        for room, hosts in hosts_with.items():
            ids = {host.id for host in hosts}
            if stay := [host for host in amended[inventory].pop(room) if host.id not in ids]:
                amended[inventory][room] = stay
    for inventory, hosts_with in come.items():
        for room, hosts in hosts_with.items():
            amended[inventory][room] = [*amended[inventory].get(room, ()), *hosts]
    return {**rooms, **amended}


def _in_service(hosts: Iterable[Host]) -> list[Host]:
    return [host for host in hosts if not (host.cordoned or host.down)]


def _asks(hosts: Iterable[Host]) -> Counter[Ask]:
    return Counter(chain.from_iterable(host.asks for host in hosts))


def _free(rooms: Rooms) -> Counter[Kind]:
    free: Counter[Kind] = Counter()
    for inventory, hosts_with in rooms.items():
        for kind, mask in gpu_masks(inventory).items():
            free[kind] += sum(len(alike) * sum(compress(room, mask)) for room, alike in hosts_with.items())
    return +free
