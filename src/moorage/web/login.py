"""Logging in, by password or with a token, choosing a project, and logging out."""

import re
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import RedirectResponse

from moorage.core.errors import Unauthenticated, not_found
from moorage.services.identity import logins, tokens
from moorage.web import cookies, forms
from moorage.web.cookies import Cookie
from moorage.web.markup import ROOT, link
from moorage.web.visit import Anyone, Submitting, Visit, see
from moorage.wire.identity import Login

_OWN_PAGE = re.compile(rf"{ROOT}/[!-~]*")

router = APIRouter()


@router.get("/login")
def show_login(visit: Anyone) -> Response:
    known = cookies.read(visit.request)
    cookie = known or Cookie.for_stranger()
    after = visit.form.get("next") or visit.request.query_params.get("next", "")
    response = visit.render(
        "login", proof=cookie.proof, next=after, me=None, sign_on=visit.site.policy.sign_on
    )
    if known is None:
        cookies.write(visit.request, response, cookie)
    return response


@router.post("/login")
def log_in(stranger: Anyone, form: Annotated[forms.Fields, Depends(forms.read)]) -> Response:
    visit = replace(stranger, form=form)

    def enter() -> Response:
        cookie = _by_token(visit) if "token" in form else _by_password(visit)
        return entered(visit, cookie, form.get("next", ""))

    return visit.attempt(enter, show_login)


def entered(visit: Visit, cookie: Cookie, after: str) -> Response:
    """Open a session, and go to the page that was asked for, if that is one of this site's."""
    response = RedirectResponse(after if _OWN_PAGE.fullmatch(after) else link("calendar"), 303)
    cookies.write(visit.request, response, cookie)
    return response


@router.post("/logout")
def log_out(visit: Submitting) -> Response:
    """Log out. A pasted token has other uses, so it is forgotten and not revoked."""
    cookie = cookies.read(visit.request)
    if cookie and cookie.kind == "password":
        tokens.log_out(visit.site, visit.caller, cookie.secret)
    response = see("login", done="logged_out")
    cookies.write(visit.request, response, Cookie.for_stranger())
    return response


@router.post("/project")
def choose_project(visit: Submitting) -> Response:
    chosen = visit.form.get("project", "")
    if chosen not in visit.caller.roles:
        raise not_found("project", chosen)
    response = see("leases")
    cookies.write_project(visit.request, response, chosen)
    return response


def _by_password(visit: Visit) -> Cookie:
    login = forms.parse(Login, user=visit.form.get("user"), password=visit.form.get("password"))
    return Cookie("password", logins.log_in(visit.site, login, visit.address, "web").token)


def _by_token(visit: Visit) -> Cookie:
    try:
        return Cookie("pasted", logins.by_token(visit.site, visit.form["token"].strip()).secret)
    except Unauthenticated as error:
        raise Unauthenticated(error.code, error.message, "Ask an administrator for a new one.") from None
