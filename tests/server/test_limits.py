"""Requests that are too large or too many, and a service that has too much to do."""

import asyncio
import json
import threading
from contextlib import contextmanager

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.agent.enrolment import identity_in
from moorage.core.errors import Invalid, Throttled
from moorage.server import limits
from moorage.server.admission import LANE_WIDTH
from moorage.server.limits import KIB, MIB, MOST_DEPTH, MOST_ITEMS
from moorage.server.traffic import Rates
from tests.support.lab import URL, Lab
from tests.support.pages import Tab, words

APIS = {
    "/v1/leases": (8 * MIB, lambda reply: reply.json()["error"]["message"]),
    "/v1/login": (64 * KIB, lambda reply: reply.json()["error"]["message"]),
    "/placement/resource_providers": (8 * MIB, lambda reply: reply.json()["errors"][0]["detail"]),
    "/identity/v3/auth/tokens": (64 * KIB, lambda reply: reply.json()["error"]["message"]),
    "/reservation/v1/leases": (MIB, lambda reply: reply.json()["error_message"]),
    "/compute/v2.1/servers": (MIB, lambda reply: next(iter(reply.json().values()))["message"]),
    "/ui/login": (64 * KIB, lambda reply: "text/html" in reply.headers["content-type"] and words(reply)),
}
"""A route of each, the most that its body may be, and where its form of error has the text."""


def headers_of(person):
    token = person.token
    return {"authorization": f"Bearer {token}", "x-auth-token": token, "content-type": "application/json"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("limits")) as lab:
        yield lab


@pytest.mark.parametrize("route", APIS)
def test_each_api_refuses_too_much_in_its_own_form(shared, route):
    most, text_of = APIS[route]

    def refusal(body=b"{}", query="", **more):
        reply = shared.http.post(route + query, content=body, headers=headers_of(shared) | more)
        return reply.status_code, text_of(reply)

    cases = [
        (refusal(b" " * (most + 1)), 413, "The body is over"),
        (refusal(iter([b" " * most, b" "])), 413, "The body is over"),
        (refusal(b"[" * 50_000), 400, "nested over 100 levels"),
        (refusal(b'{"a": [%s0]}' % (b"0," * MOST_ITEMS)), 400, "over 20,000 items"),
        (refusal(query="?" + "a" * 32 * KIB), 414, "The URL is over 32 KiB"),
        (refusal(padding="a" * 32 * KIB), 431, "The headers are over 32 KiB"),
    ]
    for (status, text), wanted, phrase in cases:
        assert (status, phrase in text) == (wanted, True), text
    assert refusal(b" " * most)[0] != 413


def test_an_image_may_be_larger_than_any_body(shared):
    assert shared.call("PUT", "/images/large", content=bytes(9 * MIB))["name"] == "large"


def verdict(document):
    try:
        limits.require_plain_json(json.dumps(document).encode())
    except Invalid as error:
        return error.code
    return None


@settings(max_examples=30)
@given(st.text(alphabet='[]{},"\\ a'), st.sampled_from([MOST_DEPTH, MOST_DEPTH + 1]))
def test_depth_is_exact_whatever_the_strings_hold(text, depth):
    document = text
    for level in range(depth):
        document = {text: document} if level % 2 else [text, document, text]
    assert verdict(document) == (None if depth == MOST_DEPTH else "request.too_deep")


def test_lists_are_limited_each_and_together():
    full = [0] * MOST_ITEMS
    assert [verdict(each) for each in ([full, full], [[*full, 0]], [full] * 13)] == [
        None,
        "request.too_many_items",
        "request.too_many_items",
    ]


def test_a_rate_allows_a_minutes_worth_at_once_and_then_its_pace():
    rates = Rates(per_minute=6)
    for now in [0] * 6 + [10, 20]:
        rates.charge("a", now)
    with pytest.raises(Throttled) as refusal:
        rates.charge("a", 23)
    assert refusal.value.details == {"retry_after_s": 7}
    rates.charge("b", 23)
    rates.charge("a", 30)


def test_a_caller_past_its_rate_is_told_when_to_return_and_hinders_no_other(tmp_path):
    with Lab(tmp_path, rate_limit=4) as lab:
        ada = lab.add_user("ada", "p")
        statuses = [lab.http.get("/v1/me", headers=headers_of(ada)).status_code for _ in range(5)]
        assert statuses == [200] * 4 + [429]
        for route, (_, text_of) in APIS.items():
            replies = [lab.http.post(route, headers=headers_of(ada)) for _ in range(2)]
            assert "over 4 requests in a minute" in text_of(replies[-1])
            assert (replies[-1].status_code, 1 <= int(replies[-1].headers["retry-after"]) <= 15) == (
                429,
                True,
            )
        assert Tab(lab).get("/login").status_code == 200
        assert {lab.http.get("/healthz").status_code for _ in range(9)} == {200}


@contextmanager
def stuck_writer(lab):
    holding, done = threading.Event(), threading.Event()

    def hold():
        with lab.site.store.write("test"):
            holding.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    holding.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def at_once(lab):
    return httpx2.AsyncClient(
        transport=httpx2.ASGITransport(lab.http.app), base_url=URL, headers=headers_of(lab)
    )


@pytest.mark.parametrize(
    ("queue", "waiting"),
    [
        pytest.param({"queue_limit": 3}, 3, id="the queue is full"),
        pytest.param({"queue_patience": 1}, 0, id="the wait is too long"),
    ],
)
def test_an_overloaded_service_refuses_changes_and_still_hears_its_hosts(tmp_path, queue, waiting):
    sent, taken = 60, LANE_WIDTH + waiting

    async def flood(lab, http):
        host = {"authorization": f"Bearer {identity_in(tmp_path / 'hosts' / 'h').credential}"}
        with stuck_writer(lab):
            calls = [
                asyncio.create_task(http.post("/v1/projects", json={"name": f"p{n}"})) for n in range(sent)
            ]
            finished = asyncio.as_completed(calls)
            refused = [await next(finished) for _ in range(sent - taken)]
            assert {
                (r.status_code, r.headers["retry-after"], r.json()["error"]["code"]) for r in refused
            } == {(503, "2", "server.overloaded")}
            others = [
                http.get("/healthz"),
                http.get("/v1/agent/desired", headers=host),
                http.get("/v1/hosts"),
            ]
            assert [reply.status_code for reply in await asyncio.gather(*others)] == [200] * 3
        assert [(await call).status_code for call in finished] == [201] * taken

    with Lab(tmp_path, **queue) as lab:
        lab.add_host("h")
        lab.http.portal.call(flood, lab, at_once(lab))
        assert len(lab.get("/projects")) == 1 + taken


def test_slow_senders_take_no_turn_and_are_given_up_on(lab, monkeypatch):
    async def never_ending():
        yield b"{"
        await asyncio.Event().wait()

    async def dawdle(http):
        slow = [
            asyncio.create_task(http.post("/v1/login", content=never_ending())) for _ in range(3 * LANE_WIDTH)
        ]
        await http.get("/healthz")
        assert (await http.post("/v1/projects", json={"name": "p"})).status_code == 201
        for call in slow:
            assert call.cancel()
        monkeypatch.setattr(limits, "BODY_PATIENCE_S", 0.01)
        assert (await http.post("/v1/login", content=never_ending())).status_code == 408

    lab.http.portal.call(dawdle, at_once(lab))
