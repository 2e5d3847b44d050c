"""Opening the database, and the one lock that orders all writes."""

import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa

from moorage.core.clock import Clock
from moorage.store import revision, schema
from moorage.store.backends import backend_for
from moorage.store.backends.base import busy
from moorage.store.fleet import FleetCache
from moorage.store.transactions import Reader, Writer

LOCK_TIMEOUT_S = 30
MIGRATION_TIMEOUT_S = 600
"""How long a replica that starts waits for another to bring the tables up to date."""


class Store:
    def __init__(self, url: str, clock: Clock) -> None:
        """Opens the database, and brings its tables up to date."""
        self.clock = clock
        self.on_commit: list[Callable[[Collection[int]], None]] = []
        """Called after each write, with the hosts that it touched."""
        self.on_lock: list[Callable[[float], None]] = []
        """Called with the seconds for which a write waited for the lock, whether it got it or not."""
        self.backend = backend_for(url)
        self._cache = FleetCache()
        # Writers queue here. SQLite's own waiting could starve one, and PostgreSQL's takes a connection each.
        self._turn = threading.Lock()
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        with self.backend.writing(MIGRATION_TIMEOUT_S) as connection:
            schema.migrate(connection)
            if connection.execute(revision.READ).first() is None:
                connection.execute(revision.table.insert().values(epoch=str(uuid.uuid4()), value=0))

    def close(self) -> None:
        self.backend.close()

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self.backend.reading() as connection:
            yield Reader(connection, int(self.clock()), self._cache)

    @contextmanager
    def write(self, actor: str) -> Iterator[Writer]:
        """All of it or none. No network call and no password hash belongs in here."""
        with self._locked() as connection:
            epoch, value = connection.execute(revision.BUMP).one()
            writer = Writer(connection, int(self.clock()), self._cache, (epoch, value), actor)
            yield writer
        for listener in self.on_commit:
            listener(writer.touched)

    @contextmanager
    def _locked(self) -> Iterator[sa.Connection]:
        began = time.monotonic()
        with ExitStack() as held:
            try:
                if not self._turn.acquire(timeout=LOCK_TIMEOUT_S):
                    raise busy()
                held.callback(self._turn.release)
                left_s = began + LOCK_TIMEOUT_S - time.monotonic()
                connection = held.enter_context(self.backend.writing(left_s))
            finally:
                for listener in self.on_lock:
                    listener(time.monotonic() - began)
            yield connection
