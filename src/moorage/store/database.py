"""Opening the database, and the one lock that orders all writes."""

import sqlite3
import threading
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from moorage.core.clock import Clock
from moorage.core.errors import Invalid, Unavailable
from moorage.store import revision, schema
from moorage.store.fleet import FleetCache
from moorage.store.transactions import Reader, Writer

LOCK_TIMEOUT_S = 30


class Store:
    def __init__(self, url: str, clock: Clock) -> None:
        """Opens the database, and brings its tables up to date."""
        self.clock = clock
        self.on_commit: list[Callable[[Collection[int]], None]] = []
        """Called after each write, with the hosts that it touched."""
        self._engine = _engine(url)
        self._cache = FleetCache()
        # SQLite's own waiting sleeps and retries, so under load one writer could starve.
        self._turn = threading.Lock()
        with self._transaction("BEGIN IMMEDIATE") as connection:
            schema.migrate(connection)
            if connection.execute(revision.READ).first() is None:
                connection.execute(revision.table.insert().values(epoch=str(uuid.uuid4()), value=0))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self._transaction("BEGIN") as connection:
            yield Reader(connection, int(self.clock()), self._cache)

    @contextmanager
    def write(self, actor: str) -> Iterator[Writer]:
        """All of it or none. No network call and no password hash belongs in here."""
        if not self._turn.acquire(timeout=LOCK_TIMEOUT_S):
            raise Unavailable(
                "server.busy", "The service is too busy to take a change.", "Try again shortly."
            )
        try:
            with self._transaction("BEGIN IMMEDIATE") as connection:
                epoch, value = connection.execute(revision.BUMP).one()
                writer = Writer(connection, int(self.clock()), self._cache, (epoch, value), actor)
                yield writer
        finally:
            self._turn.release()
        for listener in self.on_commit:
            listener(writer.touched)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except sa.exc.DatabaseError as error:
            if type(error.orig) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise
            raise Unavailable(
                "database.unavailable",
                f"The database cannot be used: {error.orig}. Nothing was changed.",
                "Check the file, its permissions and the room on its disk, then try again.",
            ) from error


def _engine(url: str) -> sa.Engine:
    if not url.startswith("sqlite:///") or url.endswith((":memory:", "///")):
        raise Invalid(
            "database.url",
            "Only a SQLite file is supported as the database.",
            "Give a URL like sqlite:////var/lib/moorage/moorage.db",
        )
    # The driver's own transaction handling is switched off: it would begin too late to give a snapshot.
    engine = sa.create_engine(
        url, connect_args={"isolation_level": None, "timeout": LOCK_TIMEOUT_S}, pool_size=16, max_overflow=-1
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine
