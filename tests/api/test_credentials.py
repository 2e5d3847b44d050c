"""Passwords, tokens and invitations."""

import pytest

from moorage.wire.agent import JoinToken
from tests.support.lab import Person, Refused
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


def test_a_new_password_ends_old_logins_and_keeps_other_tokens(lab):
    ada = lab.add_user("ada", "p")
    ada.patch("/users/ada", password="the first one")
    session = log_in(lab, "ada", "the first one")
    ada.patch("/users/ada", password="the second one")
    assert code_of(session.get, "/me") == "auth.invalid"
    assert (
        code_of(log_in, lab, "ada", "the first one") == code_of(log_in, lab, "nobody", "x") == "auth.failed"
    )
    assert ada.get("/me") == log_in(lab, "ada", "the second one").get("/me")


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
    lab.patch("/users/admin", password="a plain password")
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
