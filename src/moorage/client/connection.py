"""HTTP calls that take and give wire models, and raise the service's own errors."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from moorage.core import errors
from moorage.wire.base import ErrorReply

T = TypeVar("T")
Query = Mapping[str, str | int | bool | None]

_ERRORS = {kind.status: kind for kind in errors.MoorageError.__subclasses__()}


def path(*segments: str) -> str:
    """A native route. Each segment is quoted, and one that would lead to another route is refused."""
    for segment in segments:
        if segment in ("", ".", "..") or "/" in segment or not segment.isprintable():
            raise errors.Invalid(
                "name.invalid",
                f"{segment!r} is not a name or an id.",
                "A name is not empty, does not begin with '.', and has no '/' or control characters.",
            )
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


class Connection:
    def __init__(self, url: str, token: str | None, *, http: httpx2.Client | None = None) -> None:
        self.url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = http or httpx2.Client(timeout=httpx2.Timeout(60, connect=5))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def get(self, route: str, reply: type[T], query: Query | None = None) -> T:
        return self.read(self.send("GET", route, query=query), reply)

    def call(self, method: str, route: str, body: BaseModel | None, reply: type[T]) -> T:
        return self.read(self.send(method, route, body), reply)

    def send(
        self,
        method: str,
        route: str,
        body: BaseModel | Iterable[bytes] | None = None,
        query: Query | None = None,
    ) -> httpx2.Response:
        with self.stream(method, route, body, query) as response:
            response.read()
            return response

    @contextmanager
    def stream(
        self,
        method: str,
        route: str,
        body: BaseModel | Iterable[bytes] | None = None,
        query: Query | None = None,
    ) -> Iterator[httpx2.Response]:
        headers = dict(self._headers)
        if isinstance(body, BaseModel):
            headers["Content-Type"] = "application/json"
        content = body.model_dump_json(exclude_unset=True) if isinstance(body, BaseModel) else body
        params = {key: value for key, value in (query or {}).items() if value is not None}
        try:
            with self._http.stream(
                method, self.url + route, content=content, params=params, headers=headers
            ) as reply:
                if not reply.is_success:
                    raise self._failure(reply)
                yield reply
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise errors.Unavailable(
                "server.unreachable",
                f"Cannot reach Moorage at {self.url}: {str(error) or type(error).__name__}.",
                "Check that `moorage serve` is running and that the address is right.",
            ) from error

    def read(self, response: httpx2.Response, reply: type[T]) -> T:
        try:
            value: T = _adapter(reply).validate_json(response.content)  # type: ignore[arg-type]
        except ValidationError as error:
            raise self._stranger(response) from error
        return value

    def _failure(self, response: httpx2.Response) -> errors.MoorageError:
        try:
            body = ErrorReply.model_validate_json(response.read()).error
        except ValidationError:
            return self._stranger(response)
        kind = _ERRORS.get(response.status_code, errors.MoorageError)
        return kind(body.code, body.message, body.hint, body.model_extra)

    def _stranger(self, response: httpx2.Response) -> errors.Unavailable:
        return errors.Unavailable(
            "server.unexpected_reply",
            f"{self.url} answered HTTP {response.status_code}, but not as Moorage does.",
            "Check the address, and any proxy in between.",
        )


@functools.cache
def _adapter(reply: type) -> TypeAdapter[Any]:
    return TypeAdapter(reply)
