"""Room for the connections of a large fleet, at either of their ends."""

import resource
from contextlib import suppress


def allow_many_files() -> None:
    """Each agent holds two connections, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
