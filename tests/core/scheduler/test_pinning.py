"""Pinning policies: against oVirt's own results, and as properties on recorded and generated machines."""

import json
import shutil
import subprocess
from dataclasses import astuple, replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.agent.domain_cpus import pinning_elements
from moorage.agent.domain_platform import Platform, as_text
from moorage.core.capacity.inventory import Inventory
from moorage.core.capacity.partition import CpuFunction
from moorage.core.capacity.topology import Core, Machine, Node
from moorage.core.errors import Conflict, Invalid
from moorage.core.guests.layout import Cell, CpuTopology
from moorage.core.ledger import lifecycle
from moorage.core.ledger.calendar import Terms
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.host import Host
from moorage.core.requests.cpu_policy import (
    GuestCell,
    GuestCpus,
    Pinning,
    deal_blocks,
    deal_vcpus,
    parse_pinning,
    parse_topology,
)
from moorage.core.requests.request import Request, Shape
from moorage.core.scheduler import planner
from moorage.core.scheduler.pin_preview import try_out
from moorage.core.scheduler.pinning import lay_out, pinning_string
from moorage.hardware.presets import PRESETS
from moorage.hardware.source import read_machine
from tests.support.machines import machine
from tests.support.shared import SHARED, needs_shared

GPU8 = PRESETS["gpu8"]


def shape(policy, topology="1x1x1", memory_mib=1024, page_size_kib=None, **more):
    asked = parse_topology(topology)
    cpus = GuestCpus(parse_pinning(policy), asked.vcpus, asked, **more)
    return Shape(memory_mib=memory_mib, page_size_kib=page_size_kib, cpus=cpus)


def guests_on(hardware, shapes):
    """Book and start one after another, as far as they fit."""
    host, started = Host(1, "h", Inventory.of(hardware)), []
    for number, each in enumerate(shapes):
        blank = Claim(str(number), Purpose.VM, 0, 0, 9, {})
        if booked := planner.book(planner.Draft({1: host}, Terms(0)), Request(each), [blank]):
            step = lifecycle.advance(booked.fleet[1], 0)
            host = replace(booked.fleet[1].with_claims(step.claims), bindings={**host.bindings, **step.bound})
            started.append((each, lay_out(host.inventory, step.claims[0].amounts, step.bound, each.cpus)))
    return started


def check(hardware, started):
    offered = Inventory.of(hardware).cpus[CpuFunction.APPLICATION]
    core_of = {cpu: core for core in hardware.cores for cpu in core.cpus}
    taken = [core for _, layout in started for core in {core_of[cpu] for cpu in layout.cpus}]
    assert len(taken) == len(set(taken)), "a core serves two guests"
    for asked, layout in started:
        policy, everyone = asked.cpus.pinning, list(range(layout.topology.vcpus))
        assert (
            [vcpu.id for vcpu in layout.vcpus] == sorted(i for c in layout.cells for i in c.vcpus) == everyone
        )
        assert layout.cpus <= set(offered)
        assert layout.memory_mib == asked.memory_mib
        for cell in layout.cells:
            assert cell.memory_mib
            assert {core_of[cpu].node for i in cell.vcpus for cpu in layout.vcpus[i].cpus} == {cell.host_node}
        pins = [vcpu.cpus for vcpu in layout.vcpus]
        assert all(pins.count(cpus) <= len(cpus) for cpus in pins), "more vCPUs than threads"
        if policy is Pinning.ADJUST:
            assert len(everyone) == len(offered)
        else:
            assert layout.topology == asked.cpus.topology
        if policy is Pinning.EXISTING:
            assert len(layout.cells) == min(len(everyone), len({core_of[cpu].node for cpu in offered}))
        if policy is Pinning.ISOLATE_THREADS:
            assert len({core_of[cpu] for (cpu,) in pins}) == len(everyone)
        if policy is Pinning.DEDICATED:
            width = layout.topology.threads
            assert all(len({core_of[cpu] for (cpu,) in pins[i : i + width]}) == 1 for i in everyone[::width])


@st.composite
def irregular_machines(draw):
    widths = draw(st.sampled_from([[1], [2], [2], [4], [1, 2]]))
    nodes = draw(st.lists(st.lists(st.sampled_from(widths), min_size=1, max_size=6), min_size=1, max_size=4))
    numbers = iter(draw(st.permutations(range(sum(map(sum, nodes))))))
    cores = (
        Core(tuple(sorted(next(numbers) for _ in range(width))), node // 2, node * 8)
        for node, many in enumerate(nodes)
        for width in many
    )
    memory = tuple(Node(node * 8, draw(st.sampled_from([2048, 16384]))) for node in range(len(nodes)))
    return Machine(
        memory, tuple(sorted(cores, key=lambda core: core.cpus)), sum(n.memory_mib for n in memory)
    )


topologies = st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 2)).map(
    lambda t: "x".join(map(str, t))
)
shapes = st.builds(shape, st.sampled_from(Pinning), topologies, st.integers(64, 3000))


@settings(max_examples=300)
@given(irregular_machines(), st.lists(shapes, min_size=1, max_size=4))
def test_every_policy_keeps_its_promises_on_generated_machines(hardware, asked):
    check(hardware, guests_on(hardware, asked))


@settings(max_examples=100)
@given(irregular_machines())
def test_adjust_takes_any_machine_that_offers_a_core(hardware):
    assert bool(guests_on(hardware, [shape("adjust")])) == bool(Inventory.of(hardware).core_count)


@needs_shared
@pytest.mark.skipif(not shutil.which("virt-xml-validate"), reason="virt-xml-validate is not installed")
def test_every_policy_keeps_its_promises_on_recorded_machines_and_libvirt_accepts_the_xml(tmp_path):
    documents = set()
    for name in json.loads((SHARED / "hardware/expected.json").read_text())["files"]:
        hardware = read_machine(str(SHARED / "hardware" / name))
        for policy, topology in product(Pinning, ("1x1x1", "1x3x1", "2x2x2")):
            started = guests_on(hardware, [shape(policy, topology, 512)] * 3)
            assert started or topology != "1x1x1", (name, policy)
            check(hardware, started)
            documents.update(as_text(pinning_elements(layout, Platform())) for _, layout in started[:1])
    files = [tmp_path / f"{number}.xml" for number in range(len(documents))]
    for file, elements in zip(files, sorted(documents), strict=True):
        file.write_text(f"<domain type='kvm'><name>vm</name><os><type>hvm</type></os>{elements}</domain>")
    # virt-xml-validate is xmllint with libvirt's schema, which takes longer to load than all these to check.
    subprocess.run(["virt-xml-validate", files[0]], check=True, capture_output=True)
    schema = "/usr/share/libvirt/schemas/domain.rng"
    subprocess.run(["xmllint", "--noout", "--relaxng", schema, *files], check=True, capture_output=True)


def vectors():
    return json.loads((SHARED / "reference/pinning-vectors.json").read_text())


def machine_of(described):
    node_of = {cpu: node for node, cpus in enumerate(described["numa_nodes"]) for cpu in cpus}
    cores = (
        Core(tuple(cpus), socket, node_of[cpus[0]])
        for socket, many in enumerate(described["cores"])
        for cpus in many
    )
    nodes = tuple(Node(node, 65536) for node in range(len(described["numa_nodes"])))
    return Machine(nodes, tuple(sorted(cores, key=lambda core: core.cpus)), 65536 * len(nodes))


def shape_of(request):
    topology = f"{request['sockets']}x{request['cores']}x{request['threads']}"
    return shape(request["policy"], topology, request["memory_mb"], request["hugepages_kib"] or None)


def is_target(vector):
    automatic = vector["request"]["policy"] in ("existing", "resize_and_pin")
    return automatic and vector["expected"].get("unpinned_vcpus") == [] and not vector.get("upstream_defect")


@needs_shared
def test_where_ovirt_is_right_the_result_is_ovirts():
    known = vectors()
    targets = list(filter(is_target, known["vectors"]))
    assert len(targets) == 11
    for vector in targets:
        layout, expected = (
            try_out(machine_of(known["hosts"][vector["host"]]), shape_of(vector["request"])),
            vector["expected"],
        )
        assert (layout.topology, pinning_string(layout), layout.cells) == (
            CpuTopology(**expected["topology"]),
            expected["pinning"],
            tuple(
                Cell(node["host_node"], tuple(node["vcpus"]), node["memory_mb"]) for node in expected["numa"]
            ),
        ), vector["id"]


@needs_shared
def test_elsewhere_every_vcpu_is_pinned_well_or_the_guest_is_refused_with_a_reason():
    known, refused = vectors(), {}
    for vector in known["vectors"]:
        hardware, asked = machine_of(known["hosts"][vector["host"]]), shape_of(vector["request"])
        try:
            check(hardware, [(asked, try_out(hardware, asked))])
        except (Conflict, Invalid) as error:
            refused[vector["id"]] = error.message.rpartition(": ")[2]

    assert refused == {
        "resize-1g-pages-memory-lost": "16000M is not a whole number of 1G pages.",
        "existing-whole-host": "16 vCPUs wanted, room for 12.",
        "dedicated-3x5x1": "15 vCPUs wanted, room for 6.",
        "dedicated-2x3x2": "12 vCPUs wanted, room for 6.",
        "dedicated-refused-threads": "it offers no cores with 2 threads or more.",
    }


@needs_shared
def test_vcpus_and_memory_are_dealt_over_nodes_as_ovirt_deals_them():
    for case in (case for case in vectors()["numa_split"] if all(case["expected"]["memory_mb"])):
        asked, block = case["request"], case["request"]["hugepages_kib"] // 1024 or 1
        counts = deal_vcpus(asked["vcpus"], asked["threads"], [999] * asked["nodes"])
        memory = [block * share for share in deal_blocks(asked["memory_mb"] // block, counts, [])]
        assert {"vcpu_counts": counts, "memory_mb": memory} == case["expected"]


@pytest.mark.parametrize(
    ("hardware", "topology", "cells"),
    [
        pytest.param(GPU8, (2, 15, 2), 2, id="a socket for each socket"),
        pytest.param(machine([8] * 4, sockets=[0] * 4), (1, 28, 2), 4, id="a cell for each node"),
        pytest.param(machine([8, 5]), (1, 11, 2), 2, id="unequal sockets become one"),
    ],
)
def test_adjust_takes_the_shape_of_what_the_host_offers(hardware, topology, cells):
    layout = try_out(hardware, shape("adjust", "1x4x1"))

    assert (astuple(layout.topology), len(layout.cells)) == (topology, cells)


def test_a_host_without_isolated_cores_says_that_it_lacks_those():
    with pytest.raises(Conflict, match="it offers no isolated cores"):
        try_out(machine([4]), replace(shape("dedicated"), isolated=True))


def test_adjust_is_refused_on_a_host_with_one_core():
    with pytest.raises(Conflict, match="it offers no cores"):
        try_out(machine([1]), shape("adjust"))


def test_adjust_needs_every_core_to_be_free():
    assert len(guests_on(GPU8, [shape("dedicated"), shape("adjust")])) == 1


def test_replicas_with_the_policy_existing_get_cores_of_their_own():
    started = guests_on(GPU8, [shape("existing", "1x8x1")] * 3)

    assert [sorted(cpu for cpu in layout.cpus if cpu < 32) for _, layout in started] == [
        [1, 2, 17, 18],
        [3, 4, 19, 20],
        [5, 6, 21, 22],
    ]


def test_an_isolated_emulator_gets_a_core_that_no_vcpu_uses():
    layout = try_out(GPU8, shape("dedicated", "1x4x2", isolated_emulator=True))

    assert ([vcpu.cpus[0] for vcpu in layout.vcpus], layout.emulator_cpus) == (
        [1, 33, 2, 34, 3, 35, 4, 36],
        (5, 37),
    )


def test_cells_that_are_set_by_hand_keep_their_vcpus_and_memory():
    cells = (GuestCell((0, 1, 2, 5), 768), GuestCell((3, 4), 256))

    layout = try_out(machine([3, 8]), shape("dedicated", "1x6x1", cells=cells, isolated_emulator=True))

    assert layout.cells == (Cell(1, (0, 1, 2, 5), 768), Cell(0, (3, 4), 256))
    assert (pinning_string(layout), layout.emulator_cpus) == ("0#4_1#15_2#5_3#1_4#12_5#16", (6, 17))


@pytest.mark.parametrize("text", ["", "2x8", "0x1x1", "2x8x2x1", "axbxc", "-1x2x2", "999x999x2", "²x2x2"])
def test_a_topology_without_sense_is_refused(text):
    with pytest.raises(Invalid, match="is not a CPU topology"):
        parse_topology(text)


def test_an_unknown_policy_is_refused_with_the_valid_ones():
    with pytest.raises(Invalid) as caught:
        parse_pinning("adjsut")

    assert caught.value.hint.startswith(
        "Did you mean 'adjust'? The policies are disabled, none, existing, pin, adjust,"
    )
