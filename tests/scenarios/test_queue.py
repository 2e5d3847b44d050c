"""Leases that start as soon as possible: a promised start that only moves earlier."""

from dataclasses import replace
from datetime import datetime

import pytest

from moorage.core.clock import HOUR, iso
from moorage.services.ledger import queue
from moorage.store.leases import leases
from tests.support.lab import Lab, Refused, at
from tests.support.manifests import apply, native


def test_asap_books_the_earliest_window(lab):
    lab.add_host("a")
    lab.book("first", gpus=8, end=at(12))

    lease = lab.book("second", "asap", gpus=8)

    assert (lease["start"], lease["end"], lease["asap"]) == (iso(at(12)), iso(at(13)), True)


def test_asap_starts_no_earlier_than_it_is_told(lab):
    lab.add_host("a")

    assert lab.book("late", "asap", not_before=at(14), gpus=1)["start"] == iso(at(14))
    assert lab.book("past", "asap", not_before=at(3), gpus=1)["state"] == "active"


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        pytest.param({"start": "asap", "end": at(12)}, "window.length", id="an end in place of a length"),
        pytest.param({"not_before": at(12)}, "window.not_before", id="not before, without asap"),
    ],
)
def test_times_that_make_no_sense_are_refused(lab, asked, code):
    lab.add_host("a")
    with pytest.raises(Refused) as refused:
        lab.book("x", gpus=1, **asked)
    assert refused.value.code == code


def start_of(lab, name):
    return int(datetime.fromisoformat(lab.lease(name)["start"]).timestamp())


def starts(lab, *names):
    assert lab.get("/doctor")["violations"] == []
    return [start_of(lab, name) for name in names]


def test_a_release_moves_the_whole_line_up(lab):
    lab.add_host("a")
    lab.book("first", gpus=8, end=at(12))
    for name in ("second", "third"):
        lab.book(name, "asap", gpus=8)
    lab.book("fixed", "earliest", gpus=8)
    lab.jump_to(at(10))

    lab.release("first")

    assert starts(lab, "second", "third", "fixed") == [at(10), at(11), at(14)]
    assert (lab.lease("second")["state"], lab.lease("second")["end"]) == ("active", iso(at(11)))
    assert lab.book("newcomer", "earliest", gpus=8)["start"] == iso(at(12))


def _cordoned(lab):
    lab.patch("/hosts/a", cordoned=True)
    return lambda: lab.patch("/hosts/a", cordoned=False)


def _outage(lab):
    lab.post("/outages", on=["a"], start="now", end=at(20))
    return lambda: lab.delete(f"/outages/{lab.get('/outages')[0]['id']}")


def _offline(lab):
    lab.lose("a")
    return lambda: lab.regain("a")


def _other_rack(lab):
    lab.patch("/hosts/a", properties={"rack": "r2"})
    return lambda: lab.patch("/hosts/a", properties={"rack": "r1"})


def _missing(lab):
    lab.patch("/hosts/a", cordoned=True)
    return lambda: (lab.add_host("new", rack="r1"), lab.settle())


def _lost_gpu(lab):
    hypervisor = lab.hosts["a"].hypervisor
    whole = hypervisor.machine
    hypervisor.machine = replace(whole, devices=whole.devices[1:])
    lab.restart_agent("a")
    lab.settle()
    return lambda: (
        setattr(lab.hosts["a"].hypervisor, "machine", whole),
        lab.restart_agent("a"),
        lab.settle(),
    )


def _cancelled(lab):
    lab.book("blocker", at(9, 30), at(20), gpus=8, on=["a"])
    return lambda: lab.release("blocker")


def _put_off(lab):
    lab.book("blocker", at(9, 30), at(20), gpus=8, on=["a"])
    return lambda: lab.patch("/leases/blocker", start=at(9, day=1))


def _with_vm(lab):
    lab.book("blocker", gpus=8, on=["a"], image="tiny", end=at(20))
    lab.settle()
    return lambda: (lab.release("blocker"), lab.settle())


def _open_ended_vm(lab):
    lab.post("/vms", name="blocker", image="tiny", gpus=1, on=["a"])
    lab.settle()
    return lambda: (lab.delete("/vms/blocker"), lab.settle())


def _quota(lab):
    lab.patch("/quotas/admin", gpus=8)
    return lambda: lab.patch("/quotas/admin", gpus=16)


@pytest.mark.parametrize(
    "block",
    [
        _cordoned,
        _outage,
        _offline,
        _other_rack,
        _missing,
        _lost_gpu,
        _cancelled,
        _put_off,
        _with_vm,
        _open_ended_vm,
        _quota,
    ],
)
def test_every_way_of_freeing_room_moves_a_waiting_lease_with_its_vm(lab, block):
    lab.controllers.remove(lab.controller("queue"))  # The write that frees the room must do it.
    lab.add_host("a", mode="mixed", rack="r1")
    lab.add_host("b", rack="r1")
    lab.add_image()
    lab.book("running", gpus=8, on=["b"], end=at(15))
    free = block(lab)
    booked = lab.book("waiting", "asap", gpus=8, where="rack=r1", image="tiny", disk_gib=30)
    assert booked["start"] == iso(at(15))

    free()

    assert starts(lab, "waiting") == [lab.now]
    lab.settle()
    (part,) = lab.lease("waiting")["placements"]
    assert (part["end"], part["gpus"], part["disk_gib"]) == (iso(lab.now + HOUR), 8, 30)
    assert lab.vm("waiting")["state"] == "running"


def test_a_shortened_lease_makes_room_and_a_shortened_waiter_fits_a_gap(lab):
    lab.add_host("a")
    lab.book("first", gpus=8, end=at(12))
    lab.book("fixed", at(13), at(15), gpus=8)
    lab.book("waiting", "asap", gpus=8, length_s=3 * HOUR)

    lab.patch("/leases/first", end=at(11))
    assert starts(lab, "waiting") == [at(15)]
    lab.patch("/leases/waiting", shorter_by_s=HOUR)
    assert starts(lab, "waiting") == [at(11)]
    lab.patch("/leases/first", end=at(10))
    assert starts(lab, "waiting") == [at(10)]


def test_a_lease_moves_no_earlier_than_it_is_told(lab):
    lab.add_host("a")
    lab.book("first", gpus=8, end=at(20))
    lab.book("waiting", "asap", not_before=at(14), gpus=8)

    lab.release("first")

    assert starts(lab, "waiting") == [at(14)]


def test_a_start_that_is_set_by_hand_leaves_the_queue(lab):
    lab.add_host("a")
    lab.book("first", gpus=8, end=at(12))
    lab.book("waiting", "asap", gpus=8)

    assert lab.patch("/leases/waiting", start=at(16))["asap"] is False
    lab.release("first")

    assert starts(lab, "waiting") == [at(16)]


def test_copies_move_together_and_only_when_all_fit(lab):
    for name in "abc":
        lab.add_host(name)
        lab.book(f"on-{name}", hosts=1, on=[name], end=at(15))
    lab.book("pair", "asap", hosts=2)

    lab.release("on-c")
    assert starts(lab, "pair") == [at(15)]
    lab.release("on-a")

    assert starts(lab, "pair") == [at(9)]
    assert sorted(part["host"] for part in lab.lease("pair")["placements"]) == ["a", "c"]


def test_a_lease_does_not_give_up_its_alignment_to_start_earlier(lab):
    lab.add_host("a")
    for name in ("long-0", "long-1"):
        lab.book(name, gpus=3, cores=2, end=at(15))
    lab.book("short", gpus=2, cores=2, align="any", end=at(15))
    lab.book("aligned", "asap", gpus=2, cores=2)
    lab.book("loose", "asap", gpus=2, cores=2, align="any")

    lab.release("short")

    assert starts(lab, "aligned", "loose") == [at(15), at(9)]


def test_a_lease_stays_within_its_quota_and_moves_when_that_has_room(lab):
    for name in "abc":
        lab.add_host(name)
    ada = lab.add_user("ada", "vision")
    lab.patch("/quotas/vision", gpus=8)
    ada.book("own", gpus=8, on=["a"], end=at(15))
    lab.book("other", gpus=8, on=["b"], end=at(15))
    for name in ("second", "third"):
        ada.book(name, "asap", gpus=8, on=["b", "c"])

    lab.release("other")
    assert starts(lab, "second", "third") == [at(15), at(16)]
    ada.release("own")

    assert starts(lab, "second", "third") == [at(9), at(10)]


@pytest.mark.parametrize(
    ("route", "ease"),
    [
        pytest.param("/quotas/vision", {"gpus": 16}, id="the project's"),
        pytest.param("/quotas/vision/per-user", {"gpus": 16}, id="that of each user"),
        pytest.param("/quotas/vision/per-user?user=ada", {"gpus": "none"}, id="that of one user"),
    ],
)
def test_a_lease_moves_at_once_when_a_quota_is_raised(lab, route, ease):
    for name in "ab":
        lab.add_host(name)
    ada = lab.add_user("ada", "vision")
    lab.patch(route, gpus=8)
    ada.book("own", gpus=8, end=at(15))
    assert ada.book("next", "asap", gpus=8)["start"] == iso(at(15))

    lab.patch(route, **ease)

    assert starts(lab, "next") == [at(9)]


def test_a_lease_moves_at_once_when_its_gpus_count_for_less(lab):
    lab.add_host("a")
    lab.patch("/quotas/admin", gpu_hours=8)
    model = lab.book("own", gpus=4, length_s=2 * HOUR)["placements"][0]["gpu_model"]
    assert lab.book("next", "asap", gpus=4)["state"] == "pending"

    lab.call("PUT", f"/gpu-weights/{model}", {"weight": 0.5})

    assert starts(lab, "next") == [at(9)]


def test_a_lease_moves_at_once_when_it_is_handed_to_a_user_with_more_quota(lab):
    for name in "ab":
        lab.add_host(name)
    ada = lab.add_user("ada", "vision")
    lab.add_user("bob", "vision")
    lab.patch("/quotas/vision/per-user?user=ada", gpus=8)
    ada.book("own", gpus=8, end=at(15))
    assert ada.book("next", "asap", gpus=8)["start"] == iso(at(15))

    lab.post("/users/ada/offboard", to="bob")

    assert starts(lab, "next") == [at(9)]


def test_a_resume_waits_for_its_vm(lab):
    lab.add_host("a")
    lab.add_image()
    lab.book("old", gpus=1, image="tiny", end=at(12))
    lab.book("blocker", at(12), at(15), gpus=8)
    lab.settle()
    lab.book("again", "asap", resume="old")

    lab.release("blocker")
    assert starts(lab, "again") == [at(12)]
    lab.release("old")
    lab.settle()

    assert starts(lab, "again") == [at(9)]
    assert (lab.vm("old")["state"], lab.vm("old")["lease"]) == ("running", "again")


def test_a_lease_whose_host_has_failed_gets_freed_room_before_the_queue(lab):
    for name in "ab":
        lab.add_host(name)
    lab.book("blocker", gpus=8, on=["b"], end=at(20))
    lab.book("promised", at(10), gpus=8)
    lab.lose("a")
    lab.book("waiting", "asap", gpus=8, length_s=2 * HOUR)

    lab.release("blocker")

    assert [part["host"] for part in lab.lease("promised")["placements"]] == ["b"]
    assert starts(lab, "promised", "waiting") == [at(10), at(11)]


@pytest.fixture
def rivals(lab):
    """Three users wait for one host, in the order of their use: ada and bob of one project, and cyd of another."""
    lab.add_host("a")
    people = {
        name: lab.add_user(name, project) for name, project in [("ada", "x"), ("bob", "x"), ("cyd", "y")]
    }
    for name, gpus in [("ada", 3), ("bob", 1), ("cyd", 3)]:
        people[name].book("past-" + name, gpus=gpus, cores=2, align="any")
    lab.jump_to(at(10))
    lab.book("blocker", gpus=8, end=at(9, day=20))
    for name, person in people.items():
        person.book(name, "asap", gpus=8)
    return lambda: sorted(people, key=lambda name: start_of(lab, name))


def test_the_project_and_then_the_user_with_the_least_use_go_first(lab, rivals):
    lab.release("blocker")
    assert rivals() == ["cyd", "bob", "ada"]


def test_a_weight_divides_a_projects_use(lab, rivals):
    assert lab.patch("/projects/x", weight=2)["weight"] == 2
    lab.release("blocker")
    assert rivals() == ["bob", "ada", "cyd"]


def test_a_weight_can_be_declared(lab):
    for weight in (3, 5):
        apply(lab, native("Project", "x", weight=weight))
        assert {each["name"]: each["weight"] for each in lab.get("/projects")} == {"admin": 1, "x": weight}


def test_old_use_is_forgotten_and_then_the_oldest_lease_goes_first(lab, rivals):
    lab.jump_to(at(10, day=7))
    lab.release("blocker")
    assert rivals() == ["ada", "bob", "cyd"]


def test_a_long_wait_brings_few_notices(lab):
    lab.add_host("a")
    lab.book("first", gpus=8, end=at(9, day=1))
    lab.book("waiting", "asap", gpus=8)

    for _ in range(20):
        lab.patch("/leases/first", shorter_by_s=HOUR)
    lab.settle()

    assert starts(lab, "waiting") == [at(13)]
    events = lab.get("/events", kind="lease.advanced")
    assert [event["data"]["start"] for event in events] == [iso(at(9 + h)) for h in (23, 17, 12, 9, 6, 4)]
    assert {event["actor"] for event in events} == {"moorage"}
    assert [each["kind"] for each in lab.get("/notices")].count("lease.advanced") == len(events)


@pytest.fixture
def backlogged(lab, monkeypatch):
    """A release that could move only the first of four waiting leases."""
    monkeypatch.setattr(queue, "MOST_MOVES", 1)
    lab.add_host("a", mode="mixed")
    lab.book("first", gpus=8, end=at(20))
    for name in "wxyz":
        lab.book(name, "asap", gpus=8)
    lab.release("first")
    assert starts(lab, *"wxyz") == [at(9), at(21), at(22), at(23)]


def test_what_one_write_cannot_move_is_moved_soon_after_even_by_a_restarted_service(lab, backlogged):
    lab.restart()
    lab.settle()
    assert starts(lab, *"wxyz") == [at(9), at(10), at(11), at(12)]


@pytest.mark.parametrize("key", [None, "once"])
def test_a_newcomer_waits_for_the_backlog(lab, backlogged, key):
    headers = {"Authorization": f"Bearer {lab.token}"} | ({"Idempotency-Key": key} if key else {})
    body = {"name": "new", "start": "earliest", "length_s": HOUR, "gpus": 8}

    assert lab.http.post("/v1/leases", json=body, headers=headers).status_code == 201

    assert starts(lab, *"wxyz", "new") == [at(9), at(10), at(11), at(12), at(13)]


def test_room_that_no_write_has_freed_is_found_too(lab_folder):
    with Lab(lab_folder, turnover_gap="30m") as lab:
        lab.add_host("a")
        lab.book("first", gpus=8, end=at(12))
        assert lab.book("waiting", "asap", gpus=8)["start"] == iso(at(12, 30))
    with Lab(lab_folder) as lab:
        lab.tick()
        assert starts(lab, "waiting") == [at(12)]


def test_the_doctor_finds_a_lease_that_was_passed_over_or_put_off(lab):
    for name in "ab":
        lab.add_host(name)
        lab.book(f"on-{name}", gpus=8, on=[name], end=at(12))
    lease = lab.book("waiting", "asap", gpus=8)
    lab.site.store.before_commit.clear()

    lab.release("on-b")
    with lab.site.store.write("test") as tx:
        leases.update(tx, [lease["id"]], promised_start=at(11))

    assert [each["message"] for each in lab.get("/doctor")["violations"]] == [
        f"Lease waiting starts at {iso(at(12))}, and was promised {iso(at(11))}.",
        f"Lease waiting waits until {iso(at(12))}, and fits on b at {iso(at(9))}.",
    ]


def test_a_lease_that_waits_for_its_owners_own_limit_says_so(lab):
    lab.add_host("h1")
    ada = lab.add_user("ada", "vision")
    lab.patch("/quotas/vision/per-user", gpus=1)
    ada.book("running", gpus=1)
    assert ada.book("next", "asap", gpus=1)["waiting"] == "Its owner's quota of GPUs is in use until then."


def test_each_lease_says_why_it_waits(lab):
    for name in "ab":
        lab.add_host(name)
    ada = lab.add_user("ada", "vision")
    lab.patch("/quotas/vision", gpus=4)
    ada.book("running", gpus=4, on=["a"], end=at(12))
    ada.book("quota", "asap", gpus=4, on=["b"])
    lab.book("busy", "asap", gpus=8, on=["a"])
    lab.book("night", "asap", not_before=at(20), gpus=1)
    lab.book("fixed", at(22), gpus=1)

    assert {lease["name"]: lease["waiting"] for lease in lab.get("/leases")} == {
        "running": None,
        "quota": "Its project's quota of GPUs is in use until then.",
        "busy": "The hardware that it may use is booked until then.",
        "night": f"It was asked not to start before {iso(at(20))}.",
        "fixed": "It was booked for a set time.",
    }


def test_the_promise_leaves_preemptible_work_its_warning_and_moves_when_that_is_gone(lab):
    lab.add_host("a")
    lab.add_image()
    lab.book("filler", gpus=8, image="tiny", preemptible=True)
    lab.settle()

    booked = lab.book("waiting", "asap", gpus=8)
    assert (booked["start"], booked["not_before"]) == (iso(at(9) + 130), None)
    lab.release("filler")
    lab.settle()

    assert starts(lab, "waiting") == [at(9)]
