"""Which of several places to take. The aim is to keep room for what comes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.core.host import Host
from moorage.core.inventory import Inventory
from moorage.core.pools import DEDICATED, Amounts, Resource, less, nodes_of, on_node, total


class Cost(NamedTuple):
    """What taking a place does to its host. Earlier fields weigh more, and less is better."""

    nodes: int
    gpus_stranded: int
    beside_idle_gpus: bool
    scarcity: float
    breaks_host: bool
    nodes_broken: int
    gpus_left: int
    cores_left: int


def scarcity(hosts: Iterable[Host]) -> Mapping[str, float]:
    """By GPU model: the fewer cards the fleet has, the later they are spent."""
    cards: Counter[str] = Counter()
    for inventory, alike in Counter(host.inventory for host in hosts).items():
        for card in inventory.cards.values():
            cards[card.kind.model] += alike
    return {model: 1 / count for model, count in cards.items()}


def cost_of(inventory: Inventory, free: Amounts, taken: Amounts, scarce: Mapping[str, float]) -> Cost:
    nodes = nodes_of(taken)
    before = [on_node(free, node) for node in nodes]
    after = [less(room, taken) for room in before]
    gpus_left = sum(total(room, Resource.GPUS) for room in after)
    return Cost(
        nodes=len(nodes),
        gpus_stranded=sum(map(_stranded, after)) - sum(map(_stranded, before)),
        beside_idle_gpus=gpus_left > 0 and not total(taken, Resource.GPUS),
        scarcity=max((scarce.get(model, 0) for model in inventory.models_in(taken)), default=0),
        breaks_host=free == inventory.capacity,
        nodes_broken=sum(
            room == on_node(inventory.capacity, node) for room, node in zip(before, nodes, strict=True)
        ),
        gpus_left=gpus_left,
        cores_left=sum(total(room, *DEDICATED) for room in after),
    )


def cost_of_whole(inventory: Inventory, scarce: Mapping[str, float]) -> Cost:
    """The humblest host that will do."""
    rarest = max((scarce.get(model, 0) for model in inventory.gpu_models), default=0)
    return Cost(0, 0, False, rarest, True, 0, inventory.gpu_count, inventory.core_count)


def _stranded(room: Amounts) -> int:
    return max(0, total(room, Resource.GPUS) - total(room, *DEDICATED))
