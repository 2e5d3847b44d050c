"""A job books, runs and releases, and whatever befalls it, it ends in a state that says why."""

import base64
from dataclasses import replace

import pytest

from moorage.core.capacity.capabilities import Capability
from moorage.core.clock import DAY, HOUR, MINUTE, iso
from moorage.services.jobs.logs import Log
from moorage.store.jobs import folders, jobs, tasks
from moorage.wire.jobs import MOST_WAITING
from tests.support.lab import Refused, at
from tests.support.manifests import apply, native


@pytest.fixture
def lab(lab):
    lab.add_host("h1")
    lab.add_image()
    yield lab
    assert lab.get("/doctor")["violations"] == []


def run(person, *command, name="j", **order):
    order = {"image": "tiny", "length_s": HOUR, "gpus": 1, **order}
    person.post("/jobs", name=name, command=command, **order)
    person.lab.settle()
    return person.get(f"/jobs/{name}")


def task_of(lab, index=0, name="j"):
    return lab.get(f"/jobs/{name}")["tasks"][index]


def outcome(lab):
    task = task_of(lab)
    return task["state"], task["exit_status"], task["detail"]


def is_empty(lab):
    left = [lab.get(route) for route in ("/leases", "/vms", "/deleted-vms")]
    return left == [[], [], []] and not any(host.hypervisor.survey().disks for host in lab.hosts.values())


def test_a_leavers_job_is_cancelled_and_never_runs_as_the_heir(lab):
    ada, _ = lab.add_user("ada", "vision"), lab.add_user("bob", "vision")
    run(ada, "sleep", "600", gpus=8, array=3, at_once=2)
    done = lab.post("/users/ada/offboard", to="bob")
    lab.jump_to(at(9, 5))
    assert ([(job["name"], job["to"]) for job in done["jobs"]], done["leases"]) == ([("j", None)], [])
    assert ({task["state"] for task in lab.get("/jobs/j")["tasks"]}, is_empty(lab)) == ({"cancelled"}, True)


def told(lab, host="h1"):
    return [vm.task for vm in lab.hosts[host].agent._executor.desired.vms.values()]


@pytest.mark.parametrize(("program", "state", "status"), [("true", "succeeded", 0), ("false", "failed", 1)])
def test_a_job_keeps_its_exit_status_and_leaves_nothing_else(lab, program, state, status):
    job = run(lab, program, environment={"KEY": "a secret"}, folder="H4sI")
    (task,) = job["tasks"]
    assert (job["state"], job["exit_status"], job["environment"]) == (state, status, ["KEY"])
    assert (task["index"], task["state"], task["exit_status"], task["host"]) == (0, state, status, "h1")
    assert is_empty(lab)
    with lab.site.store.read() as db:
        assert (jobs.get(db, job["id"]).environment, folders.find(db)) == ({"KEY": ""}, [])
    assert [notice["kind"] for notice in lab.get("/notices")] == [f"job.{state}"]


def test_a_waiting_job_says_until_when_and_starts_when_room_is_freed(lab):
    lab.book("first", gpus=8, length_s=3 * HOUR)
    job = run(lab, "sleep", "60")
    assert (job["state"], job["latest_start"]) == ("waiting", iso(at(12)))
    assert job["detail"]
    lab.release("first")
    lab.settle()
    assert (task_of(lab)["state"], task_of(lab)["started_at"]) == ("running", iso(at(9)))
    lab.jump_to(at(9, 1))
    assert outcome(lab) == ("succeeded", 0, None)


def test_an_array_holds_few_promises_and_gives_each_task_its_index(lab):
    job = run(lab, "sleep", "60", gpus=4, array=12)
    assert [dict(task.environment)["MOORAGE_TASK_INDEX"] for task in told(lab)] == ["0", "1"]
    assert sum(bool(task["latest_start"]) for task in job["tasks"]) == MOST_WAITING
    assert len(lab.get("/leases")) == 2 + MOST_WAITING
    assert "waits for its turn" in job["tasks"][-1]["detail"]
    for minute in range(1, 7):
        lab.jump_to(at(9, minute))
    assert lab.get("/jobs/j")["state"] == "succeeded"
    assert is_empty(lab)


def test_at_once_bounds_an_array_and_cancelling_ends_all_that_is_left(lab):
    run(lab, "sleep", "60", array=4, at_once=1)
    lab.jump_to(at(9, 1))
    assert [task["state"] for task in lab.get("/jobs/j")["tasks"]] == [
        "succeeded",
        "running",
        "waiting",
        "waiting",
    ]
    job = lab.post("/jobs/j/cancel")
    lab.settle()
    assert [task["state"] for task in job["tasks"]] == ["succeeded", *["cancelled"] * 3]
    assert (job["state"], job["exit_status"], lab.post("/jobs/j/cancel")) == ("cancelled", 1, job)
    assert is_empty(lab)


def test_parts_start_together_and_learn_their_rank_and_their_peers(lab):
    late = lab.add_host("h2").hypervisor
    lab.post("/networks", name="lan", bridge="br0", subnet="192.0.2.0/24")
    late.silent = True
    assert run(lab, "sleep", "60", gpus=None, hosts=2)["state"] == "waiting"
    assert told(lab)[0].environment is None
    late.silent = False
    lab.jump_to(at(9, 1))
    peers = [lab.vm(name)["address"] for name in task_of(lab)["vms"]]
    for rank, host in enumerate(task_of(lab)["hosts"]):
        environment = dict(told(lab, host)[0].environment)
        names = ("PET_NODE_RANK", "PET_NNODES", "MASTER_ADDR", "MOORAGE_PEERS")
        assert [environment[name] for name in names] == [str(rank), "2", peers[0], ",".join(peers)]
    late.power_off(*late.running)
    lab.settle()
    assert outcome(lab) == ("failed", None, "Its VM was stopped before the command had ended.")
    assert is_empty(lab)


def test_parts_find_each_other_on_their_private_network(lab):
    lab.post("/networks", name="lan", bridge="br0", subnet="192.0.2.0/24")
    lab.post("/networks", name="pool", bridge="br0", vlans="100-101")
    run(lab, "sleep", "60", count=2, private_network=True)
    private = [lab.vm(name)["ports"][-1]["address"] for name in task_of(lab)["vms"]]
    assert dict(told(lab)[0].environment)["MOORAGE_PEERS"] == ",".join(private)


def test_a_job_outlives_restarts_and_an_outage_that_outlasts_its_lease(lab):
    run(lab, "sleep", "600")
    lab.jump_to(at(9, 5))
    lab.restart()
    lab.restart_agent("h1")
    lab.settle()
    lab.cut_off.add("h1")
    for lab.now in (at(9, 10), at(11)):  # A second start, at 9:05, would not have ended by 9:10.
        lab.step_agents()
    lab.restart()
    lab.tick()
    lab.regain("h1")
    assert outcome(lab) == ("succeeded", 0, None)
    assert is_empty(lab)


def _pass(*instants):
    return lambda lab: [lab.jump_to(instant) for instant in instants]


def _lose(then):
    return lambda lab: (lab.lose("h1"), then(lab))


MISHAPS = {
    "SIGTERM before the end": (_pass(at(9, 58) + 30), "failed", 143, "It ran out of time."),
    "the end itself": (_pass(at(10)), "failed", None, "It ran out of time."),
    "released": (lambda lab: lab.release("j"), "cancelled", None, "Lease j was released."),
    "deleted": (lambda lab: lab.delete("/vms/j?purge=true"), "cancelled", None, "Its VM was deleted."),
    "rebuilt": (lambda lab: lab.post("/vms/j/rebuild"), "cancelled", None, "Its VM was rebuilt."),
    "rebooted": (lambda lab: lab.post("/vms/j/reboot"), "failed", None, "It was not run again."),
    "host rebooted": (lambda lab: lab.hosts["h1"].hypervisor.reboot_host(), "failed", None, "not run again."),
    "host lost": (_lose(_pass(at(10))), "failed", None, "it is not known how the command ended."),
    "host fenced": (_lose(lambda lab: lab.post("/hosts/h1/fence")), "failed", None, "has been fenced."),
}


@pytest.mark.parametrize(("mishap", "state", "status", "detail"), MISHAPS.values(), ids=MISHAPS)
def test_a_mishap_ends_a_job_in_a_clear_state(lab, mishap, state, status, detail):
    assert run(lab, "sleep", "9999")["state"] == "running"
    mishap(lab)
    lab.settle()
    lab.jump_to(lab.now + 5)
    assert outcome(lab)[:2] == (state, status)
    assert outcome(lab)[2].endswith(detail)
    lab.regain("h1")
    assert is_empty(lab)


def test_a_guest_that_never_answers_or_never_starts_frees_its_hardware(lab):
    hypervisor = lab.hosts["h1"].hypervisor
    hypervisor.silent = True
    assert run(lab, "true")["detail"] == "Its VM is booting."
    lab.jump_to(at(9) + 10 * MINUTE)
    assert "did not answer within 10m" in outcome(lab)[2]
    hypervisor.start_failure = "no reason"
    assert "no reason" in run(lab, "true")["detail"]
    assert is_empty(lab)


def test_a_preempted_task_is_terminated_and_starts_afresh_on_another_host(lab):
    run(lab, "sleep", "1800", gpus=8, preemptible=True)
    lab.book("owner", at(9, 10), hosts=1)
    lab.jump_to(at(9, 8))
    task = task_of(lab)
    assert (task["state"], task["attempt"], task["latest_start"]) == ("waiting", 2, None)
    assert task["detail"].startswith("It was preempted. It waits for idle hardware.")
    assert (lab.get("/vms"), [lease["name"] for lease in lab.get("/leases")]) == ([], ["owner"])
    lab.add_host("h2")
    lab.jump_to(at(9, 10))
    assert (lab.lease("owner")["state"], task_of(lab)["host"]) == ("active", "h2")
    lab.jump_to(at(9, 39))
    assert task_of(lab)["state"] == "running"
    lab.jump_to(at(9, 40))
    assert outcome(lab) == ("succeeded", 0, None)


def test_a_preemptible_job_waits_for_idle_room_but_not_for_what_can_never_be(lab):
    lab.book("owner", hosts=1)
    assert "idle hardware" in run(lab, "true", preemptible=True)["detail"]
    with pytest.raises(Refused, match=r"capacity\.never"):
        run(lab, "true", name="huge", gpus=9, preemptible=True)
    lab.release("owner")
    lab.settle()
    assert outcome(lab) == ("succeeded", 0, None)
    lab.patch("/quotas/admin", preemptible_gpus=1)
    with pytest.raises(Refused, match=r"quota\.preemptible_gpus"):
        run(lab, "true", gpus=2, preemptible=True)


def test_a_project_whose_only_job_was_never_booked_is_not_deleted(lab):
    project = native("Project", "vision")
    apply(lab, project)
    lab.book("owner", hosts=1)
    run(lab, "true", preemptible=True, project="vision")
    with pytest.raises(Refused, match="Project vision has jobs"):
        apply(lab, project, delete=True)


def test_a_job_needs_an_agent_that_runs_jobs(lab):
    host = lab.hosts["h1"]
    names = tuple(name for name in host.capabilities.names if name != Capability.JOBS)
    host.capabilities = replace(host.capabilities, names=names)
    lab.settle()
    with pytest.raises(Refused, match="cannot run jobs"):
        run(lab, "true")
    assert lab.get("/jobs") == []


def test_a_job_is_its_owners_to_cancel_and_books_nothing_for_one_who_is_locked_out(lab):
    ada, bob = (lab.add_user(name, "vision", "contributor") for name in ("ada", "bob"))
    run(ada, "sleep", "60", array=2, at_once=1)
    with pytest.raises(Refused, match=r"access\.not_owner"):
        bob.post("/jobs/j/cancel")
    with pytest.raises(Refused, match=r"job\.name_taken"):
        run(bob, "true")
    lab.patch("/users/ada", enabled=False)
    lab.jump_to(at(9, 1))
    assert task_of(lab, 1)["detail"] == "It could not be booked. Its owner ada is locked out."


def test_output_is_kept_for_a_month_and_a_job_is_listed_for_a_day(lab):
    run(lab, "python3", "train.py")
    log = lab.get("/jobs/j/log")
    assert (b"only true, false and sleep" in base64.urlsafe_b64decode(log["output"]), log["complete"]) == (
        True,
        True,
    )
    lab.jump_to(at(10, day=1))
    assert (lab.get("/jobs"), len(lab.get("/jobs", older=True)), lab.get("/jobs/j/log")) == ([], 1, log)
    lab.jump_to(at(10, day=30))
    assert (lab.get("/jobs", older=True), list((lab.site.folder / "jobs").iterdir())) == ([], [])


def test_the_disk_of_a_task_cannot_be_promised_a_future(lab):
    run(lab, "sleep", "60")
    for ask in (
        lambda: lab.post("/vms/j/retain", length_s=DAY),
        lambda: lab.book("again", "earliest", resume="j"),
    ):
        with pytest.raises(Refused, match=r"vm\.of_a_job"):
            ask()


def test_the_doctor_finds_a_task_that_has_ended_and_keeps_its_lease(lab):
    run(lab, "sleep", "60")
    with lab.site.store.write("test") as tx:
        (task,) = tasks.find(tx)
        tasks.save(tx, replace(task, state="failed"))
    assert [violation["message"] for violation in lab.get("/doctor")["violations"]] == [
        "Job j is running, but its tasks are failed.",
        "Task 0 of job j has ended, and keeps its lease or a VM.",
    ]
    with lab.site.store.write("test") as tx:
        tasks.save(tx, task)


def test_a_log_keeps_its_end_whatever_is_repeated_or_skipped(tmp_path):
    def kept():
        first, text = log.read(0)
        while more := log.read(first + len(text))[1]:
            text += more
        return first, text

    log, printed = Log(tmp_path, kept_bytes=40), bytes(range(250))
    for offset in range(0, 100, 5):
        log.write(max(0, offset - 7), printed[max(0, offset - 7) : offset + 5])
    assert kept() == (60, printed[60:100])
    log.write(0, printed[:20])
    log.write(200, printed[200:210])
    assert kept() == (200, printed[200:210])
