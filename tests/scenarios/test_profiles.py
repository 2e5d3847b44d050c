"""Profiles on simulated hosts, with the real agent: what a change does, whom it waits for, and what keeps it so."""

from dataclasses import replace

import pytest

from moorage.core.capacity.device_rules import rule_of
from moorage.core.errors import Invalid
from moorage.core.ledger.host import Mode
from moorage.core.profiles.catalog import Declaration, Part, Profile, Settings
from moorage.hardware.presets import PRESETS
from moorage.sim.kernel import SERVICES
from tests.support.lab import Lab, Refused, at
from tests.support.profiles import cores, cpus_of, declare, everywhere, gib_pages, lists, server, sync_of

DEFAULT = {"platform": "0,16,32,48", "application": "1-15,17-31,33-47,49-63"}
LOW_LATENCY = everywhere(processors={1: cores(isolated=4)}, memory={1: (gib_pages(64),)})
BIG_PLATFORM = everywhere(processors={0: cores(platform=8), 1: cores(platform=8)})


def only(host, profile):
    return replace(profile, where=f"name={host}")


def kinds(lab, kind="host"):
    return [event["kind"] for event in lab.get("/events", kind=kind, limit=1000)]


def test_isolated_cores_and_huge_pages_are_offered_once_the_agent_has_seen_them_and_reach_a_guest(lab):
    host = lab.add_host("h1")
    lab.add_image()
    wish = {"cores": 2, "memory_mib": 8192, "isolated": True, "hugepages": "1G", "image": "tiny"}

    plan = declare(lab, LOW_LATENCY)["h1"]
    with pytest.raises(Refused):
        lab.book("early", **wish)
    assert not lab.get("/hosts")[0]["in_sync"]
    lab.settle()
    lab.book("rt", **wish)
    lab.settle()

    assert (plan.verdict, lists(plan.before), plan.pages) == (
        "applies_now",
        DEFAULT,
        ["1G pages on node 1: 0 -> 64"],
    )
    assert lists(plan.after) == cpus_of(lab, "h1")
    assert lab.get("/hosts")[0]["in_sync"]
    (layout,) = host.hypervisor.running.values()
    assert (layout.cpus, layout.page_size_kib) == ({17, 18, 19, 49, 50, 51}, 2**20)
    assert set(lab.vm("rt")["emulator_cpus"]) == {19, 51}
    assert lab.get("/doctor")["violations"] == []


def test_ten_cores_change_function_at_once_and_eleven_change_nothing(lab):
    lab.add_host("h1", server(node_cores=10, threads=1))
    declare(lab, everywhere(processors={0: cores(platform=4, isolated=6)}))
    lab.settle()
    events = len(kinds(lab))
    wanted = everywhere(processors={0: cores(isolated=8, shared=1, platform=1)})

    declare(lab, wanted)
    lab.settle()
    after = cpus_of(lab, "h1")
    assert after == {"platform": "0,10", "shared": "1", "application-isolated": "2-9", "application": "11-19"}
    assert kinds(lab)[events:] == ["host.tuned"]

    written = lab.get("/events", limit=1000)
    assert declare(lab, wanted) == {}
    with pytest.raises(
        Invalid, match=r"node 0 has 10 cores, but 1 platform \+ 1 shared \+ 9 application-isolated make 11"
    ):
        declare(lab, everywhere(processors={0: cores(platform=1, shared=1, isolated=9)}))
    lab.settle()
    assert (cpus_of(lab, "h1"), lab.get("/events", limit=1000)) == (after, written)


def test_all_problems_are_told_at_once_and_one_that_hosts_share_only_once(lab):
    lab.add_host("h1")
    lab.add_host("h2")

    with pytest.raises(Invalid) as refusal:
        declare(
            lab,
            Profile("loop", "loop"),
            everywhere(processors={4: cores(shared=1)}, memory={0: (gib_pages(256),)}),
            Declaration("h1", Mode.MIXED),
        )

    assert refusal.value.message.splitlines() == [
        "Profile loop: its bases form a cycle: loop -> loop.",
        "Profile all does not fit h1 and h2: there is no NUMA node 4 with cores, only 0 and 1.",
        "Profile all does not fit h1 and h2: node 0 has 256G, which cannot hold "
        "256G of huge pages and 5242M for platform.",
    ]
    assert (lab.get("/profiles"), lab.get("/hosts/h1")["mode"]) == ([], "reservable")


def test_on_a_busy_host_held_cores_stay_put_and_the_guest_is_not_disturbed(lab):
    host = lab.add_host("h1")
    lab.add_image()
    lab.book("busy", cores=2, image="tiny")
    lab.settle()
    running, vm = host.hypervisor.running, lab.vm("busy")

    plan = declare(lab, everywhere(processors={0: cores(platform=2, shared=1)}))["h1"]
    lab.settle()

    assert (plan.verdict, sync_of(lab, "h1")["stage"]) == ("applies_now", "in_sync")
    assert [cpus_of(lab, "h1")[use] for use in ("platform", "shared")] == ["0,3,16,32,35,48", "4,36"]
    assert (host.hypervisor.running, lab.vm("busy")) == (running, vm)


def test_a_lease_that_has_not_started_moves_out_of_the_way_but_not_in_a_preview(lab):
    lab.add_host("h1")
    lab.book("later", at(12), cores=12)
    lab.add_host("h2")

    preview = declare(lab, only("h1", BIG_PLATFORM), keep=False)
    assert (lab.lease("later")["placements"][0]["host"], cpus_of(lab, "h1")) == ("h1", DEFAULT)
    plans = declare(lab, only("h1", BIG_PLATFORM))
    lab.settle()

    assert plans == preview
    assert (plans["h1"].verdict, plans["h1"].summary) == (
        "applies_after_moves",
        "Applies after moving later to h2.",
    )
    assert (lab.lease("later")["placements"][0]["host"], sync_of(lab, "h1")["stage"]) == ("h2", "in_sync")


def test_a_change_waits_for_leases_that_cannot_move_and_nothing_new_prolongs_the_wait(lab):
    lab.add_host("h1")
    lab.book("now", end=at(11), cores=12)
    lab.book("next", at(12), at(13), cores=12)

    plan = declare(lab, BIG_PLATFORM)["h1"]
    assert (plan.verdict, plan.waits_for, plan.until) == ("waits", ["now", "next"], at(13))
    assert lab.get("/hosts/h1")["cores"]["offered"] == 16
    with pytest.raises(Refused):
        lab.book("greedy", at(14), cores=12, align="node")
    with pytest.raises(Refused):
        lab.patch("/leases/next", longer_by_s=60)
    lab.book("whole", at(13), at(20), hosts=1)

    lab.jump_to(at(12))
    assert [lab.lease("next")[key] for key in ("state", "degraded")] == ["active", False]
    assert (cpus_of(lab, "h1"), sync_of(lab, "h1")["leases"]) == (DEFAULT, ["next"])
    assert lab.get("/doctor")["violations"] == []
    lab.jump_to(at(13))
    assert [lab.lease("whole")[key] for key in ("state", "degraded")] == ["active", False]
    assert (sync_of(lab, "h1")["stage"], lab.get("/hosts/h1")["cores"]["offered"]) == ("in_sync", 16)
    assert "lease.degraded" not in kinds(lab, "lease")
    assert lab.get("/doctor")["violations"] == []


def test_a_whole_host_lease_holds_a_change_up_and_members_are_not_told_whose_it_is(lab):
    lab.add_host("h1")
    lab.book("secret", hosts=1)

    declare(lab, LOW_LATENCY)
    lab.settle()
    seen = lab.add_user("ada", "lab").get("/hosts/h1")["sync"]

    assert (seen["summary"], seen["leases"]) == ("Waits for 1 lease until 2027-03-01T10:00:00Z.", [])
    assert {"what": "1G pages on node 1", "have": "0", "want": "64"} in seen["differences"]
    assert lab.lease("secret")["placements"][0]["cores"] == 30


def test_a_lease_for_which_a_change_waits_is_not_reported_as_hit_by_an_aggregate(lab):
    lab.add_host("h1")
    lab.book("later", at(12), cores=12)
    assert declare(lab, BIG_PLATFORM)["h1"].verdict == "waits"

    assert lab.post("/aggregates", name="rack", hosts=["h1"])["affected"] == []
    assert lab.patch("/aggregates/rack", metadata={"ssd": "true"})["affected"] == []
    assert not lab.lease("later")["degraded"]


def test_a_wait_ends_when_room_turns_up_elsewhere(lab):
    lab.add_host("h1")
    lab.book("later", at(12), cores=12)
    assert declare(lab, only("h1", BIG_PLATFORM))["h1"].verdict == "waits"

    lab.add_host("h2")
    lab.settle()

    assert (lab.lease("later")["placements"][0]["host"], sync_of(lab, "h1")["stage"]) == ("h2", "in_sync")


def test_hosts_take_turns_and_one_that_is_away_or_silent_gives_its_turn_up(tmp_path):
    with Lab(tmp_path, rollout_hosts=1, rollout_patience=10) as lab:
        names = ["away", "silent", "h3", "h4"]
        for name in names:
            lab.add_host(name)
        lab.lose("away")
        lab.cut_off.add("silent")

        def stages():
            return [sync_of(lab, name)["stage"] for name in names]

        declare(lab, LOW_LATENCY)
        lab.settle()
        assert stages() == ["queued", "applying", "queued", "queued"]
        lab.now += 10
        lab.tick()
        assert stages() == ["queued", "applying", "applying", "queued"]
        lab.restart()
        lab.settle()
        assert stages() == ["queued", "applying", "in_sync", "in_sync"]
        lab.regain("away")
        lab.regain("silent")
        assert stages() == ["in_sync"] * 4


def test_drift_is_repaired_with_one_event_of_old_and_new_values(lab):
    host = lab.add_host("h1")
    declare(lab, LOW_LATENCY)
    lab.settle()
    events = len(lab.get("/events", limit=1000))

    host.kernel.set_cpus(SERVICES, frozenset({5}))
    lab.settle()
    lab.restart_agent("h1")
    lab.settle()

    (event,) = lab.get("/events", limit=1000)[events:]
    assert (event["kind"], event["data"]["drift"]) == ("host.tuned", True)
    assert [(change["old"], change["new"]) for change in event["data"]["changes"]] == [("5", "0,16,32,48")]


def test_a_reboot_that_loses_the_huge_pages_hits_no_lease(lab):
    host = lab.add_host("h1")
    declare(lab, LOW_LATENCY)
    lab.settle()
    lab.book("later", at(12), cores=2, hugepages="1G")

    host.hypervisor.reboot_host()
    lab.settle()

    assert (kinds(lab, "lease"), sync_of(lab, "h1")["stage"]) == (["lease.booked"], "in_sync")


def test_pages_that_the_kernel_cannot_find_need_a_reboot_and_are_not_offered(lab):
    lab.add_host("h1").kernel.fragmented = True

    declare(lab, LOW_LATENCY)
    lab.settle()

    sync = sync_of(lab, "h1")
    assert (sync["stage"], sync["differences"]) == (
        "needs_reboot",
        [{"what": "1G pages on node 1", "have": "0", "want": "64"}],
    )
    assert "hugepagesz=1G" in sync["summary"]
    with pytest.raises(Refused):
        lab.book("huge", cores=1, hugepages="1G")
    assert lab.book("isolated", cores=1, isolated=True)["state"] == "active"


def test_cores_that_the_agent_could_not_isolate_are_not_offered_as_isolated(lab):
    lab.add_host("h1").kernel.obstacle = "The host has cgroup v1."

    declare(lab, LOW_LATENCY)
    lab.settle()

    assert "cgroup v1" in " ".join(sync_of(lab, "h1")["problems"])
    with pytest.raises(Refused):
        lab.book("isolated", cores=1, isolated=True)


def test_platform_cores_that_were_isolated_at_boot_need_a_reboot(lab):
    lab.add_host("h1", replace(PRESETS["gpu8"], isolated_cpus=(1, 2, 33, 34)))

    plan = declare(lab, everywhere(processors={0: cores(platform=2)}), keep=False)["h1"]

    assert (plan.verdict, plan.kernel_arguments) == ("needs_reboot", ["isolcpus=2,34"])


def test_a_read_only_host_is_never_changed_and_says_so(lab):
    host = lab.add_host("h1")
    facts = host.facts
    host.agent._facts = lambda: facts().model_copy(update={"read_only": True})
    lab.settle()

    plan = declare(lab, replace(LOW_LATENCY, settings=replace(LOW_LATENCY.settings, labels={"a": "b"})))["h1"]
    lab.settle()

    shown = lab.get("/hosts/h1")
    assert (plan.verdict, lists(plan.after), cpus_of(lab, "h1")) == ("read_only", DEFAULT, DEFAULT)
    assert (shown["in_sync"], shown["sync"]["stage"], shown["properties"]["a"]) == (False, "read_only", "b")
    assert (shown["cores"]["offered"], "host.tuned" in kinds(lab)) == (30, False)


def test_a_part_that_is_off_is_neither_applied_nor_compared(lab):
    lab.add_host("h1")

    declare(lab, LOW_LATENCY, Declaration("h1", overrides=Settings(parts={Part.CPUS: False})))
    lab.settle()

    assert (cpus_of(lab, "h1"), sync_of(lab, "h1")["stage"]) == (DEFAULT, "in_sync")
    assert lab.book("huge", cores=1, hugepages="1G")["state"] == "active"


def test_without_its_profile_a_host_is_as_it_was_found(lab):
    host = lab.add_host("h1")
    found, dials = lab.get("/hosts"), host.kernel.read(set(Part))
    profile = replace(LOW_LATENCY, settings=replace(LOW_LATENCY.settings, labels={"a": "b"}, locked=True))
    declare(lab, profile)
    lab.settle()

    declare(lab, deleting=[profile])
    lab.settle()

    assert (lab.get("/hosts"), host.kernel.read(set(Part))) == (found, dials)


def test_a_declaration_waits_for_its_host(lab):
    profile = Profile("rt", settings=replace(LOW_LATENCY.settings, labels={"tier": "rt"}))
    assert declare(lab, Declaration("h1", Mode.MIXED, {"rack": "r1"}, "rt"), profile) == {}
    assert lab.get("/profiles/rt")["awaited"] == ["h1"]

    lab.add_host("h1")
    lab.settle()

    (host,) = lab.get("/hosts", where="tier=rt and rack=r1")
    assert (host["mode"], host["cordoned"], lab.get("/profiles/rt")["hosts"]) == (
        "mixed",
        False,
        {"h1": "in_sync"},
    )


def test_a_host_that_joins_and_does_not_fit_says_so_and_stops_no_other_change(lab):
    declare(lab, LOW_LATENCY)
    lab.add_host("small", server(node_cores=4, nodes=1))

    assert declare(lab, Profile("unrelated")) == {}
    assert sync_of(lab, "small")["summary"] == (
        "Its profile does not fit, so it stays as it is: there is no NUMA node 1 with cores, only 0."
    )


def test_a_filter_follows_properties_but_not_labels(lab):
    lab.add_host("h1")
    declare(
        lab,
        Profile("rack", where="rack=r1", settings=Settings({"tier": "rt"})),
        Profile("tier", where="tier=rt", settings=Settings({"more": "yes"})),
    )

    lab.patch("/hosts/h1", properties={"rack": "r1"})
    lab.settle()
    assert sync_of(lab, "h1")["profiles"] == ["rack"]
    lab.patch("/hosts/h1", properties={"rack": "r2"})
    lab.settle()
    assert "tier" not in lab.get("/hosts/h1")["properties"]


def test_locked_keeps_a_host_cordoned_and_unlocked_lets_an_operator_cordon_it(lab):
    lab.add_host("h1")

    def cordoned_after(by_hand):
        lab.patch("/hosts/h1", cordoned=by_hand)
        lab.settle()
        return lab.get("/hosts/h1")["cordoned"]

    declare(lab, everywhere(locked=True))
    assert cordoned_after(by_hand=False)
    declare(lab, everywhere(locked=False))
    assert not lab.get("/hosts/h1")["cordoned"]
    assert cordoned_after(by_hand=True)


def test_a_profile_gives_its_device_rules_unless_that_part_is_off_and_they_do_not_undo_its_filter(lab):
    profile = Profile(
        "one", None, "gpu_count=8", Settings(device_rules=(rule_of({"address": "0000:18:00.0"}),))
    )
    lab.add_host("h1")
    declare(lab, profile, Declaration("off", overrides=Settings(parts={Part.DEVICES: False})))
    lab.add_host("h2")
    lab.add_host("off")
    lab.settle()
    assert [host["gpus"]["offered"] for host in lab.get("/hosts")] == [1, 1, 8]

    declare(lab, deleting=[profile])
    assert [host["gpus"]["offered"] for host in lab.get("/hosts")] == [8, 8, 8]
