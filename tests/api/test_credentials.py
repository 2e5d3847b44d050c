"""Passwords, tokens and invitations."""

from functools import partial
from types import SimpleNamespace

import pytest

from moorage.agent.enrolment import enrol, identity_in
from moorage.server import admin_env
from moorage.wire.agent import JoinToken
from tests.support.lab import Person, Refused
from tests.support.pages import Tab
from tests.support.processes import cli
from tests.support.tables import tables


def code_of(call, *args, **fields):
    with pytest.raises(Refused) as refusal:
        call(*args, **fields)
    return refusal.value.code


def log_in(lab, user, password):
    return Person(lab, Person(lab, "none").post("/login", user=user, password=password)["token"])


def invitation(lab, **terms):
    return Person(lab, JoinToken.decode(lab.post("/invitations", **terms)["token"]).secret)


def join(lab, invited, name, credential=None):
    facts = lab.hosts["h"].facts().model_dump(mode="json")
    return invited.post("/agent/join", name=name, credential=credential or name * 32, facts=facts)


def test_a_new_password_ends_other_sessions_and_keeps_tokens(lab):
    ada = lab.add_user("ada", "p")
    ada.patch("/users/ada", password="the first one")
    here, elsewhere = (log_in(lab, "ada", "the first one") for _ in range(2))
    here.patch("/users/ada", password="the second one", old_password="the first one")
    assert code_of(elsewhere.get, "/me") == "auth.invalid"
    assert (
        code_of(log_in, lab, "ada", "the first one") == code_of(log_in, lab, "nobody", "x") == "auth.failed"
    )
    assert ada.get("/me") == here.get("/me") == log_in(lab, "ada", "the second one").get("/me")


def test_a_stolen_token_cannot_take_over_the_password(lab):
    ada = lab.add_user("ada", "p")
    lab.patch("/users/ada", password="the first one")
    assert code_of(ada.patch, "/users/ada", password="the thief's") == "user.old_password"
    assert code_of(ada.delete, "/credentials/password:ada") == "access.admin_only"
    guesses = [code_of(ada.patch, "/users/ada", password="the thief's", old_password="x") for _ in range(6)]
    assert guesses == ["user.old_password"] * 5 + ["auth.throttled"]


def one_of_each(lab):
    """By kind, what tells whether a credential of that kind still opens the service."""

    def opens(path, token):
        return lambda: lab.http.get(path, headers={"Authorization": f"Bearer {token}"}).is_success

    ada, password = lab.add_user("ada", "p"), "the first one"
    lab.patch("/users/ada", password=password)
    lab.add_host("h")
    tab = Tab(lab)
    tab.submit("/login", user="ada", password=password)
    user = {"name": "ada", "password": password}
    auth = {"identity": {"methods": ["password"], "password": {"user": user}}}
    keystone = lab.http.post("/identity/v3/auth/tokens", json={"auth": auth}).headers["x-subject-token"]
    invited = {"Authorization": f"Bearer {invitation(lab).token}"}
    return {
        "token": opens("/v1/me", ada.token),
        "login": opens("/v1/me", log_in(lab, "ada", password).token),
        "openstack": opens("/v1/me", keystone),
        "web": lambda: tab.http.get("/ui/account", follow_redirects=False).is_success,
        "calendar": opens(ada.post("/me/calendar")["url"], "none"),
        "join": lambda: lab.http.post("/v1/agent/join", headers=invited).status_code != 401,
        "host": opens("/v1/agent/desired", credential_of(lab, "h")),
        "password": lambda: lab.http.post("/v1/login", json={"user": "ada", "password": password}).is_success,
    }


def credential_of(lab, host):
    return identity_in(lab.folder / "hosts" / host).credential


def test_every_kind_of_credential_is_listed_and_ends_alone_when_revoked(lab):
    probes = one_of_each(lab)
    listed = {each["kind"]: each["id"] for each in lab.get("/credentials") if each["holder"] != "admin"}
    assert listed.keys() == probes.keys()
    while probes:
        kind = next(iter(probes))
        lab.delete(f"/credentials/{listed[kind]}")
        assert not probes.pop(kind)(), kind
        assert [other for other, opens in probes.items() if not opens()] == []
        assert code_of(lab.delete, f"/credentials/{listed[kind]}") == "credential.not_found"
    assert {each["holder"] for each in lab.get("/credentials")} == {"admin"}


def test_a_member_sees_and_revokes_no_credential_of_another(lab):
    one_of_each(lab)
    bob = lab.add_user("bob", "p")
    assert [each["holder"] for each in bob.get("/credentials")] == ["bob"]
    everyone = lab.get("/credentials")
    assert lab.get("/credentials", limit=3, after=everyone[1]["id"]) == everyone[2:5]
    others = [each["id"] for each in everyone if each["holder"] != "bob"]
    assert {code_of(bob.delete, f"/credentials/{each}") for each in others} == {
        "credential.not_found",
        "access.admin_only",
    }


@pytest.mark.parametrize(
    "why", [None, "/credentials/host:h", "/hosts/h"], ids=["moved", "revoked", "removed"]
)
def test_a_host_that_joins_again_gets_a_new_credential(lab, why):
    lab.add_host("h", rack="r1")
    old = credential_of(lab, "h")
    if why:
        lab.delete(why)
    lab.add_host("h")
    assert code_of(Person(lab, old).get, "/agent/desired") == "auth.unknown_host"
    (host,) = lab.get("/hosts")
    assert (host["online"], "rack" in host["properties"]) == (True, why != "/hosts/h")


def test_a_second_join_whose_answer_was_lost_can_be_repeated(lab):
    lab.add_host("h")
    token = JoinToken.decode(lab.post("/invitations")["token"])

    def lose_the_answer(*args, **kwargs):
        with lab.http.stream(*args, **kwargs) as reply:
            raise ConnectionAbortedError(reply.status_code)

    again = partial(enrol, lab.folder / "hosts" / "h", "h", token, lab.hosts["h"].facts())
    with pytest.raises(ConnectionAbortedError, match="200"):
        again(SimpleNamespace(stream=lose_the_answer))
    assert again(lab.http).send("GET", "/v1/agent/desired").is_success


def test_the_administrator_can_be_reset_from_the_data_folder(lab):
    before = admin_env.read(lab.settings.data)
    script = Person(lab, lab.post("/tokens")["token"])
    lab.add_user("ada", "p", "admin").patch("/users/admin", enabled=False, role="reader")
    (lab.settings.data / admin_env.NAME).unlink()
    assert cli(["reset-admin", "--data", lab.folder / "typo"]).status == 1
    assert not (lab.folder / "typo").exists()

    assert (
        cli(["reset-admin", "--data", lab.settings.data, "--database", lab.settings.database_url]).status == 0
    )
    after = admin_env.read(lab.settings.data)
    assert {name for name in before if before[name] != after[name]} == {"MOORAGE_TOKEN", "OS_PASSWORD"}
    assert Person(lab, after["MOORAGE_TOKEN"]).get("/me")["role"] == "admin"
    assert log_in(lab, "admin", after["OS_PASSWORD"]).get("/me") == script.get("/me")
    assert code_of(lab.get, "/me") == "auth.invalid"


@pytest.mark.parametrize("ending", ["expiry", "revocation", "logout", "disabling"])
def test_a_token_ends_with(lab, ending):
    issued = lab.add_user("ada", "p").post("/tokens", valid_s=60)
    ada = Person(lab, issued["token"])
    lab.now += 59
    assert ada.get("/me")["name"] == "ada"
    {
        "expiry": lambda: lab.jump_to(lab.now + 1),
        "revocation": lambda: lab.delete(f"/tokens/{issued['id']}"),
        "logout": lambda: ada.post("/logout"),
        "disabling": lambda: lab.patch("/users/ada", enabled=False),
    }[ending]()
    assert code_of(ada.get, "/me") == "auth.invalid"


def test_a_member_gains_no_role_and_no_other_account(lab):
    ada = lab.add_user("ada", "p")
    lab.add_user("bob", "p")
    assert {
        code_of(ada.patch, "/users/ada", role="admin"),
        code_of(ada.patch, "/users/bob", password="not hers to set"),
        code_of(ada.post, "/tokens", user="bob"),
        code_of(ada.get, "/tokens", user="bob"),
    } == {"access.admin_only"}


def test_no_secret_is_stored_as_it_is(lab):
    lab.add_host("h")
    lab.post("/users", name="ada", project="admin", password="a plain password")
    invited = invitation(lab)
    join(lab, invited, "x")
    stored = str(tables(lab))
    assert [
        secret for secret in (lab.token, invited.token, "x" * 32, "a plain password") if secret in stored
    ] == []


def test_an_invitation_is_used_up_but_a_join_may_be_repeated(lab):
    lab.add_host("h")
    invited = invitation(lab, uses=1)
    assert code_of(join, lab, invited, "h") == "host.name_taken"
    assert join(lab, invited, "x") == join(lab, invited, "x") == {"name": "x"}
    assert code_of(join, lab, invited, "y") == "join.refused"


def test_an_invitation_expires(lab):
    lab.add_host("h")
    invited = invitation(lab, valid_s=60)
    lab.now += 60
    assert code_of(join, lab, invited, "x") == "join.refused"


def test_a_removed_host_loses_its_credential_and_frees_its_name(lab):
    lab.add_host("h")
    join(lab, invitation(lab), "x")
    lab.delete("/hosts/x")
    assert code_of(Person(lab, "x" * 32).get, "/agent/desired") == "auth.unknown_host"
    assert join(lab, invitation(lab), "x", "y" * 32) == {"name": "x"}


@pytest.mark.parametrize(
    "nonsense",
    [
        pytest.param(
            {"cores": [{"cpus": [0], "node": 0}, {"cpus": [], "node": 0}]}, id="a core without a CPU"
        ),
        pytest.param({"cores": [{"cpus": [0, 1]}, {"cpus": [1, 2]}]}, id="a CPU in two cores"),
        pytest.param({"nodes": [{"id": 0, "memory_mib": 1}] * 2}, id="a node twice"),
        pytest.param({"devices": [{"address": "0000:01:00.0"}] * 2}, id="a device twice"),
        pytest.param({"cores": [{"cpus": [0], "node": 7}]}, id="a core on an unknown node"),
        pytest.param({"devices": [{"address": "0000:01:00.0", "node": 7}]}, id="a device on an unknown node"),
        pytest.param({"disk_gib": -1}, id="a negative size"),
    ],
)
def test_an_impossible_machine_is_refused_and_does_not_stop_the_service(lab, nonsense):
    facts = lab.add_host("h").facts().model_dump(mode="json")
    facts["machine"] |= nonsense
    invited = invitation(lab, uses=2)
    join(lab, invited, "x")
    assert {
        code_of(invited.post, "/agent/join", name="y", credential="y" * 32, facts=facts),
        code_of(Person(lab, "x" * 32).post, "/agent/report", epoch=None, revision=0, facts=facts, vms=[]),
    } == {"host.impossible"}
    assert lab.book("a", hosts=2)["state"] == "active"
