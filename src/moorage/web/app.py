"""The pages' place on the port, their headers, and what a failure looks like."""

from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from moorage import logs
from moorage.core.errors import MoorageError, NotFound, Unauthenticated
from moorage.services.base.site import Site
from moorage.web import (
    account,
    booking,
    calendar,
    disks,
    forms,
    hosts,
    images,
    invitations,
    jobs,
    leases,
    lending,
    login,
    machine_sets,
    operating,
    people,
    projects,
    queue,
    reference,
    series,
    sign_on,
    usage,
    users,
    vms,
)
from moorage.web.assets import Assets
from moorage.web.markup import ROOT, link
from moorage.web.once import acting_once
from moorage.web.policy import POLICY
from moorage.web.versions import Unchanged
from moorage.web.visit import Visit, anonymous, arrive

_HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
}
_PAGES = (
    login,
    sign_on,
    calendar,
    booking,
    leases,
    series,
    jobs,
    vms,
    disks,
    hosts,
    images,
    account,
    people,
    users,
    projects,
    queue,
    invitations,
    lending,
    operating,
    machine_sets,
    usage,
    reference,
)


def _all_routes() -> APIRouter:
    """Gather the routes of all pages. Each form is wrapped here, so that none can be left out."""
    router = APIRouter()
    for route in (route for module in _PAGES for route in module.router.routes):
        assert isinstance(route, APIRoute)
        handler = route.endpoint if route.methods == {"GET"} else acting_once(route.endpoint)
        router.add_api_route(route.path, handler, methods=route.methods)
    return router


_ROUTER = _all_routes()


def mount(app: FastAPI, site: Site) -> None:
    pages = FastAPI(openapi_url=None, redirect_slashes=False)
    pages.state.site = site
    pages.state.api_schema = app.openapi
    _answer_failures(pages)
    app.state.refusers[ROOT] = partial(_refuse, site)
    pages.include_router(_ROUTER)
    app.router.routes += [
        *(Route(path, _to_calendar, include_in_schema=False) for path in ("/", ROOT, f"{ROOT}/")),
        Mount(f"{ROOT}/static", _Stamped(Assets(), "no-cache")),
        Mount(ROOT, _Stamped(pages, "no-store")),
    ]


def _refuse(site: Site, request: Request, error: MoorageError) -> Response:
    """For a request that is turned away before it gets here."""
    response = Visit(request, site).refused(error).render("failure")
    response.headers.update({**_HEADERS, "cache-control": "no-store"})
    return response


async def _to_calendar(_: Request) -> Response:
    return RedirectResponse(link("calendar"), 303)


@dataclass(frozen=True, slots=True)
class _Stamped:
    app: ASGIApp
    caching: str

    @property
    def routes(self) -> list[BaseRoute]:
        return getattr(self.app, "routes", [])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in {**_HEADERS, "cache-control": self.caching}.items():
                    headers.setdefault(name, value)
            await send(message)

        await self.app(scope, receive, send_stamped)


def _page_of_form(path: str) -> str:
    """Return the nearest page above a form's address, which is where a browser stands after a refusal."""
    shown = [r.path_regex for r in _ROUTER.routes if isinstance(r, APIRoute) and r.methods == {"GET"}]
    parts = path.removeprefix(f"{ROOT}/").split("/")
    while parts and not any(pattern.match("/" + "/".join(parts)) for pattern in shown):
        parts.pop()
    return link(*parts)


def _answer_failures(pages: FastAPI) -> None:
    def page(request: Request, error: MoorageError) -> Response:
        # After a fault, asking the database who this is could fail too.
        visit = arrive(request) if error.status < 500 else anonymous(request)
        return visit.refused(error).render("failure")

    @pages.exception_handler(Unchanged)
    def unchanged(request: Request, _: Unchanged) -> Response:
        return Response(status_code=304)

    @pages.exception_handler(Unauthenticated)
    def stranger(request: Request, error: Unauthenticated) -> Response:
        here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(link("login", next=here if request.method == "GET" else None), 303)

    @pages.exception_handler(MoorageError)
    def known(request: Request, error: MoorageError) -> Response:
        return page(request, error)

    @pages.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        return page(request, forms.malformed(error.errors()))

    @pages.exception_handler(HTTPException)
    def unrouted(request: Request, error: HTTPException) -> Response:
        if error.status_code == 405 and request.method == "GET":
            return RedirectResponse(_page_of_form(request.url.path), 303)
        missing = NotFound("page.not_found", "There is no such page.", "Start again from the calendar.")
        return page(request, missing)

    @pages.exception_handler(Exception)
    def unexpected(request: Request, _: Exception) -> Response:
        return page(request, logs.own_fault())
