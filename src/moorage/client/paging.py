"""Whole lists, from routes that answer a page at a time."""

from typing import Protocol, TypeVar

from moorage.client.connection import Connection, Query

PAGE_SIZE = 1000


class Identified(Protocol):
    @property
    def id(self) -> str | int: ...


T = TypeVar("T", bound=Identified)


def fetch_all(
    service: Connection, route: str, item: type[T], query: Query | None = None, *, page_size: int = PAGE_SIZE
) -> list[T]:
    items: list[T] = []
    while True:
        position = {"limit": page_size, "after": items[-1].id if items else None}
        page = service.get(route, list[item], {**(query or {}), **position})  # type: ignore[valid-type]
        items += page
        if len(page) < page_size:
            return items
