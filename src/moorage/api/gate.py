"""Turns strangers away before their request's body is read.

FastAPI reads and parses a body before it runs any dependency. Without this gate a stranger could make the
service hold a body of any size, and would be told about its syntax. The routes still authenticate for themselves.
"""

from collections.abc import Callable
from dataclasses import dataclass

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security.utils import get_authorization_scheme_param
from starlette.types import ASGIApp, Receive, Scope, Send

from moorage.api import errors
from moorage.core.errors import MoorageError
from moorage.services import access, enrolment
from moorage.services.site import Site

_CHECKS: dict[str, Callable[[Site, str | None], object] | None] = {
    "/v1/login": None,
    "/v1/agent/join": enrolment.require_known_invitation,
    "/v1/agent/": enrolment.authenticate_host,
    "/v1/": access.authenticate,
}
"""By the first prefix that matches."""


@dataclass(frozen=True, slots=True)
class Gate:
    app: ASGIApp
    site: Site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] == "http" and scope["method"] != "GET":
            check = next(
                (check for prefix, check in _CHECKS.items() if scope["path"].startswith(prefix)), None
            )
            _, token = get_authorization_scheme_param(Request(scope).headers.get("Authorization"))
            try:
                if check:
                    await run_in_threadpool(check, self.site, token)
            except MoorageError as error:
                answer = errors.reply(error)
        await answer(scope, receive, send)
