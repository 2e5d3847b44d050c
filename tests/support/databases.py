"""Which database a lab or a service gets when its test names none. `tests/conftest.py` decides."""

from contextlib import contextmanager

_choices = []


def url_for(folder):
    """None for SQLite. A service that is started again in the same folder finds its database again."""
    server, urls = _choices[-1] if _choices else (None, {})
    if server and folder not in urls:
        urls[folder] = server.database()
    return urls.get(folder)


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
