"""`Agent.run`: whatever hangs, the rest goes on."""

import threading

import pytest

from moorage.hardware.presets import PRESETS
from moorage.sim.host import SimulatedHost
from tests.support.guests import BLANK, TOKEN, ScriptedService, desired_vm, vm_id
from tests.support.processes import eventually

ONE, TWO = vm_id(1), vm_id(2)


@pytest.mark.parametrize("slow", ["start", "store_image", "survey", "shut_down"])
def test_the_heartbeat_goes_on_and_a_guest_ends_while_a_call_hangs(tmp_path, slow):
    service, now = ScriptedService(), [1000]
    stop, entered = threading.Event(), threading.Event()
    host = SimulatedHost("h1", PRESETS["gpu8"], tmp_path, TOKEN, http=service.http, clock=lambda: now[0])
    thread = threading.Thread(target=host.agent.run, args=(stop,))
    thread.start()
    try:
        service.want(desired_vm(1, not_after=2000))
        eventually(lambda: service.seen() == {ONE: ("running", 1)}, "the start")
        setattr(host.hypervisor, slow, lambda *_, **__: (entered.set(), stop.wait()))
        other_image = BLANK.model_copy(update={"sha256": "f" * 64})
        vms = desired_vm(1, shutdown_at=1000 if slow == "shut_down" else None, not_after=2000), desired_vm(2)
        service.want(*vms, images=[other_image])
        assert entered.wait(30)

        polls = service.polls
        service.want(*vms)
        eventually(lambda: service.polls > polls, "a heartbeat")
        assert ONE in host.hypervisor.running
        service.cut_off, now[0] = True, 2000
        eventually(lambda: ONE not in host.hypervisor.running, "the forced stop")
    finally:
        stop.set()
        thread.join()


def test_a_guest_released_during_its_start_is_not_reported_gone_until_it_is(tmp_path):
    service, stop, go_on = ScriptedService(), threading.Event(), threading.Event()
    host = SimulatedHost("h1", PRESETS["gpu8"], tmp_path, TOKEN, http=service.http)
    start = host.hypervisor.start
    host.hypervisor.start = lambda *arguments, **options: (go_on.wait(), start(*arguments, **options))
    thread = threading.Thread(target=host.agent.run, args=(stop,))
    thread.start()
    try:
        service.want(desired_vm())
        eventually(lambda: service.seen() == {ONE: ("starting", 1)}, "the start")
        service.want(tombstones=[ONE])
        eventually(lambda: service.reports[-1].revision == service.state.revision, "a report")
        assert service.seen() == {ONE: ("starting", 1)}
        go_on.set()
        eventually(lambda: service.seen() == {}, "the end")
        assert (host.hypervisor.running, host.hypervisor.survey().disks) == ({}, set())
    finally:
        go_on.set()
        stop.set()
        thread.join()
