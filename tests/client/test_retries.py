"""What the client does when a call fails. Its sleeps are counted, not slept."""

import json
from types import SimpleNamespace

import httpx2
import pytest

from moorage.cli import book
from moorage.client import retries
from moorage.client.connection import Connection, path
from moorage.core.errors import MoorageError
from moorage.wire.leases import Booking, Lease
from tests.support.lab import URL
from tests.support.processes import cli

OK = httpx2.Response(204)
REFUSED = httpx2.ConnectError("Connection refused")
DROPPED = httpx2.RemoteProtocolError("Server disconnected")


def busy(status, after_s):
    error = {"code": "server.busy", "message": "Busy.", "hint": ""}
    return httpx2.Response(status, json={"error": error}, headers={"Retry-After": str(after_s)})


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept)))
    return slept


def connection(answer, token="t", **options):
    return Connection(URL, token, http=httpx2.Client(transport=httpx2.MockTransport(answer)), **options)


def play(script, method="POST", body=None, **options):
    """Gives the error, if any, and the key of each try. The script's last step repeats."""
    keys = []

    def answer(request):
        step = script[min(len(keys), len(script) - 1)]
        keys.append(request.headers.get("Idempotency-Key"))
        if isinstance(step, Exception):
            raise step
        return step

    try:
        connection(answer, **options).send(method, path("leases"), body)
    except MoorageError as error:
        return error, keys
    return None, keys


@pytest.mark.parametrize(
    ("script", "code", "tries"),
    [
        pytest.param([REFUSED, OK], "server.unreachable", 1, id="no service is not waited for"),
        pytest.param([DROPPED, REFUSED, REFUSED, OK], None, 4, id="a restarting service is"),
        pytest.param([httpx2.ReadTimeout(""), OK], None, 2, id="a silent one is asked again"),
        pytest.param([busy(429, 1), busy(503, 1), OK], None, 3, id="so is a busy one"),
        pytest.param([busy(429, 60), OK], "server.busy", 1, id="unless it asks for too long"),
        pytest.param([httpx2.Response(502), OK], None, 2, id="a proxy may find another replica"),
        pytest.param([busy(409, 1), OK], "server.busy", 1, id="a refusal is final"),
        pytest.param([busy(500, 1), OK], "server.busy", 1, id="and so is a fault"),
    ],
)
def test_what_is_tried_again(script, code, tries):
    error, keys = play(script)
    assert (error and error.code, keys) == (code, [keys[0]] * tries)


def test_each_call_has_a_key_of_its_own():
    assert len({play([OK])[1][0], play([OK])[1][0], None}) == 3


def test_it_waits_as_long_as_it_is_asked_to(pauses):
    play([busy(503, 7), OK])
    assert 7 <= sum(pauses) < 8


def test_it_gives_up_in_time_and_says_that_the_outcome_is_unknown(pauses):
    error, keys = play([DROPPED, REFUSED])
    assert 28 <= sum(pauses) <= 30
    assert (error.details, "may have been carried out" in error.hint) == ({"idempotency_key": keys[0]}, True)


def test_a_proxy_without_a_service_is_given_up_on_soon(pauses):
    assert play([httpx2.Response(502)])[0].code == "server.unexpected_reply"
    assert sum(pauses) <= 2


def test_neither_an_upload_nor_a_call_without_patience_is_repeated():
    assert play([DROPPED, OK], "PUT", iter([b"image"]))[1] == [None]
    assert play([DROPPED, OK], "GET", patience_s=0)[1] == [None]


def test_a_booking_whose_answer_is_lost_is_made_once(lab):
    lab.add_host("h1")
    losses = [DROPPED]

    def lose_the_first_answer(request):
        reply = lab.http.post(request.url, content=request.content, headers=request.headers)
        if losses:
            raise losses.pop()
        return httpx2.Response(reply.status_code, content=reply.content)

    order = Booking(name="train", gpus=8, length_s=60)
    lease = connection(lose_the_first_answer, lab.token).call("POST", path("leases"), order, Lease)
    assert (losses, [each["id"] for each in lab.get("/leases")]) == ([], [lease.id])


def test_a_script_can_run_its_booking_again(lab, monkeypatch):
    lab.add_host("h1")
    monkeypatch.setattr(Connection, "close", lambda _: None)
    monkeypatch.setattr(book, "connect", lambda: Connection(URL, lab.token, http=lab.http))
    line = "book train --gpus 8 --for 1h --json --idempotency-key"
    first, again = cli(f"{line} job-42"), cli(f"{line} job-42")
    assert (first.status, again.status, again.out) == (0, 0, first.out)
    assert json.loads(cli(f"{line} 'naïve key'").out)["error"]["code"] == "idempotency.key_invalid"
