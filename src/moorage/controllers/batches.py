"""Acting on many objects with few commits, so that one which fails blocks no other."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import TypeVar

import structlog

from moorage.services.base.site import SYSTEM, Site
from moorage.store.transactions import Writer

BATCH = 100
BATCH_S = 0.1
"""A batch ends after so many objects or so much time, so that other writes get their turn in between."""

CROWD = 100
"""Objects that are acted on as one. A booking waits for one such write."""

T = TypeVar("T")
log = structlog.get_logger()


def in_batches(
    site: Site, keys: Sequence[T], act: Callable[[Writer, T], object], *, urgent: bool = False
) -> None:
    left = deque(keys)
    while left:
        with site.store.write(SYSTEM, urgent=urgent) as tx:
            until = time.monotonic() + BATCH_S
            for _ in range(min(BATCH, len(left))):
                key = left.popleft()
                try:
                    with tx.attempt():
                        act(tx, key)
                except Exception:
                    site.meters.controller_failures.inc()
                    log.exception("controller.step_failed", key=key)
                if time.monotonic() > until:
                    break


def all_together(
    site: Site, keys: Sequence[T], act: Callable[[Writer, Sequence[T]], object], *, urgent: bool = False
) -> None:
    """Act on many objects in one call, for work that is far cheaper in bulk.

    If that fails, each is tried alone, and those that fail are logged. People's writes get their turn in between, but
    agents hear the news once all are done, as the first to answer would slow down the rest.
    """
    with site.rush if len(keys) > CROWD else nullcontext():
        for first in range(0, len(keys), CROWD):
            crowd = keys[first : first + CROWD]
            with site.store.write(SYSTEM, urgent=urgent) as tx, suppress(Exception), tx.attempt():
                act(tx, crowd)
                crowd = []
            in_batches(site, crowd, lambda tx, key: act(tx, [key]), urgent=urgent)
