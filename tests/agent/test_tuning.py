"""The tuner on Linux's files, under a fake root. What the kernel makes of them is shown in tests/rig/."""

import errno

import pytest
import structlog

from moorage.agent.tuning import files
from moorage.agent.tuning.linux import LinuxKernel
from moorage.agent.tuning.tuner import RETRY_SECONDS, Tuner
from moorage.wire.tuning import Tuning
from tests.support.sysfs import CPUS, NODES, FakeSysfs

CGROUPS = "sys/fs/cgroup"
SERVICES = f"{CGROUPS}/system.slice/cpuset.cpus"
ISOLATED = f"{CGROUPS}/moorage.slice/cpuset.cpus"
KIND = f"{ISOLATED}.partition"
NEW_IRQS = "proc/irq/default_smp_affinity"
SMALL, LARGE = 2048, 1_048_576


def irq(number):
    return f"proc/irq/{number}/smp_affinity_list"


def pool(node, size_kib=SMALL, file="nr_hugepages"):
    return f"{NODES}/node{node}/hugepages/hugepages-{size_kib}kB/{file}"


def tuning(parts=("cpus", "memory"), pages=((1, SMALL, 64),), **cpus):
    cpus = {"platform": [0, 1], "isolated": [6, 7], **cpus}
    cpus["application-isolated"] = cpus.pop("isolated")
    pools = [{"node": node, "size_kib": size_kib, "count": count} for node, size_kib, count in pages]
    return Tuning.model_validate({"serial": 7, "parts": parts, "cpus": cpus, "pages": pools})


class Host(FakeSysfs):
    """Eight CPUs under systemd, as just booted."""

    def __init__(self, folder):
        super().__init__(folder / "root")
        self.wanted, self.now, self.calls, self.writes = tuning(), 0, [], []
        self.answers = {}
        """By path, what the kernel does in place of a write: an errno, or the value that it keeps."""
        self.write(f"{CPUS}/online", "0-7").write("proc/sys/kernel/random/boot_id", "first")
        self.write(f"{CGROUPS}/cgroup.controllers", "cpuset cpu").write(
            f"{CGROUPS}/cgroup.subtree_control", ""
        )
        for unit in ("init.scope", "system.slice", "machine.slice"):
            self.write(f"{CGROUPS}/{unit}/cpuset.cpus", "")
        self.write("run/systemd/system/.keep", "").write("usr/lib/systemd/systemd-machined", "")
        self.write(NEW_IRQS, "ff").write("sys/devices/virtual/workqueue/cpumask", "ff")
        self.write(irq(4), "0-7").write(irq(5), "0-7").write(irq(9), "1")
        for node in (0, 1):
            self.write(pool(node), 0).write(pool(node, LARGE), 0)
        self.restart_agent()

    def restart_agent(self):
        self.kernel = LinuxKernel(self.root, self._systemctl)
        file = self.root.parent / "tuning.json"
        self.tuner = Tuner(file, self.kernel, lambda: self.wanted, lambda: self.now, structlog.get_logger())

    def tune(self):
        self.calls.clear()
        self.writes.clear()
        self.tuner.tune()
        return self.tuner.report

    def read(self, *paths):
        return [files.read(self.root / path) for path in paths]

    def process(self, pid, name, parent=1, group=""):
        self.write(f"proc/{pid}/stat", f"{pid} ({name}) S {parent} 0").write(f"proc/{pid}/comm", name)
        self.append(f"{CGROUPS}/{group}/cgroup.procs", pid)

    def guest(self, group, cpu):
        self.write(f"{CGROUPS}/{group}/guest.scope/libvirt/vcpu{cpu}/cpuset.cpus", cpu)

    def _systemctl(self, *words):
        self.calls.append(" ".join(words))
        if words[0] == "start" and not (self.root / KIND).exists():
            self.write(KIND, "member")
        elif words[0] == "set-property" and (cpus := words[3].removeprefix("AllowedCPUs=")):
            self.write(f"{CGROUPS}/{words[2]}/cpuset.cpus", cpus)


@pytest.fixture
def host(tmp_path, monkeypatch):
    host, write = Host(tmp_path), files.write

    def as_the_kernel_would(path, value):
        name = str(path.relative_to(host.root))
        host.writes.append((name, str(value)))
        if isinstance(answer := host.answers.get(name, str(value)), int):
            raise OSError(answer, "Refused")
        if path.name == "nr_hugepages" and (free := path.with_name("free_hugepages")).exists():
            write(free, int(files.read(free)) + int(answer) - int(files.read(path)))
        if path.name == "cgroup.procs":
            loose = host.root / CGROUPS / "cgroup.procs"
            write(loose, "\n".join(pid for pid in files.read(loose).split() if pid != answer))
        write(path, answer)

    monkeypatch.setattr(files, "write", as_the_kernel_would)
    return host


def changes(report):
    return [(change.what, change.old, change.new) for change in report.changes]


def failures(report):
    return {failure.what: failure.reason for failure in report.failures}


def test_a_profile_is_made_true_and_reported_with_old_and_new_values(host):
    report = host.tune()
    assert host.calls == [
        "set-property --runtime init.scope AllowedCPUs=0-1",
        "set-property --runtime system.slice AllowedCPUs=0-1",
        "start moorage.slice",
        "set-property --runtime moorage.slice AllowedCPUs=6-7",
    ]
    assert changes(report) == [
        ("cpuset of init.scope", "0-7", "0-1"),
        ("cpuset of system.slice", "0-7", "0-1"),
        ("affinity of new IRQs", "0-7", "0-1"),
        ("CPUs of unbound workqueues", "0-7", "0-1"),
        ("isolated partition", "none", "6-7"),
        ("2M pages on node 1", "0", "64"),
        ("affinity of IRQs 4-5", "0-7", "0-1"),
    ]
    assert report.model_dump(mode="json", exclude={"changes", "changes_id"}) == {
        "serial": 7,
        "cpus": {"platform": [0, 1], "application-isolated": [6, 7]},
        "pages": [{"node": 1, "size_kib": SMALL, "count": 64}],
        "failures": [],
        "notes": [],
        "kernel_arguments": [],
    }


def test_a_second_pass_writes_nothing_and_repeats_the_report(host):
    first = host.tune()
    assert (host.tune(), host.calls, host.writes) == (first, [], [])


@pytest.mark.parametrize(
    ("path", "value", "change"),
    [
        (SERVICES, "0-3", ("cpuset of system.slice", "0-3", "0-1")),
        (KIND, "isolated invalid (Cpu list not exclusive)", ("isolated partition", "none", "6-7")),
        (irq(5), "6", ("affinity of IRQ 5", "6", "0-1")),
        (pool(1), "3", ("2M pages on node 1", "3", "64")),
    ],
)
def test_drift_is_repaired_every_time(host, path, value, change):
    passes = {host.tune().changes_id}
    for _ in range(2):
        host.write(path, value)
        report = host.tune()
        assert changes(report) == [change]
        passes.add(report.changes_id)
    assert len(passes) == 3


@pytest.mark.parametrize(
    ("found", "repairs"),
    [
        pytest.param("0-1", [("cpuset of system.slice", "0-3", "0-1")], id="of a dial that was right"),
        pytest.param(
            "0-5",
            [("cpuset of system.slice", "0-5", "0-3"), ("cpuset of system.slice", "0-3", "0-1")],
            id="of a dial that was just turned",
        ),
        pytest.param("0-3", [("cpuset of system.slice", "0-3", "0-1")], id="back to what it was"),
    ],
)
def test_drift_during_a_pass_is_no_failure_and_is_repaired_before_the_report(host, found, repairs):
    in_sync = host.tune().cpus
    set_pages = host.kernel.set_pages
    host.kernel.set_pages = lambda *turn: (host.write(SERVICES, "0-3"), set_pages(*turn))
    report = host.write(SERVICES, found).write(pool(1), 3).tune()
    assert (report.failures, report.cpus) == ([], in_sync)
    assert changes(report) == [*repairs[:-1], ("2M pages on node 1", "3", "64"), repairs[-1]]


def test_a_dial_that_will_not_turn_is_tried_twice_and_from_then_on_once_a_minute(host):
    host.tune()
    host.answers[pool(1)] = "5"
    assert list(failures(host.write(pool(1), 5).tune())) == ["2M pages on node 1"]
    assert host.writes == [(pool(1), "64")] * 2
    host.now += RETRY_SECONDS
    host.tune()
    assert host.writes == [(pool(1), "64")]


def test_taking_the_profile_away_puts_back_what_was_found_even_after_a_restart(host):
    host.write(SERVICES, "0-3").write(irq(5), "4").write(pool(1), 8)
    host.tune()
    host.wanted = tuning(platform=[0], pages=[(1, SMALL, 32)])
    host.tune()
    host.write(irq(70), "0")
    host.restart_agent()
    host.wanted = None
    assert host.tune() is None
    found = host.read(SERVICES, f"{CGROUPS}/init.scope/cpuset.cpus", KIND, irq(5), irq(9), irq(70), pool(1))
    assert found == ["0-3", "0-7", "member", "4", "1", "0-7", "8"]
    host.write(irq(5), "3").write(pool(1), 100).tune()
    assert host.writes == []


def test_what_was_found_before_a_reboot_is_not_put_back_after_it(host):
    host.tune()
    host.write("proc/sys/kernel/random/boot_id", "second").wanted = None
    host.tune()
    assert (host.calls, host.writes) == ([], [])


@pytest.mark.parametrize(
    ("wanted", "touched"),
    [
        pytest.param(None, set(), id="no profile"),
        pytest.param(tuning(parts=[]), set(), id="all off"),
        pytest.param(tuning(parts=["memory"]), {"memory"}, id="cpus off"),
        pytest.param(tuning(parts=["cpus"]), {"cpus"}, id="memory off"),
    ],
)
def test_only_parts_that_are_on_are_touched(host, wanted, touched):
    host.wanted = wanted
    host.tune()
    assert {"memory" if "hugepages" in path else "cpus" for path, _ in host.writes} == touched
    assert bool(host.calls) == ("cpus" in touched)


@pytest.mark.parametrize(
    ("file", "text", "why"),
    [("cgroup.controllers", "hugetlb", "cgroup v1"), ("cgroup.type", "domain", "container")],
)
def test_a_host_that_cannot_be_tuned_is_never_changed_and_says_why(host, file, text, why):
    report = host.write(f"{CGROUPS}/{file}", text).tune()
    assert (host.calls, host.writes, report.kernel_arguments) == ([], [], [])
    assert {what: why in reason for what, reason in failures(report).items()} == {
        "cpusets": True,
        "2M pages on node 1": True,
    }


def test_the_host_is_never_confined_to_cpus_that_are_offline(host):
    host.wanted = tuning(platform=[8, 9], pages=[])
    assert (list(failures(host.tune())), host.calls, host.writes) == (["cpusets"], [], [])


def test_a_virtual_switch_keeps_its_cpus_and_gets_no_interrupts(host):
    host.wanted = tuning(vswitch=[2])
    assert (host.tune().cpus["platform"], host.read(SERVICES, irq(4))) == ([0, 1], ["0-2", "0-1"])


def test_an_interrupt_that_refuses_is_noted_and_leaves_the_host_in_sync(host):
    host.answers[irq(5)] = errno.EIO
    report = host.tune()
    assert (report.failures, ["IRQ 5 " in note for note in report.notes]) == ([], [True])
    assert (host.tune(), host.writes) == (report, [])


def test_interrupts_of_guests_and_of_irqbalance_are_left_alone(host):
    host.write("proc/irq/5/vfio-msix[0](0000:81:00.1)/.keep", "").tune()
    assert host.read(irq(4), irq(5)) == ["0-1", "0-7"]
    report = host.write("run/irqbalance/irqbalance77.sock", "").write(irq(4), "3").tune()
    assert (host.writes, ["BANNED_CPULIST=2-7" in note for note in report.notes]) == ([], [True])


def test_pages_that_cannot_be_found_name_the_kernel_arguments_and_are_sought_again_later(host):
    host.wanted = tuning(pages=[(0, LARGE, 4), (1, LARGE, 8), (1, SMALL, 64)])
    host.answers[pool(1, LARGE)] = "5"
    report = host.tune()
    assert failures(report) == {
        "1G pages on node 1": "The kernel found unbroken free memory for only 5 of 8."
    }
    assert " ".join(report.kernel_arguments) == "hugepagesz=1G hugepages=0:4,1:8 hugepagesz=2M hugepages=1:64"
    host.answers.clear()
    assert host.tune() == report
    host.now += RETRY_SECONDS
    assert changes(host.tune()) == [("1G pages on node 1", "5", "8")]


def test_pages_in_use_stay_and_pools_shrink_before_others_grow(host):
    host.write(pool(1), 100).write(pool(1, file="free_hugepages"), 20)
    host.answers[pool(1)] = "80"
    host.wanted = tuning(parts=["memory"], pages=[(1, LARGE, 1), (1, SMALL, 0)])
    host.tune()
    assert host.writes == [(pool(1), "80"), (pool(1, LARGE), "1")]
    report = host.write(pool(1, file="free_hugepages"), 0).tune()
    assert (host.writes, report.kernel_arguments) == ([], [])
    assert failures(report) == {
        "2M pages on node 1": "80 are in use. The pool shrinks to 0 as they are given back."
    }


def test_a_guest_with_isolated_and_ordinary_cores_has_both_in_the_partition_while_it_runs(host):
    with host.tuner.admitting(frozenset({5, 6})), host.tuner.admitting(frozenset({4})):
        host.tune()
        assert [host.kernel.partition_for(frozenset(cpus)) for cpus in ({5, 6}, {4})] == ["/moorage", None]
        host.guest("moorage.slice", 5)
    assert (host.tune().cpus["application-isolated"], host.read(ISOLATED)) == ([6, 7], ["5-7"])
    (host.root / CGROUPS / "moorage.slice/guest.scope/libvirt/vcpu5/cpuset.cpus").unlink()
    assert changes(host.tune()) == [("isolated partition", "5-7", "6-7")]


def test_no_cpu_is_taken_from_a_guest_that_is_pinned_to_it(host):
    host.guest("machine.slice", 7)
    assert (list(failures(host.tune())), host.read(ISOLATED)) == (["isolated partition"], ["6"])


def test_a_cgroup_that_holds_a_guest_is_not_confined(host):
    host.process(40, "qemu-system-x86", group="system.slice/by-hand.service")
    host.answers[KIND] = "isolated invalid (Cpu list not exclusive)"
    report = host.tune()
    assert "process 40" in failures(report)["cpuset of system.slice"]
    assert (host.read(SERVICES), report.kernel_arguments) == ([""], [])


def test_the_partition_lets_go_of_a_cpu_before_the_platform_takes_it(host):
    host.tune()
    host.wanted = tuning(platform=[0, 6], isolated=[5, 7])
    host.tune()
    assert [call.removeprefix("set-property --runtime ") for call in host.calls if "Allowed" in call] == [
        "moorage.slice AllowedCPUs=7",
        "init.scope AllowedCPUs=0,6",
        "system.slice AllowedCPUs=0,6",
        "moorage.slice AllowedCPUs=5,7",
    ]


def test_a_kernel_without_isolated_partitions_is_told_what_to_boot_with(host):
    host.answers[KIND] = errno.EINVAL
    assert host.tune().kernel_arguments == ["isolcpus=6-7"]
    report = host.write(f"{CPUS}/isolated", "6-7").tune()
    assert (report.cpus["application-isolated"], report.failures, report.kernel_arguments) == ([6, 7], [], [])


def test_without_systemd_loose_processes_are_gathered_but_not_kernel_threads_or_guests(host):
    (host.root / "run/systemd").rename(host.root / "run/other")
    for group in ("moorage.host", "moorage.partition"):
        for file in ("cpuset.cpus", "cpuset.cpus.partition", "cgroup.procs"):
            host.write(f"{CGROUPS}/{group}/{file}", "")
    for process in [
        (1, "init", 0),
        (2, "kthreadd", 0),
        (3, "kworker/6:0", 2),
        (4, "a) S 2 b"),
        (5, "qemu-kvm"),
    ]:
        host.process(*process)
    host.restart_agent()
    host.tune()
    assert (host.calls, [pid for path, pid in host.writes if path.endswith("procs")]) == ([], ["1", "4"])
    groups = ("moorage.host", "system.slice", "machine.slice", "moorage.partition")
    assert host.read(*(f"{CGROUPS}/{group}/cpuset.cpus" for group in groups)) == ["0-1", "0-1", "", "6-7"]


@pytest.mark.parametrize(
    ("cpus", "mask"), [({0, 1}, "00000003"), ({0, 32, 65}, "00000002,00000001,00000001")]
)
def test_masks_are_written_in_words_of_32_bits(cpus, mask):
    assert (files.format_mask(frozenset(cpus)), files.parse_mask(mask)) == (mask, cpus)
