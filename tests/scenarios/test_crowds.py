"""Many hosts that fall silent at once, and many leases that start at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.api.long_poll import hold_s
from moorage.controllers import batches
from moorage.services.agents import desired
from moorage.services.ledger import rescheduling
from tests.support.lab import at
from tests.support.processes import eventually

SILENT = ("a", "b", "c")


def homes(lab):
    return {
        lease["name"]: lease["placements"][0]["host"]
        for lease in lab.get("/leases")
        if lease["state"] != "active"
    }


def degraded(lab):
    return sorted(lease["name"] for lease in lab.get("/leases") if lease["degraded"])


def pass_time(lab, seconds):
    """Without a controller other than the one that notices silence."""
    for _ in range(seconds // 10):
        lab.now += 10
        lab.step_agents()
        lab.controller("liveness").tick(lab.site)


@pytest.fixture
def cut_off(lab, monkeypatch):
    """Three hosts with a lease each have just gone offline, in a fleet so large that one is cleared at a time."""
    monkeypatch.setattr(rescheduling, "MOST_HOSTS_SEARCHED", 1)
    for name, hour in zip(SILENT, (14, 12, 13), strict=True):
        lab.add_host(name, rack=name)
        lab.book(f"on-{name}", at(hour), at(15), gpus=1, where=f"rack in ({name}, spare)")
    lab.book("running", end=at(11), gpus=1, on=["a"])
    lab.add_host("spare", rack="spare")
    lab.settle()
    lab.cut_off.update(SILENT)
    pass_time(lab, 30)
    assert [host["name"] for host in lab.get("/hosts") if host["online"]] == ["spare"]


def test_silent_hosts_are_cleared_in_the_order_of_their_next_starts(lab, cut_off):
    assert degraded(lab) == ["running"]
    for moved in ("b", "bc", "abc"):
        assert homes(lab) == {f"on-{name}": "spare" if name in moved else name for name in SILENT}
        lab.controller("rescue").tick(lab.site)
    assert lab.get("/doctor")["violations"] == []


def test_hosts_that_are_back_before_their_turn_keep_their_leases(lab, cut_off):
    lab.cut_off.clear()
    lab.step_agents()
    lab.settle()
    assert homes(lab) == {"on-a": "a", "on-b": "spare", "on-c": "c"}
    assert (degraded(lab), lab.get("/doctor")["violations"]) == ([], [])


def test_a_lease_with_no_way_out_takes_no_turn_from_the_others(lab, cut_off):
    lab.patch("/hosts/spare", cordoned=True)
    for _ in SILENT:
        lab.controller("rescue").tick(lab.site)
    assert degraded(lab) == ["on-a", "on-c", "running"]


def test_leases_that_are_due_together_start_in_several_writes(lab, monkeypatch):
    monkeypatch.setattr(batches, "CROWD", 2)
    for name in SILENT:
        lab.add_host(name)
        lab.book(name, at(12), gpus=1, on=[name])
    writes = []
    lab.site.store.on_commit.append(lambda touched: writes.append((len(touched), lab.site.rush.locked())))
    lab.now = at(12)
    lab.controller("timetable").tick(lab.site)
    assert (writes, lab.site.rush.locked()) == ([(2, True), (1, True)], False)
    assert {lease["state"] for lease in lab.get("/leases")} == {"active"}


def test_a_host_whose_poll_the_service_keeps_waiting_is_not_silent(lab, monkeypatch):
    agent = lab.add_host("a").agent
    lab.settle()
    lab.book("news", gpus=1)
    backlog, answer = threading.Lock(), desired.desired_state
    monkeypatch.setattr(desired, "desired_state", lambda *asked: backlog.acquire() and answer(*asked))
    with ThreadPoolExecutor(1) as pool, backlog:
        step = pool.submit(agent.step)
        eventually(lambda: lab.site.kept_waiting, "the poll to come")
        for _ in range(6):
            lab.now += 10
            lab.controller("liveness").tick(lab.site)
        assert (lab.get("/hosts/a")["online"], step.done()) == (True, False)
    step.result()
    assert not lab.site.kept_waiting


@pytest.mark.parametrize(
    ("hosts", "offline_after_s", "held_s"),
    [
        (10, 30, 10),
        (5000, 30, 10),
        (6000, 30, 12),
        (10_000, 30, 15),
        (10_000, 600, 15),
        (10, 3, 1),
        (10_000, 6, 3),
    ],
)
def test_polls_are_held_longer_only_in_a_very_large_fleet(hosts, offline_after_s, held_s):
    assert hold_s(hosts, offline_after_s) == held_s
