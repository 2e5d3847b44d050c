"""A user's own things: ssh keys, tokens, the calendar feed, files for clients, and the password."""

from fastapi import APIRouter, Response

from moorage.core.errors import Invalid, not_found
from moorage.core.guests.ssh_keys import parse_keys
from moorage.core.sizes import parse_length_s
from moorage.services.identity import accounts, ssh_keys, tokens, user_views
from moorage.services.notices import feeds
from moorage.web import credentials, forms
from moorage.web.visit import Looking, Submitting, UserVisit, see
from moorage.wire.identity import NewToken, UserChange
from moorage.wire.keys import NewKey

MOST_TOKENS = 1000

router = APIRouter(prefix="/account")


@router.get("")
def show_account(visit: Looking) -> Response:
    return _page(visit)


@router.post("/keys")
def add_key(visit: Submitting) -> Response:
    def add() -> Response:
        pasted = forms.parse(NewKey, public_key=visit.form.get("public_key"))
        for key in parse_keys(pasted.public_key):
            ssh_keys.add_key(visit.site, visit.caller, NewKey(public_key=f"{key} {key.comment}"))
        return see("account", done="key_added")

    return visit.attempt(add, _page)


@router.post("/keys/{key_id}/remove")
def remove_key(visit: Submitting, key_id: str) -> Response:
    ssh_keys.remove_key(visit.site, visit.caller, key_id)
    return see("account", done="key_removed")


@router.post("/tokens")
def add_token(visit: Submitting) -> Response:
    def add() -> Response:
        valid_s = parse_length_s(visit.form["valid"]) if "valid" in visit.form else None
        order = forms.parse(NewToken, note=visit.form.get("note"), valid_s=valid_s)
        return _page(visit, new_token=tokens.add(visit.site, visit.caller, order).token)

    return visit.attempt(add, _page)


@router.post("/tokens/{token_id}/revoke")
def revoke_token(visit: Submitting, token_id: str) -> Response:
    tokens.revoke(visit.site, visit.caller, token_id)
    return see("account", done="token_revoked")


@router.post("/files/{name}")
def download(visit: Submitting, name: str) -> Response:
    if name not in credentials.FILES:
        raise not_found("file", name)
    token = tokens.add(visit.site, visit.caller, NewToken(note=name))
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    text = credentials.FILES[name](visit.base_url, token, visit.site.fingerprint)
    return Response(text, headers=headers, media_type="application/octet-stream")


@router.post("/feed")
def issue_feed(visit: Submitting) -> Response:
    feed = feeds.issue(visit.site, visit.caller)
    return _page(visit, feed_url=visit.base_url + feed.url.removeprefix(visit.site.url))


@router.post("/feed/revoke")
def revoke_feed(visit: Submitting) -> Response:
    feeds.revoke(visit.site, visit.caller)
    return see("account", done="feed_revoked")


@router.post("/password")
def set_password(visit: Submitting) -> Response:
    def change() -> Response:
        form = visit.form
        if "again" in form and form["again"] != form.get("password"):
            raise Invalid("password.mismatch", "The two new passwords differ.", "Type them both again.")
        order = forms.parse(
            UserChange, password=form.get("password", ""), old_password=form.get("old_password")
        )
        accounts.change_user(
            visit.site, visit.caller, visit.caller.user_id, order, visit.address, visit.token
        )
        return see("account", done="password_set")

    return visit.attempt(change, _page)


def _page(visit: UserVisit, new_token: str | None = None, feed_url: str | None = None) -> Response:
    """A secret is shown in the answer to the form that made it, and never again."""
    site, caller = visit.site, visit.caller
    return visit.render(
        "account",
        user=user_views.show_user(site, caller, caller.user_id),
        keys=ssh_keys.list_keys(site, caller),
        tokens=tokens.list_tokens(site, caller, caller.user_id, MOST_TOKENS, None),
        fingerprint=site.fingerprint,
        sign_on=site.policy.sign_on,
        new_token=new_token,
        feed_url=feed_url,
    )
