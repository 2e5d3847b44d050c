"""Turning an edit of a discovered provider's inventories into a change of its host's capacity."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.pools import Amounts, Pool
from moorage.core.capacity.reserved import ReservedCapacity
from moorage.core.errors import Conflict
from moorage.core.ledger.calendar import Terms
from moorage.core.ledger.host import Host
from moorage.core.openstack.placement import host_resources
from moorage.core.openstack.placement.model import MOST_UNITS, Provider, ProviderInventory

_SHARED = frozenset({"VCPU", "MEMORY_MB", "DISK_GB"})


def refusal(provider: Provider, stocks: Mapping[str, ProviderInventory]) -> Conflict | None:
    totals = {name: stock.total for name, stock in provider.stocks.items()}
    if {name: stock.total for name, stock in stocks.items()} != totals:
        return Conflict(
            "provider.discovered",
            f"The classes and totals of {provider.name} are discovered by its agent: "
            f"{', '.join(f'{total} {name}' for name, total in totals.items())}.",
            "Send those, and raise `reserved` to offer less.",
        )
    for name, stock in stocks.items():
        if stock.allocation_ratio != 1 and (provider.parent or name not in _SHARED):
            return Conflict(
                "provider.dedicated",
                f"The {name} of {provider.name} is never shared, so its allocation ratio stays 1.",
                "Raise `reserved` to offer less.",
            )
        if stock.capacity > MOST_UNITS or stock.reserved > stock.total:
            return Conflict(
                "provider.capacity",
                f"The capacity of {name} on {provider.name} must lie between 0 and {MOST_UNITS}.",
                "Give a smaller ratio, and reserve no more than the total.",
            )
    return None


def of_root(host: Host, stocks: Mapping[str, ProviderInventory], terms: Terms) -> ReservedCapacity:
    """Turn the inventories of a host's root provider into reserved capacity.

    What is reserved comes from pools where it is free for ever, as far as that goes. Cores come whole.
    """
    inventory = replace(host.inventory, holdback=ReservedCapacity(cards=host.inventory.holdback.cards))
    room = host_resources.lasting_room(replace(host, inventory=inventory), terms)
    installed = host_resources.installed(inventory)
    amounts: Counter[Pool] = Counter()
    scales: list[tuple[Pool, float]] = []
    for name, stock in sorted(stocks.items()):
        built_in = host_resources.built_in_ratio(name)
        pools = list(host_resources.pools_of(name, installed))
        plain = [pool for pool in pools if not pool.is_huge]
        for among, limits in ((plain, room), (plain, installed), (pools, installed)):
            owed = stock.reserved * built_in - host_resources.by_class(amounts, inventory)[name]
            amounts += _evenly(owed, {pool: limits[pool] - amounts[pool] for pool in among}, inventory)
        if stock.allocation_ratio != built_in:
            scales += ((pool, stock.allocation_ratio / built_in) for pool in plain)
    return replace(inventory.holdback, amounts=tuple(amounts.items()), scales=tuple(scales))


def _evenly(owed: int, limits: Amounts, inventory: Inventory) -> Counter[Pool]:
    taken: Counter[Pool] = Counter()
    for index, pool in enumerate(sorted(limits, key=limits.__getitem__)):
        size = host_resources.unit_size(pool, inventory)
        share = -(-owed // ((len(limits) - index) * size))
        taken[pool] = max(0, min(limits[pool], share))
        owed -= taken[pool] * size
    return taken


def of_cards(
    host: Host, address: str, stocks: Mapping[str, ProviderInventory]
) -> tuple[ReservedCapacity, list[str]]:
    """Turn the inventories of a card's provider into reserved capacity, and list the cards that are now clean.

    A client says that a used one-time-use card is clean by no longer reserving it. Of a PF's virtual functions,
    those that nobody holds are kept back first.
    """
    holdback, spent = host.inventory.holdback, host_resources.spent_units(host)
    kept, cleaned = set(holdback.cards), []
    for name, cards in host_resources.shown_cards(host)[address].items():
        units = [card.unit for card in reversed(cards)]
        units.sort(key=lambda unit: (unit not in spent, unit not in kept, unit in host.bindings))
        reserved, offered = units[: stocks[name].reserved], units[stocks[name].reserved :]
        kept = kept.union(set(reserved) - spent).difference(offered)
        cleaned += [unit.name for unit in offered if unit in spent]
    return replace(holdback, cards=tuple(sorted(kept))), cleaned
