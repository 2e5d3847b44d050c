"""Keeping one object's failure from stopping a controller's tick."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from moorage.core.errors import Unavailable
from moorage.services.base.site import Site

log = structlog.get_logger()


@contextmanager
def logging_failure(site: Site, key: str) -> Iterator[None]:
    """Count and log a failure of the step for one object, and go on."""
    try:
        yield
    except Unavailable:
        raise  # It says nothing of the object, so the next tick tries again.
    except Exception:
        site.meters.controller_failures.inc()
        log.exception("controller.step_failed", key=key)
