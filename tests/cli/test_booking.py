"""Leases and VMs, against a real service and simulated hosts."""

import shlex
import signal
from datetime import datetime

from tests.support.processes import eventually

HOUR = 3600


def window(lease):
    return tuple(int(datetime.fromisoformat(lease[edge]).timestamp()) for edge in ("start", "end"))


def offered_commands(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("  moorage book ")]


def test_waiting_ends_with_a_running_vm_on_one_numa_node(lab):
    lease = lab.json("book train --gpus 4 --cores 12 --memory 200G --for 1h --image tiny --timeout 1m")
    vm = lab.json("vm show train")
    [node] = lease["placements"][0]["nodes"]
    assert (lease["state"], vm["state"], vm["memory_mib"]) == ("active", "running", 204_800)
    assert [part["node"] for part in vm["vcpus"] + vm["devices"]] == [node] * 28

    shown = lab.text("vm show train")
    drawn = [pair for line in shown.splitlines() if "│ host CPUs" in line for pair in line.split()[3:-1]]
    assert ",".join(drawn) == ",".join(str(vcpu["cpus"][0]) for vcpu in vm["vcpus"])
    assert all(f"{device['address']}  node {node}" in shown for device in vm["devices"])


def test_whatever_is_on_a_simulated_host_says_so(lab):
    assert "sim-1 (simulated)" in lab.text("book fake --cores 1 --on sim-1 --for 1h --image tiny")
    for line in ("lease list", "lease show fake", "vm list", "vm show fake", "host list", "host show sim-1"):
        assert "sim-1 (simulated)" in lab.text(line), line


def test_a_refusal_offers_commands_that_book_when_pasted(lab):
    first = lab.json("book all --hosts 2 --for 2h")
    line = ["book", "Ada's [big] run", "--gpus", "8", "--where", "gpu_count>=4", "--for", "1h"]
    refused, error = lab.run(line), lab.error(line)
    assert (refused.status, refused.out, error["code"]) == (1, "", "capacity.busy")
    assert all(reason["message"] in refused.err for reason in error["reasons"])

    booked = lab.json(offered_commands(refused.err)[0])
    assert (booked["name"], booked["start"]) == ("Ada's [big] run", first["end"])


def test_find_gives_the_window_that_earliest_books(lab):
    first = lab.json("book all --hosts 2 --for 2h")
    request = "--gpus 2 --cores 4 --memory 8G --disk 5G --align any --count 2 --on sim-1 --on sim-2 --for 1h"
    offers = lab.json(f"find {request}")["offers"]
    assert offered_commands(lab.text(f"find {request}")) == [shlex.split(o["command"])[1:] for o in offers]
    assert offers[0]["start"] == first["end"]
    assert window(lab.json(f"book next {request} --start earliest")) == window(offers[0])


def test_changing_a_leases_window_and_name(lab):
    start, _ = window(lab.json("book plan --gpus 1 --start 2090-03-04T09:00Z --for 2h"))
    steps = {
        "lease extend plan --by 1h": (0, 3),
        "lease shorten plan --by 2h": (0, 1),
        "lease extend plan --until 2090-03-04T14:00Z": (0, 5),
        "lease move plan --start 2090-03-04T10:00Z": (1, 6),
        "lease move plan --start 2090-03-04T07:00Z --end 2090-03-04T08:00Z": (-2, -1),
        "lease rename plan scheme": (-2, -1),
    }
    for line, hours in steps.items():
        assert window(lab.json(line)) == tuple(start + hour * HOUR for hour in hours), line
    assert lab.error("lease shorten scheme --until 2090-03-05T00:00Z")["code"] == "window.invalid"
    assert lab.error("lease show plan")["code"] == "lease.not_found"


def test_ended_leases_are_listed_only_on_request(lab):
    lease = lab.json("book brief --cores 1 --start +1d --for 1h")
    assert [listed["id"] for listed in lab.json("lease list")] == [lease["id"]]
    assert lab.text("lease release brief").startswith("Released brief.")
    eventually(lambda: lab.json("lease list") == [], "the lease to end")
    assert {listed["id"]: listed["state"] for listed in lab.json("lease list --all")}[lease["id"]] == "ended"


def test_giving_up_on_waiting_keeps_the_lease(lab):
    error = lab.error("book later --cores 1 --start +1d --for 1h --timeout 1s")
    assert (error["code"], lab.json("lease show later")["state"]) == ("wait.timeout", "pending")


def test_a_vms_life_inside_a_lease(lab):
    lab.json("book room --gpus 2 --cores 8 --memory 32G --for 1h")
    vm = lab.json(
        "vm create half --lease room --image tiny --gpus 1 --cores 4 --memory 16G --disk 2G --timeout 1m"
    )
    assert (vm["state"], vm["lease"], len(vm["vcpus"]), len(vm["devices"])) == ("running", "room", 8, 1)
    states = [lab.json(f"vm {verb} half --timeout 1m")["state"] for verb in ("stop", "start", "reboot")]
    assert states == ["stopped", "running", "running"]
    assert lab.json("vm delete half") == {"deleted": "half"}
    assert (lab.json("vm list"), "half" in lab.text("vm list --deleted")) == ([], True)
    assert f"moorage vm start {vm['id']}" in lab.text("vm undelete half")
    assert f"moorage vm undelete {vm['id']}" in lab.text("vm delete half")
    assert lab.json("vm delete half --purge") == {"deleted": "half"}
    assert lab.error("vm undelete half")["code"] == "vm.not_found"


def test_a_purge_says_that_the_disk_is_erased(lab):
    lab.json("book scrap --cores 1 --image tiny --for 1h")
    assert lab.text("vm delete scrap --purge") == "Deleted VM scrap. Its disk is erased for good.\n"


def test_an_unknown_host_books_nothing(lab):
    assert "sim-9" in lab.error("book lost --gpus 1 --on sim-9 --for 1h")["message"]
    assert lab.json("lease list") == []


def test_ctrl_c_while_waiting_is_quiet_and_keeps_the_lease(lab):
    waiter = lab.spawn("book patient --cores 1 --start +1d --for 1h --wait")
    said = waiter.until(waiter.log.read_text, "it to say what it waits for")
    waiter.popen.send_signal(signal.SIGINT)
    assert (waiter.popen.wait(20), waiter.log.read_text()) == (130, said)
    assert lab.json("lease show patient")["state"] == "pending"


def test_waiting_fails_when_the_lease_is_cancelled(lab):
    waiter = lab.spawn("book dropped --cores 1 --start +1d --for 1h --wait")
    waiter.until(waiter.log.read_text, "it to say what it waits for")
    lab.json("lease release dropped")
    assert waiter.popen.wait(20) == 1
    assert "Error: Lease 'dropped' ended before" in waiter.log.read_text()


def test_numa_nodes_splits_a_vm_evenly(lab):
    lab.json("book split --cores 4 --memory 8G --numa-nodes 2 --for 1h --image tiny --timeout 1m")
    cells = lab.json("vm show split")["cells"]
    assert [(len(cell["vcpus"]), cell["memory_mib"]) for cell in cells] == [(4, 4096), (4, 4096)]


def test_a_purge_at_a_terminal_does_not_choose_between_namesakes(lab, monkeypatch):
    lab.json("book room --gpus 2 --for 1h")
    create = "vm create twin --lease room --image tiny --gpus 1 --cores 1 --memory 1G --disk 1G --timeout 1m"
    deleted = lab.json(create)
    lab.json("vm delete twin")
    running = lab.json(create)
    monkeypatch.setattr("moorage.cli.prompts.interactive", lambda: True)
    error = lab.error("vm delete twin --purge")
    assert (error["code"], deleted["id"] in error["hint"], running["id"] in error["hint"]) == (
        "vm.ambiguous",
        True,
        True,
    )
