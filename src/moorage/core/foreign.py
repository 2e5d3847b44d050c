"""Which units are used by VMs that are not Moorage's."""

from collections.abc import Iterator

from moorage.core.claims import Claim, Purpose
from moorage.core.device_state import ForeignGuest
from moorage.core.host import Host
from moorage.core.inventory import Inventory
from moorage.core.pools import Unit
from moorage.core.words import listed


def units_of(inventory: Inventory, guest: ForeignGuest) -> Iterator[Unit]:
    """One thread takes its whole core, and one function every card that cannot be used apart from it."""
    cpus = set(guest.cpus)
    yield from (unit for unit, core in inventory.cores.items() if cpus.intersection(core.cpus))
    devices = [device for device in inventory.machine.devices if device.address in guest.devices]
    for card in (*inventory.cards.values(), *inventory.card_choice.missing):
        if card.address in guest.devices or any(map(card.excludes, devices)):
            yield card.unit


def users(host: Host) -> dict[Unit, str]:
    """The name of a foreign VM on each unit that has one."""
    return {unit: guest.name for guest in host.devices.foreign for unit in units_of(host.inventory, guest)}


def clash(host: Host, claim: Claim) -> str | None:
    """A Placement client starts its own VMs on what it was allocated, so that is no clash."""
    if not host.devices.foreign or claim.purpose in (Purpose.FOREIGN, Purpose.ALLOCATION):
        return None
    used = users(host)
    shared = [f"{unit.kind} {unit.name}" for unit in host.units_of(claim) if unit in used]
    # The VM goes unnamed, as the claim's owner reads this.
    return f"A VM on {host.name} that is not Moorage's uses its {listed(shared)}." if shared else None
