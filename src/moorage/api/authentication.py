"""Authenticates every request to the native API, before its body is read.

FastAPI reads and parses a body before it runs any dependency. Without this gate a stranger could make the
service hold a body, and would be told about its syntax. No answer is remembered, so a revocation holds from
the next request on, at every replica.
"""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from moorage.api import errors
from moorage.core.errors import MoorageError
from moorage.services.agents import enrolment
from moorage.services.base import access
from moorage.services.base.site import Site
from moorage.wire.base import PROJECT_HEADER

POLL_THREADS = 2
"""A thousand agents that wake at once queue for these. Each further one would take the interpreter from people."""
POLL_ROUTE = "/v1/agent/desired"

T = TypeVar("T")
Check = Callable[[Site, str | None], object]

_CHECKS: dict[str, Check | None] = {
    "/v1/login": None,
    "/v1/agent/join": enrolment.require_known_invitation,
    "/v1/agent/": enrolment.authenticate_host,
    "/v1/": access.authenticate,
    "/metrics": access.authenticate,
}
"""By the first prefix that matches."""


@dataclass(frozen=True, slots=True)
class Gate:
    app: ASGIApp
    site: Site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] == "http" and "proved" not in scope and (check := _check_of(scope["path"])):
            run = partial(for_a_poll, scope) if scope["path"] == POLL_ROUTE else run_in_threadpool
            prove = partial(_person, scope) if check is access.authenticate else check
            try:
                scope["proved"] = {check: await run(prove, self.site, token_in(scope))}
            except MoorageError as error:
                answer = errors.reply(error)
        await answer(scope, receive, send)


class Proved(HTTPBearer):
    """A dependency that gives what `check` returned at the gate. It fails on a route that `check` does not guard."""

    def __init__(self, check: Check) -> None:
        description = "A token from `moorage token add` or `POST /v1/login`."
        description += f" A user of several projects chooses one with the header `{PROJECT_HEADER}`."
        super().__init__(scheme_name="HTTPBearer", description=description)
        self._check = check

    async def __call__(self, request: HTTPConnection) -> Any:
        return request.scope["proved"][self._check]


async def for_a_poll(scope: Scope, work: Callable[..., T], *arguments: object) -> T:
    """Run blocking work for a long poll, on the threads that are kept for polls.

    The queue is the threads' own, so they work through it without waiting for the event loop in between.
    """
    in_context = partial(contextvars.copy_context().run, work, *arguments)
    return await asyncio.get_running_loop().run_in_executor(scope["app"].state.poll_threads, in_context)


def _person(scope: Scope, site: Site, token: str | None) -> access.Caller:
    project = unquote(Headers(scope=scope).get(PROJECT_HEADER, ""))
    caller = access.authenticate(site, token, project or None)
    access.require_method(caller, scope["method"], scope["path"])
    return caller


def token_in(scope: Scope) -> str | None:
    scheme, token = get_authorization_scheme_param(Headers(scope=scope).get("authorization"))
    return token if scheme.lower() == "bearer" else None


def _check_of(path: str) -> Check | None:
    return next((check for prefix, check in _CHECKS.items() if path.startswith(prefix)), None)
