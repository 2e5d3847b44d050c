"""The way to the site's OpenID provider and back, to log in or to connect a local account."""

import hmac
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from moorage.core.errors import MoorageError, Unauthenticated
from moorage.services.identity import sign_on
from moorage.services.identity.sign_on import Flow
from moorage.web import account, cookies, login
from moorage.web.cookies import Cookie
from moorage.web.markup import link
from moorage.web.visit import Anyone, Submitting, Visit

router = APIRouter()


@router.get("/sign-on")
def leave(visit: Anyone, next: str = "") -> Response:
    def redirect() -> Response:
        flow = Flow(_way_back(visit))
        response = RedirectResponse(sign_on.authorization_url(visit.site, flow), 303)
        cookies.write_flow(
            visit.request, response, urlencode({"verifier": flow.verifier, "next": next[:1000]})
        )
        return response

    return visit.attempt(redirect, login.show_login)


@router.post("/account/sign-on")
def leave_to_connect(visit: Submitting) -> Response:
    def show_link() -> Response:
        flow, password = Flow(_way_back(visit)), visit.form.get("password", "")
        ticket = sign_on.leave_to_connect(visit.site, visit.caller, password, visit.address, flow)
        # The pages' policy lets no form lead to another site, not even by a redirect.
        response = visit.render("sign_on", url=sign_on.authorization_url(visit.site, flow))
        kept = {"verifier": flow.verifier, "ticket": ticket, "next": link("account")}
        cookies.write_flow(visit.request, response, urlencode(kept))
        return response

    return visit.attempt(show_link, account.show_account)


@router.get("/sign-on/back")
def come_back(visit: Anyone, state: str = "", code: str = "", error: str = "") -> Response:
    kept = dict(parse_qsl(cookies.read_flow(visit.request)))
    flow = Flow(_way_back(visit), kept.get("verifier", ""))
    try:
        if not (flow.verifier and hmac.compare_digest(state.encode(), flow.state.encode())):
            message = "This login was not begun in this browser, or took too long."
            raise Unauthenticated("sign_on.stale", message, "Try again. Cookies must be allowed.")
        if error or not code:
            raise Unauthenticated("sign_on.declined", f"The provider declined: {error[:100]}.", "Try again.")
        if "ticket" in kept and visit.caller:
            issued = sign_on.connect(visit.site, visit.caller, kept["ticket"], flow, code)
        else:
            issued = sign_on.log_in(visit.site, flow, code)
        response = login.entered(visit, Cookie("password", issued.token), kept.get("next", ""))
    except MoorageError as problem:
        response = login.show_login(replace(visit, form={"next": kept.get("next", "")}).refused(problem))
    cookies.write_flow(visit.request, response, "")
    return response


def _way_back(visit: Visit) -> str:
    return visit.base_url + link("sign-on", "back")
