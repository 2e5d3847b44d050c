"""How a host's pools and cards read in Placement's words."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from moorage.core.capacity.cards import Card
from moorage.core.capacity.inventory import SHARED_VCPUS_PER_THREAD, Inventory
from moorage.core.capacity.pools import DEDICATED, DISK, MISSING, Amounts, Pool, Resource, Unit
from moorage.core.clock import FOREVER, Window
from moorage.core.ledger import foreign_vms
from moorage.core.ledger.calendar import Terms
from moorage.core.ledger.host import Host

CLASS_OF = {
    Resource.CORES: "PCPU",
    Resource.ISOLATED_CORES: "PCPU",
    Resource.SHARED_VCPUS: "VCPU",
    Resource.MEMORY: "MEMORY_MB",
    Resource.DISK: "DISK_GB",
}


def unit_size(pool: Pool, inventory: Inventory) -> int:
    """How much of its class one unit of a pool is. The ledger counts cores, and Placement their threads."""
    if pool.resource not in DEDICATED:
        return 1
    if pool.variant == MISSING:
        return max(len(core.cpus) for core in inventory.machine.cores)
    return int(pool.variant)


def built_in_ratio(name: str) -> int:
    """The overcommit of a class that the ledger's own amounts already include."""
    return SHARED_VCPUS_PER_THREAD if name == "VCPU" else 1


def by_class(amounts: Amounts, inventory: Inventory) -> Counter[str]:
    """Add up amounts by resource class. Cards are left out, as they count on providers of their own."""
    sums: Counter[str] = Counter()
    for pool, amount in amounts.items():
        if pool.resource in CLASS_OF:
            sums[CLASS_OF[pool.resource]] += amount * unit_size(pool, inventory)
    return sums


def pools_of(name: str, amounts: Amounts) -> Iterator[Pool]:
    return (pool for pool in amounts if CLASS_OF.get(pool.resource) == name)


def installed(inventory: Inventory) -> Amounts:
    """Return a host's amounts, with the disk, before any is kept back."""
    return +Counter({**inventory.gross, DISK: inventory.machine.disk_gib or 0})


def shown_cards(host: Host) -> dict[str, dict[str, list[Card]]]:
    """Return the cards that Placement shows, by their provider's address and then by class.

    The provider of a virtual function is that of its parent. A card that is missing while held, or waits to be
    cleaned, keeps its provider.
    """
    choice = host.inventory.card_choice
    cards: dict[str, dict[str, list[Card]]] = defaultdict(dict)
    if host.report_in_placement:
        for card in sorted((*choice.offered, *choice.missing, *choice.dirty), key=lambda card: card.address):
            cards[card.counts_on].setdefault(card.kind.resource_class, []).append(card)
    return dict(cards)


def idle_units(host: Host) -> dict[Unit, Pool]:
    """Return the units that nobody holds. A card that a foreign VM uses is busy even without an allocation."""
    busy = {*host.bindings, *(unit for unit in foreign_vms.users(host) if unit.kind == "device")}
    return {unit: pool for unit, pool in host.inventory.pool_of.items() if unit not in busy}


def spent_units(host: Host) -> set[Unit]:
    """Return the one-time-use cards that count as reserved, from their first use until they are cleaned."""
    return {card.unit for card in host.devices.spent}


def lasting_room(host: Host, terms: Terms) -> Counter[Pool]:
    """What stays free from now on for ever."""
    calendar = host.calendar(terms)
    *room, _ = calendar.room(Window(terms.now, FOREVER))
    hardware = dict(zip(host.inventory.capacity, room, strict=True))
    return Counter({**hardware, DISK: calendar.disk_gib(terms.now, FOREVER)})


def allocatable(host: Host, terms: Terms) -> Counter[Pool]:
    return Counter() if closed(host) else lasting_room(host, terms)


def closed(host: Host) -> str | None:
    """Why the host takes no new allocation."""
    if not host.mode.allows(open_ended=True):
        return f"is {host.mode}, so it takes leases only"
    if host.down:
        return f"is {host.state}"
    return "is cordoned" if host.cordoned else "is stuck" if host.stuck else None
