"""Notices, their destinations, and calendar feeds."""

from typing import Annotated

from pydantic import Field

from moorage.wire.base import Line, Reply, RequestBody


class NewDestination(RequestBody):
    """For the caller's own notices, unless one of `site`, `project` and `user` is given."""

    target: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00-\x1f]+$", repr=False)]
    """A mail address or, from an administrator, a webhook's or an Apprise URL."""
    site: bool = False
    project: Line | None = None
    user: Line | None = None


class Destination(Reply):
    id: str
    target: str
    """A mail address, or as much of a URL as holds no secret."""
    project: str | None
    user: str | None
    """With neither this nor `project`, it hears of the whole site."""
    waiting: int
    """Notices in the outbox."""
    replaced: str | None = None
    """In the answer to adding it: the user's earlier mail address, which gets no more notices."""


class Feed(Reply):
    url: str
    """Whoever has it can read the user's leases. It is shown only this once."""
