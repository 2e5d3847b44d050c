"""Filtering, sorting and paging a short list by a query, as Glance and Neutron do.

A parameter is honoured or refused. One that was ignored would hand a client things that it did not ask for.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from moorage.core.errors import Invalid, did_you_mean

View = Mapping[str, Any]
Filter = Callable[[View, Sequence[str]], bool]
"""Tells whether a view passes, given all the values of one parameter."""

_CONTROLS = ("limit", "marker", "sort", "sort_key", "sort_dir", "fields")


@dataclass(frozen=True, slots=True)
class Page:
    views: Sequence[View]
    next_query: str | None


def page(
    views: Sequence[View], query: QueryParams, fields: Collection[str], filters: Mapping[str, Filter]
) -> Page:
    """Return what a query selects. A parameter that names one of `fields` keeps the views with one of its values."""
    known = [*fields, *filters, *_CONTROLS]
    for name in query:
        if name not in known:
            hint = f"{did_you_mean(name, known)}It takes {', '.join(sorted(set(known)))}."
            raise Invalid("query.unknown", f"This list has no parameter '{name}'.", hint)
        texts = query.getlist(name)
        if name in filters:
            views = [view for view in views if filters[name](view, texts)]
        elif name in fields:
            views = [view for view in views if has(view[name], texts)]
    views = _in_order(views, query, fields)
    ids, marker = [view["id"] for view in views], query.get("marker")
    if marker is not None and marker not in ids:
        raise bad_query("marker", "the id of something that is listed")
    start = 0 if marker is None else ids.index(marker) + 1
    end = start + number("limit", query["limit"]) if "limit" in query else len(views)
    kept = [pair for pair in query.multi_items() if pair[0] != "marker"]
    more = start < end < len(views)
    return Page(views[start:end], urlencode([*kept, ("marker", ids[end - 1])]) if more else None)


def has(value: object, texts: Sequence[str]) -> bool:
    """Tell whether a value, or an item of a list, is among those that a parameter gives."""
    if isinstance(value, list):
        return any(has(item, texts) for item in value)
    wanted = {each for text in texts for each in (text[3:].split(",") if text.startswith("in:") else [text])}
    return str(value) in wanted or (isinstance(value, bool) and str(value).lower() in wanted)


def number(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise bad_query(name, "a whole number")
    return int(text)


def _in_order(views: Sequence[View], query: QueryParams, fields: Collection[str]) -> list[View]:
    """Sort by `sort=name:asc,size`, or by `sort_key` and `sort_dir`. Glance's default is descending."""
    ways = query.getlist("sort_dir") or ["desc"]
    keys = query.getlist("sort_key") or (["name"] if "sort_dir" in query else [])
    orders = list(zip(keys, ways + ways[-1:] * len(keys), strict=False))
    for part in filter(None, query.get("sort", "").split(",")):
        key, _, way = part.partition(":")
        orders.append((key.strip(), way.strip() or "desc"))
    ordered = list(views)
    for key, way in reversed(orders):
        if key not in fields or way not in ("asc", "desc"):
            raise bad_query("sort", f"one of {', '.join(fields)}, with asc or desc")
        ordered.sort(key=lambda view: _rank(view[key]), reverse=way == "desc")
    return ordered


def _rank(value: object) -> tuple[bool, int, str]:
    return value is not None, value if isinstance(value, int) else 0, str(value)


def bad_query(name: str, expected: str) -> Invalid:
    return Invalid(
        "query.invalid", f"The parameter {name} must be {expected}.", "Correct it, or leave it out."
    )
