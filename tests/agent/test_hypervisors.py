"""One contract, kept by both the simulated hypervisor and real libvirt."""

import uuid
from pathlib import Path

import pytest

from moorage.agent.disks import Disks
from moorage.agent.hypervisor import Domain, Holding
from moorage.agent.libvirt_driver import LibvirtHypervisor
from moorage.core.errors import Conflict
from moorage.hardware.sysfs import read_sysfs
from moorage.sim.hypervisor import SimulatedHypervisor
from tests.support.guests import BLANK, BLANK_BYTES, desired_vm, layout_on

VM = desired_vm(layout=layout_on(0))


@pytest.fixture(params=["simulated", "libvirt"])
def connect(request, tmp_path):
    """Makes a driver for the same host each time, as a restarted agent does."""
    if request.param == "simulated":
        yield lambda: SimulatedHypervisor(tmp_path, read_sysfs(Path("/")))
        return
    uri, owner = request.getfixturevalue("libvirtd").uri, str(uuid.uuid4())
    yield lambda: LibvirtHypervisor(uri, owner, Disks(tmp_path), "qemu")
    LibvirtHypervisor(uri, owner, Disks(tmp_path), "qemu").destroy(VM.id)


@pytest.fixture
def hypervisor(connect):
    driver = connect()
    driver.store_image(BLANK, [BLANK_BYTES])
    return driver


def contents(hypervisor):
    survey = hypervisor.survey()
    return survey.domains, survey.disks


def test_a_guest_outlives_its_driver_and_its_disk_outlives_the_guest(hypervisor, connect):
    hypervisor.start(VM, VM.layout)
    again = connect()
    assert again.survey() == hypervisor.survey()
    assert again.survey().images == {BLANK.sha256}
    assert contents(again) == ({VM.id: Domain(1, Holding(frozenset({0})))}, {VM.id})
    again.destroy(VM.id)
    assert contents(again) == ({}, {VM.id})
    again.delete(VM.id)
    assert contents(again) == ({}, set())


def test_stopping_and_deleting_what_is_not_there_does_nothing(hypervisor):
    hypervisor.shut_down(VM.id)
    hypervisor.destroy(VM.id)
    hypervisor.delete(VM.id)
    assert contents(hypervisor) == ({}, set())


def test_a_running_guest_is_not_started_again_and_a_refused_restart_keeps_the_disk(hypervisor):
    hypervisor.start(VM, layout_on(0, shared=True))
    with pytest.raises(Conflict, match="already"):
        hypervisor.start(desired_vm(boot=2), VM.layout)
    assert contents(hypervisor) == ({VM.id: Domain(1, Holding(frozenset({0}), shared=True))}, {VM.id})
    hypervisor.shut_down(VM.id)
    hypervisor.destroy(VM.id)
    with pytest.raises(Conflict):
        hypervisor.start(desired_vm(boot=2), layout_on(0, node=99))
    assert contents(hypervisor) == ({}, {VM.id})


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        pytest.param(layout_on(1000), "CPU|affinity", id="a missing CPU"),
        pytest.param(layout_on(0, node=99), "NUMA node 99 is unavailable", id="a missing node"),
        pytest.param(layout_on(0, page_size_kib=4096), "huge", id="no such huge pages"),
        pytest.param(layout_on(0, devices=["fffe:fe:1e.0"]), "not found|passthrough", id="a missing device"),
        pytest.param(layout_on(0, devices=["fffe:fe:1e.0"] * 2), "refused", id="a device given twice"),
    ],
)
def test_a_refused_start_says_why_and_leaves_nothing(hypervisor, layout, reason):
    with pytest.raises(Conflict, match=reason):
        hypervisor.start(VM, layout)
    assert contents(hypervisor) == ({}, set())


def test_a_guest_does_not_start_without_its_image(connect):
    with pytest.raises(Conflict, match="image"):
        connect().start(VM, VM.layout)
    assert contents(connect()) == ({}, set())
