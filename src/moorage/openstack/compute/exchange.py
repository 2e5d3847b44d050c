"""One request as the handlers see it, and the means to say what each microversion has."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import quote, urlencode

from fastapi import Depends, Request, Response, params
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams

from moorage.core.clock import Instant, iso
from moorage.core.errors import Invalid, MoorageError, NotFound, did_you_mean
from moorage.openstack import edge
from moorage.openstack.listing import bad_query, number
from moorage.openstack.microversions import Microversions, Version
from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.wire.base import RequestBody

LATEST = 87
VERSIONS = Microversions("compute", Version(2, 1), Version(2, LATEST), "x-openstack-nova-api-version")
PAGE = 1000
PAGING = ("limit", "marker")
SORTING = ("sort_key", "sort_dir")

T = TypeVar("T")
Json = dict[str, Any]

_FLAG: TypeAdapter[bool] = TypeAdapter(bool)


class NotServed(MoorageError):
    status = 501


@dataclass(frozen=True, slots=True)
class Since:
    """Marks a field of a `Form` that only these microversions have."""

    first: int
    last: int = LATEST


class Form(RequestBody):
    """A request's body, or a part of one."""

    def suited_to(self, minor: int) -> Self:
        for name in sorted(self.model_fields_set):
            field, value = type(self).model_fields[name], getattr(self, name)
            for span in (mark for mark in field.metadata if isinstance(mark, Since)):
                if not span.first <= minor <= span.last:
                    raise Invalid(
                        "request.invalid",
                        f"Microversion 2.{minor} has no field {field.alias or name}.",
                        f"Ask for one from 2.{span.first} to 2.{span.last}, or leave it out.",
                    )
            if isinstance(value, Form):
                value.suited_to(minor)
        return self


F = TypeVar("F", bound=Form)


@dataclass(frozen=True, slots=True)
class Call:
    site: Site
    caller: Caller
    minor: int
    """Of the microversion, whose major is always 2."""
    base: str
    path: str
    query: QueryParams
    body: bytes

    def read(self, form: type[F]) -> F:
        return edge.parse(form, self.body).suited_to(self.minor)

    def fields(self, values: Json, since: Mapping[str, int]) -> Json:
        """Return the values without the fields that a later microversion brought."""
        return {name: value for name, value in values.items() if since.get(name, 1) <= self.minor}

    def link(self, *parts: object) -> str:
        return "/".join([f"{self.base}/compute/v2.1", *(quote(str(part), safe="") for part in parts)])

    def links(self, collection: str, key: str, *relations: str) -> list[Json]:
        return [{"rel": relation, "href": self.link(collection, key)} for relation in relations]

    def flag(self, name: str) -> bool:
        """Read a true-or-false parameter of the query. One without a value is true."""
        try:
            return name in self.query and _FLAG.validate_python(self.query[name] or True)
        except ValidationError:
            raise bad_query(name, "true or false") from None

    def number(self, name: str) -> int:
        return number(name, self.query.get(name, "0"))

    def takes(self, *names: str) -> None:
        """Refuse any query parameter but these, from 2.75 on. Before that, Nova ignores unknown ones."""
        if self.minor >= 75 and (unknown := sorted(self.query.keys() - set(names))):
            hint = f"{did_you_mean(unknown[0], names)}It takes {', '.join(names) or 'none'}."
            raise Invalid("query.unknown", f"This route has no parameter '{unknown[0]}'.", hint)

    def in_order(self, items: Sequence[T], keys: Mapping[str, Callable[[T], Any]], direction: str) -> list[T]:
        """Sort items as the query asks. The first of `keys` is the default, and breaks ties."""
        names = self.query.getlist("sort_key") or [next(iter(keys))]
        directions = self.query.getlist("sort_dir") or [direction]
        _require_among("sort_key", names, keys)
        _require_among("sort_dir", directions, ("asc", "desc"))
        ordered = sorted(items, key=next(iter(keys.values())))
        if directions[0] == "desc":
            ordered.reverse()
        for name, way in reversed(list(zip(names, directions + directions[:1] * len(names), strict=False))):
            ordered.sort(key=keys[name], reverse=way == "desc")
        return ordered

    def page(
        self,
        name: str,
        items: Sequence[T],
        key: Callable[[T], object],
        view: Callable[[T], Json],
        since: int = 1,
        links: str = "",
    ) -> Response:
        if self.minor < since:
            return edge.reply({name: [view(item) for item in items]})
        keys = [str(key(item)) for item in items]
        marker = self.query.get("marker")
        if marker is not None and marker not in keys:
            raise bad_query("marker", f"one of the {name} that are listed")
        start = 0 if marker is None else keys.index(marker) + 1
        end = start + min(self.number("limit") if "limit" in self.query else PAGE, PAGE)
        body = {name: [view(item) for item in items[start:end]]}
        if start < end <= len(items):
            kept = [pair for pair in self.query.multi_items() if pair[0] != "marker"]
            href = f"{self.base}{self.path}?{urlencode([*kept, ('marker', keys[end - 1])])}"
            body[links or f"{name}_links"] = [{"rel": "next", "href": href}]
        return edge.reply(body)


async def _minor(request: Request) -> int:
    return VERSIONS.choose(request.headers).minor


Minor = Annotated[int, Depends(_minor)]


async def _call(
    minor: Minor,
    site: edge.TheSite,
    caller: edge.TheCaller,
    base: edge.BaseUrl,
    request: Request,
    body: edge.Body,
) -> Call:
    return Call(site, caller, minor, base, request.url.path, request.query_params, body)


TheCall = Annotated[Call, Depends(_call)]


def only(first: int, last: int = LATEST) -> list[params.Depends]:
    """Return the dependencies that limit a route to these microversions."""

    async def check(minor: Minor) -> None:
        if not first <= minor <= last:
            hint = f"It is served from 2.{first} to 2.{last}."
            raise NotFound("route.version", f"Microversion 2.{minor} has no such route.", hint)

    return [params.Depends(check)]


def empty(status: int) -> Response:
    return Response(status_code=status)


def stamp(instant: Instant | None) -> str | None:
    """Format a time as Nova does for all but a server's `created` and `updated`."""
    return None if instant is None else iso(instant).replace("Z", ".000000")


def as_bad_request(error: MoorageError) -> Invalid:
    """Turn an error into a 400, for cases where Nova answers so and the native API does not."""
    return Invalid(error.code, error.message, error.hint)


def _require_among(name: str, values: Sequence[str], allowed: Collection[str]) -> None:
    if not all(value in allowed for value in values):
        raise bad_query(name, f"one of {', '.join(allowed)}")
