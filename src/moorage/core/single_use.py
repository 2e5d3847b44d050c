"""Whether one-time-use cards keep a request off a host, which no choice of window can mend."""

from moorage.core.cards import DeviceKind
from moorage.core.host import Host
from moorage.core.request import Request


def concerns(host: Host) -> bool:
    return bool(host.inventory.single_use or host.inventory.card_choice.dirty)


def obstacle(host: Host, request: Request) -> str | None:
    """It names no address or holder, as members read it."""
    inventory = host.inventory
    if request.shape and any(_wanted(card.kind, request) for card in inventory.card_choice.dirty):
        return "a used device waits to be cleaned. An administrator frees it with `moorage device clean`"
    claimed = (pool for pool in inventory.single_use if any(pool in claim.amounts for claim in host.claims))
    if any(_wanted(inventory.kinds[pool.variant], request) for pool in claimed):
        return (
            "another booking counts on a device that is for one use. "
            "It can be booked again once it has been used and cleaned"
        )
    return None


def _wanted(kind: DeviceKind, request: Request) -> bool:
    shape = request.shape
    if shape is None:
        return True
    return bool(shape.gpus and kind.gpu) or any(ask.alias.accepts(kind) for ask in shape.devices)
