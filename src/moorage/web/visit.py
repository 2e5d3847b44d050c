"""What a page is handed: the site, who is looking, and the ways to answer them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from moorage.core.errors import Forbidden, MoorageError, Unauthenticated
from moorage.services.base import access
from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.services.identity import user_views
from moorage.services.reporting import first_steps
from moorage.web import cookies, forms, versions
from moorage.web.markup import link, templates


@dataclass(frozen=True)
class Visit:
    request: Request
    site: Site
    caller: Caller | None = None
    form: forms.Fields = field(default_factory=dict, repr=False)
    problem: MoorageError | None = None
    version: str = ""
    """Names the state that the page is about to show. See `versions`."""

    @property
    def token(self) -> str:
        cookie = cookies.read(self.request)
        return cookie.secret if cookie else ""

    @property
    def address(self) -> str:
        return self.request.client.host if self.request.client else ""

    @property
    def base_url(self) -> str:
        """The public URL if one is set, else the address that the browser used."""
        scheme = "https" if cookies.is_https(self.request) else "http"
        return self.site.url if self.site.url_is_public else f"{scheme}://{self.request.url.netloc}"

    def refused(self, problem: MoorageError) -> Self:
        return replace(self, problem=problem)

    def render(self, template: str, **values: object) -> Response:
        cookie = cookies.read(self.request)
        common = {
            "me": self.caller,
            "my_projects": user_views.choice_of_projects(self.site, self.caller) if self.caller else {},
            "first_steps": first_steps.progress(self.site, self.caller) if self.caller else None,
            "proof": cookie.proof if cookie else "",
            "showing": self.site.new_id(),
            "version": self.version,
            "refreshable": self.caller is not None and self.request.method == "GET",
            "form": self.form,
            "problem": self.problem,
            "done": self.request.query_params.get("done"),
            "now": int(self.site.store.clock()),
        }
        page = templates.get_template(f"{template}.html").render(common | values)
        if self.problem is None:
            return HTMLResponse(page)
        return HTMLResponse(page, self.problem.status, self.problem.headers)

    def attempt(self, change: Callable[[], Response], page: Callable[[Self], Response]) -> Response:
        """Make a change. If it is refused, show the form's own page again, with the cause and with what was typed."""
        try:
            return change()
        except MoorageError as problem:
            return page(self.refused(problem))


@dataclass(frozen=True)
class UserVisit(Visit):
    caller: Caller = field(kw_only=True)


def see(*parts: str, done: str | None = None) -> Response:
    """Redirect after a change, so that reloading does not repeat it. `done` names a sentence in the layout."""
    return RedirectResponse(link(*parts, done=done), 303)


def anonymous(request: Request) -> Visit:
    """Return a visit without asking the database who is there."""
    return Visit(request, request.app.state.site)


def arrive(request: Request) -> Visit:
    with suppress(Unauthenticated, Forbidden):
        return _identify(request)
    return anonymous(request)


def _identify(request: Request) -> UserVisit:
    visit = anonymous(request)
    caller = access.authenticate(visit.site, visit.token)
    if (chosen := cookies.project_in(request)) in caller.roles:
        caller = caller.within(chosen)
    access.require_method(caller, request.method, request.url.path)
    return UserVisit(request, visit.site, caller=caller, version=versions.current(visit.site, caller))


def _look(request: Request) -> UserVisit:
    visit = _identify(request)
    versions.require_news(request, visit.version)
    return visit


Anyone = Annotated[Visit, Depends(arrive)]
Looking = Annotated[UserVisit, Depends(_look)]


async def _submit(visit: Annotated[UserVisit, Depends(_identify)]) -> UserVisit:
    return replace(visit, form=await forms.read(visit.request))


def _upload(visit: Annotated[UserVisit, Depends(_identify)]) -> UserVisit:
    return replace(visit, form=forms.read_beside_file(visit.request))


Submitting = Annotated[UserVisit, Depends(_submit)]
Uploading = Annotated[UserVisit, Depends(_upload)]
"""For a form with a file. The request's body is that file, and is still unread."""
