"""Turns events into notices, and sends them."""

from moorage.core.clock import Instant
from moorage.services import outbox
from moorage.services.site import Site


def tick(site: Site) -> Instant | None:
    backlog = [outbox.collect(site), outbox.deliver(site)]
    return int(site.store.clock()) if any(backlog) else None
