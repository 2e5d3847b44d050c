"""Profiles, device rules and pinning policies meet on one host."""

import pytest

from moorage.core.clock import iso
from tests.support.devices import having, nic, states
from tests.support.lab import at
from tests.support.machines import gpu
from tests.support.manifests import apply, native, problems
from tests.support.profiles import cpus_of, sync_of

GPUS, CARD_AND_VFS = [{"vendor_id": "10de"}], [{"vendor_id": "8086"}]


@pytest.fixture(autouse=True)
def sound_ledger(lab):
    yield
    assert lab.get("/doctor")["violations"] == []


@pytest.mark.parametrize(
    "stronger",
    [
        pytest.param(native("Devices", "h1", deviceSpec=GPUS), id="own rules"),
        pytest.param(native("Profile", "p", where="name=h1", deviceSpec=GPUS), id="a profile"),
    ],
)
def test_rules_that_the_same_files_override_neither_conflict_nor_move_a_lease(lab, stronger):
    lab.add_host("h1", having(gpu(0, 0), *nic()))
    lab.book("later", iso(at(12)), gpus=1)
    lab.add_host("h2", having(gpu(0, 0)))
    site = native("SiteDevices", "site", deviceSpec=CARD_AND_VFS)
    assert apply(lab, site, stronger, native("Devices", "h2", deviceSpec=GPUS))["bookings"] == []
    assert {"lease.degraded", "lease.moved"}.isdisjoint(e["kind"] for e in lab.get("/events", limit=100))


def test_a_lease_moves_to_cards_that_the_same_files_begin_to_offer(lab):
    for name in ("h1", "h2"):
        lab.add_host(name, having(gpu(0, 0)))
    apply(lab, native("Devices", "h2", deviceSpec=[]))
    lab.book("later", iso(at(12)), gpus=1)
    done = apply(lab, native("Devices", "h1", deviceSpec=[]), native("Devices", "h2", deviceSpec=GPUS))
    assert [(each["outcome"], each["moved_to"]) for each in done["bookings"]] == [("moved", "h2")]


def test_conflicts_and_misfits_are_told_at_once_each_at_its_source(lab):
    for name in ("h1", "h2", "h3"):
        lab.add_host(name, having(*nic()))
    found = problems(
        lab,
        native("Profile", "p", where="name=h1", deviceSpec=CARD_AND_VFS),
        native("Host", "h2", overrides={"deviceSpec": CARD_AND_VFS, "cpus": {"7": {"shared": 1}}}),
        native("SiteDevices", "site", deviceSpec=CARD_AND_VFS),
    )
    assert sorted(text[:15] for text in found) == [
        "1.yaml:3: On h1",
        "2.yaml:3: Host ",
        "2.yaml:3: On h2",
        "3.yaml:3: On h3",
    ]


def test_a_filter_that_matches_no_host_is_warned_of(lab):
    lab.add_host("h", rack="r1")
    done = apply(lab, native("Profile", "a", where="rack=r1"), native("Profile", "b", where="rak=r1"))
    assert done["warnings"] == [
        "2.yaml:3: the filter of profile 'b' matches no host by its own or discovered properties"
    ]


def divide(lab, **counts):
    done = apply(lab, native("Profile", "p", where="cores>0", cpus={"0": counts, "1": counts}))
    lab.settle()
    return [host["verdict"] for host in done["hosts"]]


@pytest.mark.parametrize(
    "specs",
    [
        pytest.param({}, id="unpinned vCPUs"),
        pytest.param({"hw:cpu_policy": "dedicated", "hw:emulator_threads_policy": "share"}, id="an emulator"),
    ],
)
def test_shared_cores_are_never_taken_from_what_floats_over_them(lab, specs):
    lab.add_host("h", mode="mixed")
    lab.add_image()
    apply(lab, native("Flavor", "f", vcpus=4, memory="1G", extraSpecs=specs))
    divide(lab, shared=1)
    for name in "ab":
        lab.post("/vms", name=name, image="tiny", flavor="f")
    lab.settle()
    floated = set(lab.vm("a")["emulator_cpus"])
    assert (floated in ({1, 33}, {17, 49}), [lab.vm(name)["state"] for name in "ab"]) == (
        True,
        ["running"] * 2,
    )

    assert divide(lab, platform=2, shared=1) == ["applies_now"]
    assert floated <= set(lab.get("/hosts/h")["cpus"]["shared"])
    assert (divide(lab, shared=0), sync_of(lab, "h")["leases"]) == (["waits"], ["a", "b"])
    for name in "ab":
        lab.delete(f"/vms/{name}")
    lab.settle()
    assert "shared" not in cpus_of(lab, "h")


def test_a_whole_host_lease_gets_new_cards_once_no_change_of_cores_is_pending(lab):
    lab.add_host("h", having(gpu(0, 0)))
    apply(lab, native("Devices", "h", deviceSpec=[]))
    lab.book("all", hosts=1)
    assert divide(lab, shared=1) == ["waits"]
    apply(lab, native("Devices", "h", deviceSpec=GPUS))
    assert (list(states(lab).values()), lab.get("/doctor")["violations"]) == (["free"], [])
    assert (divide(lab, shared=0), list(states(lab).values())) == (["applies_now"], ["held"])


def test_a_nova_conf_that_only_sets_the_switch_spares_the_rules(lab):
    def site():
        return [document["spec"] for document in lab.get("/declarations", kind="SiteDevices")]

    switch = "[pci]\nreport_in_placement = False\n"
    apply(lab, native("SiteDevices", "site", deviceSpec=GPUS))
    apply(lab, switch)
    assert site() == [{"deviceSpec": GPUS, "reportInPlacement": False}]
    assert apply(lab, switch)["changes"] == []
    apply(lab, switch, delete=True)
    assert site() == [{"deviceSpec": GPUS}]


def test_a_removed_host_no_longer_counts_as_a_filters_match(lab):
    lab.add_host("stays")
    lab.add_host("goes", rack="r1")
    profile = native("Profile", "a", where="rack=r1")
    assert apply(lab, profile)["warnings"] == []
    lab.delete("/hosts/goes")
    assert apply(lab, profile)["warnings"] == [
        "1.yaml:3: the filter of profile 'a' matches no host by its own or discovered properties"
    ]
