"""Blazar's dates, all in UTC: minutes on the way in, and two other forms on the way out."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BeforeValidator

from moorage.core.clock import Instant

_TYPED = "%Y-%m-%d %H:%M"


def _read(value: object) -> object:
    if value == "now":
        return value
    try:
        return max(0, int(datetime.strptime(str(value), _TYPED).replace(tzinfo=UTC).timestamp()))
    except ValueError:
        raise ValueError("write a date as 2027-03-04 09:00, in UTC, or as now") from None


Date = Annotated[int | Literal["now"], BeforeValidator(_read)]
"""`now` is the present minute."""


def typed(instant: Instant) -> str:
    return _text(instant)[:16]


@lru_cache(maxsize=4096)
def date(instant: Instant) -> str:
    """The client cannot read one without the fraction."""
    return _text(instant).replace(" ", "T") + ".000000"


@lru_cache(maxsize=4096)
def stamp(instant: Instant) -> str:
    """For `created_at` and `updated_at`."""
    return _text(instant)


def _text(instant: Instant) -> str:
    return datetime.fromtimestamp(instant, UTC).isoformat(" ")[:19]
