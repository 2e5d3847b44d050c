"""Who may call what. The routes come from the OpenAPI schema, so a new one is covered as soon as it exists."""

import json
import re

import pytest

from moorage.wire.agent import JoinToken
from tests.support.lab import Lab, Person, Refused
from tests.support.tables import tables

PUBLIC = {("GET", "/healthz"), ("GET", "/versions"), ("POST", "/v1/login")}
FEED = ("GET", "/calendars/{secret}.ics")
"""Calendar programs send no headers, so its credential is in its address."""
OWN_AFFAIRS = {("POST", "/v1/logout"), ("POST", "/v1/tokens"), ("POST", "/v1/me/calendar")}
"""What every user may do, to nobody else's account."""
CREDENTIAL = "a-credential-of-thirty-two-letters"
BODIES = {
    "book": {"name": "new", "cores": 1, "length_s": 60, "project": "secret-project"},
    "change_lease": {"longer_by_s": 60},
    "swap_host": {"host": "h"},
    "create_vm": {"name": "new", "image": "tiny", "lease": "secret-lease", "cores": 1, "memory_mib": 1024},
    "change_host": {"cordoned": True},
    "add_user": {"name": "new", "project": "secret-project"},
    "change_user": {"password": "a new password"},
    "add_project": {"name": "new"},
}
"""Bodies that would change something. Other routes get an empty one."""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Shared by these tests, as none of them may change it. Whatever belongs to the owner is called secret."""
    with Lab(tmp_path_factory.mktemp("access")) as lab:
        lab.add_host("h", mode="mixed")
        lab.add_image()
        owner = lab.add_user("secret-user", "secret-project")
        lease = owner.book("secret-lease", gpus=1, cores=4, memory_mib=8192)
        vm = owner.post(
            "/vms", name="secret-vm", image="tiny", lease="secret-lease", cores=1, memory_mib=1024
        )
        lab.stranger = lab.add_user("stranger", "elsewhere")
        lab.reader = lab.add_user("reader", "secret-project", "reader")
        lab.things = {"lease": lease["id"], "vm": vm["id"], "user": owner.get("/me")["id"], "host": "h"}
        lab.things |= {"image": "tiny", "token_id": owner.get("/tokens")[0]["id"]}
        lab.things["project"] = owner.get("/projects")[0]["id"]
        lab.invitation = JoinToken.decode(lab.post("/invitations")["token"]).secret
        lab.other_host = Person(lab, CREDENTIAL)
        facts = lab.hosts["h"].facts().model_dump(mode="json")
        Person(lab, lab.invitation).post("/agent/join", name="other", credential=CREDENTIAL, facts=facts)
        lab.settle()
        yield lab


def walk(lab, token, *, content=None, skip=()):
    """The answers of every route that is not public, when it is aimed at the owner's things."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    answers = {}
    for path, operations in lab.http.get("/openapi.json").json()["paths"].items():
        url = re.sub(r"{(\w+)}", lambda match: lab.things.get(match[1], "1"), path)
        for method, operation in operations.items():
            if (route := (method.upper(), path)) not in (*PUBLIC, FEED, *skip):
                body = content or json.dumps(BODIES.get(operation["operationId"], {}))
                answers[route] = lab.http.request(method, url, content=body, headers=headers)
    assert len(answers) > 30
    return answers


def let_in(answers):
    return {route for route, answer in answers.items() if answer.status_code != 401}


@pytest.mark.parametrize("token", [None, "guessed"])
@pytest.mark.parametrize("content", [None, b"{not json", b"\xff\xfe\xfd", b"[]"])
def test_without_a_credential_every_route_answers_401_whatever_the_body(lab, token, content):
    assert let_in(walk(lab, token, content=content)) == set()


def test_a_guessed_feed_address_shows_nothing(lab):
    assert lab.http.get("/calendars/guessed.ics").json()["error"]["code"] == "feed.not_found"


def test_health_versions_and_the_schema_need_no_credential(lab):
    assert [lab.http.get(path).status_code for path in ("/healthz", "/versions", "/openapi.json")] == [
        200
    ] * 3


def test_another_project_sees_and_changes_nothing(lab):
    before = tables(lab)
    answers = walk(lab, lab.stranger.token, skip=OWN_AFFAIRS)
    assert tables(lab) == before
    assert [
        route for route, answer in answers.items() if answer.is_success and "secret-" in answer.text
    ] == []
    assert [route for route, answer in answers.items() if answer.is_server_error] == []


@pytest.mark.parametrize("route", ["/leases/secret-leas", "/vms/secret-v", "/vms?lease=secret-leas"])
def test_a_near_miss_does_not_suggest_the_names_of_another_project(lab, route):
    with pytest.raises(Refused) as refusal:
        lab.stranger.call("GET", route)
    assert refusal.value.status == 404
    assert not re.search("secret-(lease|vm)", str(refusal.value.error))


def test_a_reader_sees_the_project_and_changes_nothing(lab):
    before = tables(lab)
    answers = walk(lab, lab.reader.token, skip=OWN_AFFAIRS)
    assert tables(lab) == before
    assert answers["GET", "/v1/leases/{lease}"].json()["name"] == "secret-lease"
    assert answers["GET", "/v1/vms/{vm}"].json()["name"] == "secret-vm"
    assert answers["GET", "/v1/doctor"].status_code == 403


def test_a_hosts_credential_opens_only_the_routes_of_agents(lab):
    assert {path.split("/")[2] for _, path in let_in(walk(lab, CREDENTIAL))} == {"agent"}


def test_an_invitation_opens_only_the_route_for_joining(lab):
    assert let_in(walk(lab, lab.invitation)) == {("POST", "/v1/agent/join")}


def test_a_persons_token_opens_no_route_of_agents(lab):
    answers = walk(lab, lab.reader.token, skip=OWN_AFFAIRS)
    assert [path for _, path in let_in(answers) if path.startswith("/v1/agent/")] == []


def test_a_host_neither_sees_nor_speaks_for_the_vms_of_another(lab):
    desired = lab.other_host.get("/agent/desired")
    assert desired["vms"] == []

    before = tables(lab)
    lab.other_host.post(
        "/agent/report",
        epoch=desired["epoch"],
        revision=desired["revision"],
        facts=lab.hosts["h"].facts().model_dump(mode="json"),
        vms=[{"id": lab.things["vm"], "state": "error", "boot": 1}],
    )
    assert tables(lab) == before
