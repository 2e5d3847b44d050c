"""One person: their projects, limits and account, and seeing them off."""

from functools import partial

from fastapi import APIRouter, Response

from moorage.core.sizes import parse_length_s
from moorage.services import offboarding
from moorage.services.identity import accounts, memberships, tokens
from moorage.services.ledger import quota_settings
from moorage.services.reporting import roster
from moorage.web import forms, quotas
from moorage.web.visit import Looking, Submitting, UserVisit, see
from moorage.wire.identity import IssuedToken, NewMembership, NewToken, UserChange
from moorage.wire.people import NewOffboarding, Offboarding

router = APIRouter(prefix="/users")


@router.get("/{name}")
def show_user(visit: Looking, name: str) -> Response:
    return _page(visit, name)


@router.post("/{name}/projects")
def set_role(visit: Submitting, name: str) -> Response:
    """Admit a user to a project, or change their role there."""

    def join() -> Response:
        order = forms.parse(NewMembership, role=visit.form.get("role"))
        user = memberships.join(visit.site, visit.caller, name, visit.form.get("project", ""), order)
        return see("users", user.id, done="role_set")

    return visit.attempt(join, partial(_page, name=name))


@router.post("/{name}/projects/{project}/leave")
def leave_project(visit: Submitting, name: str, project: str) -> Response:
    def leave() -> Response:
        memberships.leave(visit.site, visit.caller, name, project)
        return see("people", done="project_left")

    return visit.attempt(leave, partial(_page, name=name))


@router.post("/{name}/projects/{project}/limits")
def set_limits(visit: Submitting, name: str, project: str) -> Response:
    def change() -> Response:
        quota_settings.set_user_quota(visit.site, visit.caller, project, name, quotas.read_change(visit.form))
        return see("users", name, done="limits_set")

    return visit.attempt(change, partial(_page, name=name))


@router.post("/{name}/account")
def change_account(visit: Submitting, name: str) -> Response:
    """Change what the form has a field for. Each form on the page has one."""

    def change() -> Response:
        form = visit.form
        expires_at = forms.local_time(form, "expiry") if "expiry" in form else form.get("expires_at")
        given = {field: form.get(field) for field in ("role", "enabled", "mail", "password")}
        order = forms.parse(UserChange, **given, expires_at=expires_at)
        user = accounts.change_user(visit.site, visit.caller, name, order, visit.address, visit.token)
        return see("users", user.id, done="account_changed")

    return visit.attempt(change, partial(_page, name=name))


@router.post("/{name}/link")
def make_login_link(visit: Submitting, name: str) -> Response:
    def issue() -> Response:
        valid_s = parse_length_s(visit.form["valid"]) if "valid" in visit.form else None
        order = forms.parse(NewToken, user=name, note="login link", valid_s=valid_s)
        return _page(visit, name, issued=tokens.add(visit.site, visit.caller, order))

    return visit.attempt(issue, partial(_page, name=name))


@router.post("/{name}/offboard")
def offboard(visit: Submitting, name: str) -> Response:
    """Offboard a user. The first submission is a preview, whose answer has the button that confirms."""

    def see_off() -> Response:
        site, caller, form = visit.site, visit.caller, visit.form
        order = forms.parse(NewOffboarding, to=form.get("to"), project=form.get("project"))
        preview = partial(
            offboarding.offboard, site, caller, name, order.model_copy(update={"dry_run": True})
        )
        if "shown" not in form:
            return _page(visit, name, preview=preview())
        try:
            offboarding.offboard(site, caller, name, order, shown=form["shown"])
        except offboarding.NotAsShown as problem:
            return _page(visit.refused(problem), name, preview=preview())
        return see("people", done="offboarded")

    return visit.attempt(see_off, partial(_page, name=name))


def _page(
    visit: UserVisit, name: str, issued: IssuedToken | None = None, preview: Offboarding | None = None
) -> Response:
    return visit.render(
        "user",
        **dict(roster.show_person(visit.site, visit.caller, name)),
        projects=roster.project_names(visit.site, visit.caller),
        issued=issued,
        preview=preview,
        shown=preview and offboarding.gist(preview),
        base_url=visit.base_url,
    )
