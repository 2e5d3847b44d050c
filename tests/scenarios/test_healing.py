"""What reports do to the ledger: hand-made VMs, and hardware that vanishes."""

from dataclasses import replace

import pytest

from moorage.wire.agent import ForeignVm
from tests.support.devices import PF, VFS, audio_of, having, nic, passed, set_rules, states
from tests.support.lab import Refused, at
from tests.support.machines import gpu, machine
from tests.support.reservations import Blazar

FIRST, SECOND = gpu(0, 0), gpu(0, 1)
LEGACY = ForeignVm(name="legacy", cpus=[1, 2], devices=[FIRST.address])


@pytest.fixture(autouse=True)
def _healthy(lab):
    lab.add_image()
    yield
    assert lab.get("/doctor")["violations"] == []


def run_by_hand(lab, *guests, on="h"):
    lab.hosts[on].hypervisor.foreign = list(guests)
    lab.step_agents()
    assert lab.get("/doctor")["violations"] == []
    lab.settle()


def told(lab, kind):
    return [event["message"] for event in lab.get("/events", kind=kind)]


def free(lab):
    host = lab.get("/hosts/h")
    return host["cores"]["free"], host["gpus"]["free"]


def fate(lab, name):
    lease = lab.lease(name)
    return lease["placements"][0]["host"], lease["degraded"]


@pytest.mark.parametrize("mode", ["reservable", "on_demand", "mixed"])
def test_a_hand_made_vm_gets_a_claim_that_follows_it_and_goes_with_it(lab, mode):
    lab.add_host("h", having(FIRST, SECOND), mode)

    run_by_hand(lab, LEGACY)
    assert free(lab) == (4, 1)
    assert lab.get("/devices")[0]["holder"] == {
        "kind": "foreign",
        "name": "legacy",
        "project": None,
        "vm": None,
    }
    run_by_hand(lab, ForeignVm(name="legacy", cpus=[0, 9], devices=[SECOND.address]))
    assert (free(lab), states(lab)) == ((5, 1), {FIRST.address: "free", SECOND.address: "held"})
    run_by_hand(lab)

    assert (free(lab), lab.get("/doctor")["claims"]) == ((6, 2), 0)
    assert told(lab, "foreign") == [
        "The foreign VM legacy on h uses core 1, core 2 and device 0000:00:00.0.",
        "The foreign VM legacy on h uses device 0000:01:00.0.",
        "The foreign VM legacy on h has left core 2 and device 0000:00:00.0.",
        "The foreign VM legacy on h has left core 1 and device 0000:01:00.0.",
    ]


def test_a_lease_gets_other_units_than_a_hand_made_vm_uses(lab):
    host = lab.add_host("h", having(FIRST, SECOND))
    run_by_hand(lab, LEGACY)

    lab.book("a", gpus=1, cores=1, image="tiny")
    lab.settle()

    assert (passed(lab, "a"), [v["cpus"] for v in lab.vm("a")["vcpus"]]) == ([SECOND.address], [[3], [11]])
    assert (lab.vm("a")["state"], host.hypervisor.foreign) == ("running", [LEGACY])


def test_an_unchanged_report_writes_nothing(lab):
    host = lab.add_host("h", having(FIRST, SECOND))
    lab.book("a", gpus=2)
    host.hypervisor.machine = having(FIRST)
    run_by_hand(lab, LEGACY, ForeignVm(name="floating"))
    revision = lab.site.revision()

    lab.restart_agent("h")
    run_by_hand(lab, ForeignVm(name="floating"), LEGACY)

    assert lab.site.revision() == revision


def test_a_hypervisor_that_cannot_be_asked_frees_nothing(lab):
    host = lab.add_host("h", having(FIRST))
    run_by_hand(lab, LEGACY)

    host.hypervisor.reachable = False
    lab.settle()

    assert states(lab) == {FIRST.address: "held"}


@pytest.mark.parametrize("wish", [{"gpus": 1}, {"hosts": 1}])
def test_future_leases_move_away_from_a_hand_made_vm_or_are_degraded_until_it_goes(lab, wish):
    lab.add_host("h", having(FIRST))
    lab.book("free", at(12), **wish)
    lab.book("tied", at(14), on=["h"], **wish)
    lab.add_host("spare", having(FIRST))

    run_by_hand(lab, LEGACY)
    assert [fate(lab, "free"), fate(lab, "tied")] == [("spare", False), ("h", True)]

    run_by_hand(lab)
    assert fate(lab, "tied") == ("h", False)


def test_a_lease_keeps_a_unit_that_a_hand_made_vm_uses_and_the_next_lease_never_gets_it(lab):
    lab.add_host("h", having(FIRST))
    lab.book("a", gpus=1)
    lab.book("b", at(10), gpus=1)

    run_by_hand(lab, ForeignVm(name="legacy", devices=[FIRST.address]))
    assert lab.get("/devices")[0]["holder"]["name"] == "a"
    assert lab.lease("a")["placements"][0]["trouble"] == (
        "A VM on h that is not Moorage's uses its device 0000:00:00.0."
    )
    assert told(lab, "device.clash") == [
        "On h, the foreign VM legacy uses device 0000:00:00.0, which is booked."
    ]

    lab.jump_to(at(10))
    assert lab.get("/devices")[0]["holder"]["name"] == "legacy"
    assert (lab.lease("b")["state"], lab.lease("b")["degraded"]) == ("pending", True)


def test_two_hand_made_vms_on_one_core_keep_it_until_both_are_gone(lab):
    lab.add_host("h", machine())
    one, other = ForeignVm(name="one", cpus=[1]), ForeignVm(name="other", cpus=[9])

    run_by_hand(lab, one, other)
    run_by_hand(lab, other)

    assert free(lab) == (5, 0)


@pytest.mark.parametrize(
    ("rule", "used", "held"),
    [
        pytest.param("1eb8", audio_of(FIRST).address, [FIRST.address], id="a rider takes its group"),
        pytest.param("1572", VFS[1], [PF], id="a VF takes its PF"),
        pytest.param("154c", PF, list(VFS), id="a PF takes its VFs"),
    ],
)
def test_rules_that_come_after_a_hand_made_vm_offer_nothing_that_it_rules_out(lab, rule, used, held):
    lab.add_host("h", having(*nic(), FIRST, audio_of(FIRST)))
    set_rules(lab, "h")
    run_by_hand(lab, ForeignVm(name="legacy", devices=[used]))

    set_rules(lab, "h", {"product_id": rule})

    assert states(lab) == dict.fromkeys(held, "held")


def test_a_hand_made_vm_does_not_keep_its_host_from_being_removed(lab):
    lab.add_host("h", having(FIRST))
    run_by_hand(lab, LEGACY)

    lab.delete("/hosts/h")

    assert lab.get("/hosts") == []


def unplug(lab):
    lab.hosts["h"].hypervisor.machine = having(SECOND)
    lab.settle()


def unlist(lab):
    set_rules(lab, "h", {"address": SECOND.address})


@pytest.mark.parametrize(
    ("lose", "how"), [(unplug, "has left the machine"), (unlist, "is no longer offered")]
)
def test_a_held_gpu_that_is_lost_stays_with_its_holder_marked_missing(lab, lose, how):
    lab.add_host("h", having(FIRST, SECOND))
    lab.book("a", gpus=1, cores=1, image="tiny")
    lab.book("free", at(12), gpus=2)
    lab.book("tied", at(14), gpus=2, on=["h"])
    lab.add_host("spare", having(FIRST, SECOND))
    lab.settle()

    lose(lab)
    lab.restart()

    lost = lab.get("/devices")[0]
    assert (lost["state"], lost["model"], lost["holder"]["name"]) == ("missing", "T4", "a")
    assert told(lab, "device.missing") == [f"On h, {FIRST.address} is held, and {how}."]
    assert [fate(lab, name) for name in ("a", "free", "tied")] == [("h", True), ("spare", False), ("h", True)]
    lab.book("b", gpus=1, cores=1, on=["h"], image="tiny")
    lab.delete("/vms/a")
    lab.settle()
    assert (passed(lab, "b"), [vm["name"] for vm in lab.get("/vms")]) == ([SECOND.address], ["b"])
    lab.release("a")
    lab.settle()
    assert states(lab) == {SECOND.address: "held"}


def test_a_missing_gpu_that_returns_is_its_holder_s_again(lab):
    host = lab.add_host("h", having(FIRST, SECOND))
    lab.book("a", gpus=1)
    unplug(lab)

    host.hypervisor.machine = having(FIRST, SECOND)
    lab.settle()

    assert (states(lab), fate(lab, "a")) == ({FIRST.address: "held", SECOND.address: "free"}, ("h", False))


def book_four_cores_and_lose_one(lab):
    whole = machine([5], gib=64)
    host = lab.add_host("h", whole)
    lab.book("a", cores=4, memory_mib=4096)
    host.hypervisor.machine = replace(whole, cores=whole.cores[:-1])
    lab.settle()
    assert fate(lab, "a") == ("h", True)


def test_a_lease_that_has_lost_a_core_is_listed_by_blazar_as_it_was_booked(lab):
    book_four_cores_and_lose_one(lab)

    [lease] = Blazar(lab).get("/leases")["leases"]

    assert (lease["degraded"], lease["reservations"][0]["vcpus"]) == (True, 8)


@pytest.mark.parametrize("pinning", [{}, {"pinning": "dedicated"}], ids=["plain", "with a policy"])
def test_a_lease_that_has_lost_a_core_runs_vms_on_the_others(lab, pinning):
    book_four_cores_and_lose_one(lab)
    wish = {"name": "v", "image": "tiny", "lease": "a", "memory_mib": 1024, **pinning}

    with pytest.raises(Refused, match="lease"):
        lab.post("/vms", cores=4, **wish)
    lab.post("/vms", cores=3, **wish)
    lab.settle()

    assert (lab.vm("v")["state"], len(lab.vm("v")["vcpus"])) == ("running", 6)


@pytest.mark.parametrize("start", ["now", at(12)], ids=["started", "booked"])
def test_when_capacity_falls_below_the_bookings_shrinking_and_cancelling_work_and_growth_does_not(lab, start):
    host = lab.add_host("h", machine([29], gib=256))
    lab.book("a", start, at(16), cores=14, memory_mib=1024)
    lab.book("b", start, at(16), cores=14, memory_mib=1024)
    lab.book("later", at(17), at(18), cores=14, memory_mib=1024)
    whole = host.hypervisor.machine
    host.hypervisor.machine = replace(whole, cores=whole.cores[:21])
    lab.settle()
    assert (lab.get("/hosts/h")["cores"]["offered"], fate(lab, "b")) == (20, ("h", True))

    assert lab.patch("/leases/b", end=at(15))["end"] == "2027-03-01T15:00:00Z"
    for grow in (lambda: lab.patch("/leases/a", end=at(18)), lambda: lab.book("c", at(13), cores=1)):
        with pytest.raises(Refused, match="capacity"):
            grow()
    assert lab.release("b")["state"] == "ended"
