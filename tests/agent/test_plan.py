import math

import pytest

from moorage.agent.guests import Desired, Guest
from moorage.agent.hypervisor import Holding
from moorage.agent.plan import Delete, Destroy, Fetch, Forgo, Plan, Reprieve, Seen, ShutDown, Start, plan
from tests.support.guests import BLANK, desired_vm, layout_on, vm_id

NOW = 1000
ONE, TWO = vm_id(1), vm_id(2)
CACHED = frozenset({BLANK.sha256})
GPU = "0000:41:00.0"


def wanting(*vms, **more):
    return Desired(vms={vm.id: vm for vm in vms}, **more)


def running(layout=None, asked=None):
    return Guest("running", 1, Holding.of(layout or layout_on(1)), asked_to_stop_at=asked)


@pytest.mark.parametrize(
    ("wish", "asked", "expected"),
    [
        pytest.param({}, None, Plan((), math.inf), id="an open end needs no alarm"),
        pytest.param({"shutdown_at": 1001, "not_after": 1061}, None, Plan((), 1001), id="wakes to ask"),
        pytest.param({"shutdown_at": 1000, "not_after": 1090}, None, Plan((ShutDown(ONE),), 1090), id="asks"),
        pytest.param({"shutdown_at": 900, "not_after": 1090}, 900, Plan((), 1090), id="asks once"),
        pytest.param({"not_after": 1000}, None, Plan((Destroy(ONE),)), id="forces at the end"),
        pytest.param({"running": False}, None, Plan((ShutDown(ONE),), 1060), id="a stop has 60 s"),
        pytest.param({"running": False, "not_after": 1005}, 999, Plan((), 1005), id="or until the end"),
        pytest.param({"layout": None}, 940, Plan((Destroy(ONE),)), id="no hardware means a stop"),
        pytest.param({"boot": 2}, None, Plan((ShutDown(ONE),), 1060), id="a reboot begins cleanly"),
        pytest.param({"not_after": 5000}, 990, Plan((Reprieve(ONE),), 5000), id="an extension reprieves"),
    ],
)
def test_stopping_a_running_guest(wish, asked, expected):
    assert plan(wanting(desired_vm(**wish)), Seen({ONE: running(asked=asked)}, CACHED), NOW) == expected


@pytest.mark.parametrize(
    ("first", "second", "clash"),
    [
        pytest.param(layout_on(1), layout_on(2), None, id="other CPUs"),
        pytest.param(layout_on(1, shared=True), layout_on(1, shared=True), None, id="both share"),
        pytest.param(layout_on(1, 2), layout_on(2, 3), "CPU 2", id="one CPU in common"),
        pytest.param(layout_on(1, shared=True), layout_on(1), "CPU 1", id="only one shares"),
        pytest.param(layout_on(1, devices=[GPU]), layout_on(2, devices=[GPU]), f"device {GPU}", id="a GPU"),
    ],
)
def test_hardware_is_never_given_twice(first, second, clash):
    one, two = desired_vm(1, layout=first), desired_vm(2, layout=second)
    verdict = Forgo(TWO, 1, f"Its {clash} is in use by VM {ONE}.") if clash else Start(two, second)
    assert plan(wanting(two), Seen({ONE: running(first)}, CACHED), NOW).steps == (verdict,)
    assert plan(wanting(one, two), Seen({}, CACHED), NOW).steps == (Start(one, first), verdict)


def test_a_start_waits_for_a_guest_that_is_leaving_its_hardware():
    desired = wanting(desired_vm(1, running=False), desired_vm(2, layout=layout_on(1)))
    assert plan(desired, Seen({ONE: running()}, CACHED), NOW).steps == (ShutDown(ONE),)


def test_an_image_is_fetched_once_and_before_any_start():
    assert plan(wanting(desired_vm(1), desired_vm(2), images=(BLANK,)), Seen({}), NOW).steps == (
        Fetch(BLANK),
    )


def test_only_a_tombstone_deletes_and_only_what_is_off():
    guests = {ONE: running(), TWO: Guest("stopped", 1), vm_id(3): Guest("stopped", 1)}
    assert plan(Desired(tombstones=frozenset({ONE, TWO})), Seen(guests), NOW).steps == (
        Destroy(ONE),
        Delete(TWO),
    )


def test_a_read_only_agent_changes_nothing():
    desired = wanting(desired_vm(2), tombstones=frozenset({ONE}), images=(BLANK,))
    assert plan(desired, Seen({ONE: running()}, read_only=True), NOW).steps == (
        Forgo(TWO, 1, "This host's agent is read-only."),
    )
