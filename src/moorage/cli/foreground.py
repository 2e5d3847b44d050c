"""What long-running commands share: a log on standard error, and a clean end on a signal."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import structlog


def log_to_stderr(*, quiet: bool = False) -> None:
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning" if quiet else "info"),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%Y-%m-%d %H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
            ),
        ],
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


@contextmanager
def foreground(*, quiet: bool = False) -> Iterator[threading.Event]:
    """Gives an event that SIGINT and SIGTERM set."""
    log_to_stderr(quiet=quiet)
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        # From another thread, since the code that was interrupted may hold the event's lock.
        threading.Thread(target=stop.set).start()

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
