"""Which database a lab or a service gets when its test names none. `tests/conftest.py` decides."""

import functools
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager

from moorage.store.database import Store

_choices = []


def url_for(folder):
    """None for SQLite. A service that is started again in the same folder finds its database again."""
    server, urls = _choices[-1] if _choices else (None, {})
    if server and folder not in urls:
        urls[folder] = server.database()
    return urls.get(folder)


def lay_out(file):
    """Give a new SQLite database its tables, which a migration would make far more slowly."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(0o600)
    file.write_bytes(_empty_tables())


@functools.cache
def _empty_tables():
    with tempfile.NamedTemporaryFile() as file:
        Store(f"sqlite:///{file.name}", time.time).close()
        with closing(sqlite3.connect(file.name)) as connection, connection:
            connection.execute("DELETE FROM revision")
        return file.read()


@contextmanager
def using(server):
    """A PostgreSQL server, or None for SQLite."""
    _choices.append((server, urls := {}))
    try:
        yield
    finally:
        _choices.pop()
        for url in urls.values():
            server.drop(url)
