"""Runs the controllers, each on a thread of its own, so that a slow one makes no lease late."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog

from moorage.controllers.registry import Controller
from moorage.core.errors import Unavailable
from moorage.services.base.site import Site

LEAST_PAUSE_S = 0.02
"""So that a step that keeps failing cannot spin."""
BURST_S = 0.2
"""Writes wake a controller no oftener than this. What is due at a known time does not wait for it."""

log = structlog.get_logger()


@contextmanager
def ticking(site: Site, controllers: Sequence[Controller]) -> Iterator[None]:
    stop = threading.Event()
    alarms = [threading.Event() for _ in controllers]
    threads = []
    for controller, alarm in zip(controllers, alarms, strict=True):
        if controller.after_writes:
            site.store.on_commit.append(lambda touched, alarm=alarm: alarm.set() if touched else None)  # type: ignore[misc]
        threads.append(
            threading.Thread(
                target=_run, args=(site, controller, alarm, stop), name=controller.name, daemon=True
            )
        )
        threads[-1].start()
    try:
        yield
    finally:
        for event in (stop, *alarms):
            event.set()
        for thread in threads:
            thread.join()


def _run(site: Site, controller: Controller, alarm: threading.Event, stop: threading.Event) -> None:
    site.meters.expect_tick(controller.name, within_s=0)
    trouble = None
    while not stop.is_set():
        pause = controller.period_s
        while site.rush.locked() and not controller.pressing:
            time.sleep(BURST_S)
        try:
            if (wake_at := controller.tick(site)) is not None:
                pause = min(pause, wake_at - site.store.clock())
            site.meters.expect_tick(controller.name, within_s=max(pause, LEAST_PAUSE_S))
            trouble = None
        except Unavailable as error:
            # While the database is away, every tick fails alike.
            site.meters.controller_failures.inc()
            if trouble != error.code:
                log.error(
                    "controller.failed", controller=controller.name, reason=error.message, hint=error.hint
                )
            trouble = error.code
        except Exception:
            site.meters.controller_failures.inc()
            log.exception("controller.failed", controller=controller.name)
        deaf_s = max(LEAST_PAUSE_S, min(pause, BURST_S))
        if not stop.wait(deaf_s) and alarm.wait(pause - deaf_s):
            alarm.clear()
