"""What every request passes first: its size, its caller's rate, and a turn in its lane.

Reads, changes and agents each have a lane, and large bodies have their own, so a jam in one leaves the others moving.
All the lanes together are narrower than the pool of 40 threads, so those that need no turn always find one.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from moorage.api.authentication import POLL_ROUTE
from moorage.core.errors import MoorageError
from moorage.server import limits
from moorage.server.traffic import Lane, Rates
from moorage.services.base.site import Policy

LANE_WIDTH = 8
AGENTS_LANE_WIDTH = 2
"""Threads share one interpreter, so a wider lane is no faster, and leaves less to people."""
SMALL_BODY_BYTES = 64 * limits.KIB
MOST_AGENTS_WAITING = 20_000

_ALWAYS_ANSWERED = ("/healthz", "/metrics")
_UPLOADS = ("/v1/images/", "/v1/image-files/", "/v1/agent/saves/", "/ui/images")

Refuser = Callable[[Request, MoorageError], Response]


class Admission:
    def __init__(self, app: ASGIApp, policy: Policy, refusers: Mapping[str, Refuser]) -> None:
        """Wrap an application. `refusers` has, by the prefix of each API, what puts an error in its form."""
        self._app = app
        self._refusers = refusers
        self._rates = Rates(policy.rate_limit)
        self._reads, self._changes, self._large = (
            Lane(LANE_WIDTH, policy.queue_limit, policy.queue_patience_s) for _ in range(3)
        )
        self._agents, self._agents_large = (
            Lane(width, MOST_AGENTS_WAITING, policy.queue_patience_s)
            for width in (AGENTS_LANE_WIDTH, LANE_WIDTH)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        with ExitStack() as turn, suppress(ClientDisconnect):

            async def send_after_turn(message: Message) -> None:
                """The turn ends where the reply begins, so a slow reader keeps nobody waiting."""
                if message["type"] == "http.response.start":
                    turn.close()
                    if message["status"] in (429, 503):
                        MutableHeaders(scope=message).setdefault("retry-after", "1")
                await send(message)

            try:
                await self._app(scope, await self._admit(scope, receive, turn), send_after_turn)
            except _Stop as stop:
                if isinstance(stop.cause, MoorageError):
                    await self._refusal(Request(scope), stop.cause)(scope, receive, send_after_turn)

    async def _admit(self, scope: Scope, receive: Receive, turn: ExitStack) -> Receive:
        path, reads = scope["path"], scope["method"] in ("GET", "HEAD")
        headers = Headers(scope=scope)
        is_upload = scope["method"] == "PUT" and path.startswith(_UPLOADS)
        body = _Body(path, receive)
        try:
            limits.require_small_head(
                len(scope.get("raw_path") or path) + len(scope["query_string"]),
                sum(len(name) + len(value) for name, value in scope["headers"]),
            )
            if path not in _ALWAYS_ANSWERED:
                self._rates.charge(_caller(scope, headers), time.monotonic())
            if reads and path in (*_ALWAYS_ANSWERED, POLL_ROUTE):
                return receive
            if not is_upload:
                await body.read_ahead(headers)
            if path.startswith("/v1/agent/") and not is_upload:
                lane = self._agents if body.whole else self._agents_large
            else:
                lane = self._large if not body.whole else self._reads if reads else self._changes
            await lane.enter()
        except MoorageError as error:
            raise _Stop(error) from None
        turn.callback(lane.leave)
        return receive if is_upload else body.receive

    def _refusal(self, request: Request, error: MoorageError) -> Response:
        prefix = "/" + request.scope["path"].removeprefix("/").partition("/")[0]
        return self._refusers.get(prefix, self._refusers[""])(request, error)


class _Stop(BaseException):
    """Ends a request from inside a read of its body. The frameworks in between would reword an `Exception`."""

    def __init__(self, cause: MoorageError | ClientDisconnect) -> None:
        self.cause = cause


class _Body:
    """A small body is read before its turn, so that a slow sender takes none.

    The rest of a large one is read when the route asks for it, which is after it knows the caller.
    """

    def __init__(self, path: str, receive: Receive) -> None:
        self._path = path
        self._receive = receive
        self._bytes = bytearray()
        self._delivered = False
        self.whole = False

    async def read_ahead(self, headers: Headers) -> None:
        declared = headers.get("content-length", "")
        size = int(declared) if declared.isdecimal() else 0
        limits.require_small_body(self._path, size)
        if not size and "transfer-encoding" not in headers:
            self.whole = True
        elif size <= SMALL_BODY_BYTES:
            await self._read(enough=SMALL_BODY_BYTES)

    async def receive(self) -> Message:
        if self._delivered:
            return await self._receive()
        try:
            await self._read()
            body = bytes(self._bytes)
            limits.require_plain_json(body)
        except (MoorageError, ClientDisconnect) as cause:
            raise _Stop(cause) from None
        self._delivered = True
        return {"type": "http.request", "body": body}

    async def _read(self, enough: float = float("inf")) -> None:
        if self.whole:
            return
        try:
            async with asyncio.timeout(limits.BODY_PATIENCE_S):
                while not self.whole and len(self._bytes) <= enough:
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    self._bytes += message.get("body", b"")
                    self.whole = not message.get("more_body")
                    limits.require_small_body(self._path, len(self._bytes))
        except TimeoutError:
            raise limits.too_slow() from None


def _caller(scope: Scope, headers: Headers) -> int:
    """By credential where there is one, as a whole fleet may come from one address."""
    credential = headers.get("authorization", "").rpartition(" ")[2] or headers.get("x-auth-token")
    return hash(credential or headers.get("cookie") or (scope.get("client") or ("",))[0])
