"""A poll trusts what the gate has just read, unless its host has changed since."""

import asyncio

import pytest

from benchmarks import estate
from moorage.api.long_poll import NAP_S, PollWaiters
from moorage.services.agents import desired
from tests.support.lab import Lab, Person, Refused, at

pytestmark = pytest.mark.database("sqlite")


@pytest.fixture
def agent(tmp_path):
    estate.build(tmp_path / "data", 1, 0, clock=lambda: at(9))
    with Lab(tmp_path) as lab:
        yield Person(lab, estate.credential_of(1))


def poll(agent, known, wait):
    return agent.get("/agent/desired", epoch=known["epoch"], revision=known["revision"], wait=wait)


@pytest.mark.parametrize("wait", [0, 0.01])
def test_a_poll_with_nothing_new_does_not_work_out_the_desired_state(agent, monkeypatch, wait):
    known = agent.get("/agent/desired")
    monkeypatch.delattr(desired, "desired_state")
    assert poll(agent, known, wait) is None


def test_a_change_between_the_gate_and_the_wait_is_not_slept_through(agent, monkeypatch):
    def change_then_wait(waiters, host_id, *times):
        with agent.lab.site.store.write("test") as tx:
            tx.touch(host_id)
        return changes(waiters, host_id, *times)

    known, changes = agent.get("/agent/desired"), PollWaiters.changes
    monkeypatch.setattr(PollWaiters, "changes", change_then_wait)
    assert poll(agent, known, 5)["revision"] > known["revision"]


def test_news_waits_for_a_rush_of_starts_but_not_for_ever(agent, monkeypatch):
    known, naps, sleep = agent.get("/agent/desired"), [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: naps.append(seconds) or sleep(seconds))
    with agent.lab.site.store.write("test") as tx:
        tx.touch(1)
    assert (poll(agent, known, 0.4)["revision"] > known["revision"], NAP_S in naps) == (True, False)
    with agent.lab.site.rush:
        assert (poll(agent, known, 0.4)["revision"] > known["revision"], NAP_S in naps) == (True, True)


def test_no_poll_is_held_for_a_credential_that_was_revoked(agent):
    known = agent.get("/agent/desired")
    assert poll(agent, known, 0.01) is None
    agent.lab.delete(f"/credentials/host:{estate.name_of(1)}")
    with pytest.raises(Refused, match=r"auth\.unknown_host"):
        poll(agent, known, 5)
