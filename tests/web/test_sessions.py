"""Logins, cookies, and forms that did not come from a page."""

import re

import pytest

from moorage.web import app
from tests.support.lab import Refused
from tests.support.pages import Tab, words

PASSWORD = "correct horse"


def routes(method):
    found = [route.path for module in app._PAGES for route in module.router.routes if method in route.methods]
    return [re.sub(r"\{\w+\}", "x", path.replace("{action}", "stop")) for path in found]


def flags(reply):
    name, *rest = reply.headers["set-cookie"].lower().split("; ")
    return name.partition("=")[0], {flag for flag in rest if not flag.startswith("max-age")}


def test_a_stranger_gets_only_the_login_and_the_api_reference(lab):
    stranger = Tab(lab)
    statuses = {path: stranger.get(path).status_code for path in routes("GET")}
    assert {path: status for path, status in statuses.items() if status != 303} == {
        "/login": 200,
        "/api": 200,
        "/sign-on": 404,
        "/sign-on/back": 401,
    }
    for path in set(routes("POST")) - {"/login"}:
        assert stranger.submit(path).headers["location"] == "/ui/login"
    assert (
        stranger.get("/hosts", where="a=b").headers["location"]
        == "/ui/login?next=%2Fui%2Fhosts%3Fwhere%3Da%253Db"
    )
    assert stranger.http.get("/").headers["location"] == "/ui/calendar"
    listed = re.findall(r"</span><code>(/[^<]*)</code>", stranger.get("/api").text)
    assert set(listed) == set(lab.http.get("/openapi.json").json()["paths"])


def test_no_form_is_taken_without_the_proof_of_its_own_session(lab):
    admin, other = Tab.of(lab), Tab.of(lab.add_user("ana", "vision"))
    own, foreign, before = admin.proof, other.proof, lab.site.revision()
    forgeries = [
        ({}, {}),
        ({"proof": foreign}, {}),
        ({"proof": "é"}, {}),
        ({"proof": own}, {"sec-fetch-site": "same-site"}),
    ]
    for path in routes("POST"):
        for fields, headers in forgeries:
            reply = admin.http.post(f"/ui{path}", data={"token": lab.token, **fields}, headers=headers)
            assert (path, reply.status_code, "did not come from this site" in reply.text) == (path, 403, True)
    assert lab.site.revision() == before
    assert Tab(lab).http.post("/ui/login", data={"token": lab.token}).status_code == 403
    assert admin.http.get("/v1/me").status_code == 401, (
        "the cookie must not open the API, which asks for no proof"
    )
    assert admin.submit("/account/keys", public_key="x" * 300_000).status_code == 413


def test_the_cookie_is_hidden_from_scripts_and_secure_over_https(lab):
    plain = {"httponly", "path=/", "samesite=lax"}
    assert flags(Tab(lab).submit("/login", token=lab.token)) == ("moorage", plain)
    secure = ("__host-moorage", plain | {"secure"})
    assert flags(Tab(lab, "https://testserver").submit("/login", token=lab.token)) == secure
    for page in ("/login", "/nowhere", "/static/js/page.js"):
        assert Tab(lab).get(page).headers["content-security-policy"] == app.POLICY


def test_a_browser_keeps_the_files_of_this_edition_and_no_others(lab):
    tab = Tab(lab)
    (script,) = re.findall(r'"/ui(/static/[^"]*/theme.js)"', tab.get("/login").text)
    kept, *others = map(tab.get, (script, "/static/v-0/js/theme.js", "/static/js/theme.js"))
    assert "immutable" in kept.headers["cache-control"]
    assert [(each.text, each.headers["cache-control"]) for each in others] == [(kept.text, "no-cache")] * 2


def test_a_session_ends_with_its_token_and_logging_out_spares_a_pasted_one(lab):
    ana = lab.add_user("ana", "vision")
    lab.patch("/users/ana", password=PASSWORD)
    typed, pasted = Tab(lab), Tab.of(ana)
    reply = typed.submit("/login", user="ana", password=PASSWORD, next="/ui/hosts")
    assert (reply.headers["location"], len(ana.get("/tokens"))) == ("/ui/hosts", 2)
    for tab in (typed, pasted):
        tab.submit("/logout")
        assert tab.get("/calendar").status_code == 303
    (kept,) = ana.get("/tokens")

    again = Tab.of(ana)
    assert again.submit(f"/account/tokens/{kept['id']}/revoke").status_code == 303
    assert again.get("/calendar").status_code == 303
    with pytest.raises(Refused):
        ana.get("/me")


def test_a_login_is_throttled_and_leads_only_to_a_page_of_this_site(lab):
    for after in ("https://example.org/ui/", "//example.org", "/ui/\r\nx: y"):
        assert Tab(lab).submit("/login", token=lab.token, next=after).headers["location"] == "/ui/calendar"
    tab = Tab(lab)
    replies = [tab.submit("/login", user="admin", password="not this one") for _ in range(6)]
    assert [reply.status_code for reply in replies] == [401] * 5 + [429]
    assert ("too many failed logins" in words(replies[-1]), "not this one" in replies[-1].text) == (
        True,
        False,
    )
    assert "unknown, expired or revoked" in words(tab.submit("/login", token="nonsense"))
