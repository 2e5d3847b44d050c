"""Cards under a host's device rules, as providers."""

from dataclasses import replace

import pytest

from tests.support.devices import VFS, having, nic, set_rules, states
from tests.support.machines import gpu
from tests.support.manifests import apply, native
from tests.support.placement import uuid_for

T4 = "CUSTOM_PCI_10DE_1EB8"
CARD, PF = "h_0000:00:00.0", "h_0000:3B:00.0"


@pytest.fixture
def host(lab):
    yield lab.add_host("h", having(gpu(0, 0), gpu(0, 1), *nic()), mode="mixed")
    assert lab.get("/doctor")["violations"] == []


def reserved(placement):
    return placement.read(CARD, "inventories")[T4]["reserved"]


def test_virtual_functions_count_on_their_parent_by_class(lab, placement, host):
    rule = {"product_id": "154c", "traits": "fast"}
    set_rules(
        lab, "h", {**rule, "address": VFS[0], "resource_class": "one"}, {**rule, "resource_class": "rest"}
    )
    assert list(placement.uuids()) == ["h", PF]
    assert placement.edit(PF, "CUSTOM_REST", reserved=1).status_code == 200
    held = {PF: {"CUSTOM_ONE": 1, "CUSTOM_REST": 2}}
    assert placement.candidates("resources=CUSTOM_ONE:1,CUSTOM_REST:2&required=CUSTOM_FAST") == [held]
    assert placement.allocate("a", held).status_code == 204
    assert [states(lab)[address] == "held" for address in VFS] == [True, True, True, False]
    assert placement.allocate("b", {PF: {"CUSTOM_REST": 1}}).status_code == 409


def test_a_one_time_card_is_reserved_from_its_use_until_a_client_lowers_that(lab, placement, host):
    set_rules(lab, "h", {"address": "0000:00:00.0", "one_time_use": True})
    placement.allocate("a", {CARD: {T4: 1}})
    assert placement.allocate("a", {CARD: {T4: 1}, "h": {"PCPU": 2}}).status_code == 204
    assert (reserved(placement), placement.edit(CARD, T4, reserved=0).status_code) == (1, 409)
    placement.release("a")
    assert (reserved(placement), placement.candidates(f"resources={T4}:1")) == (1, [])
    placement.edit(CARD, T4, reserved=0)
    assert (states(lab)["0000:00:00.0"], placement.candidates(f"resources={T4}:1")) == (
        "free",
        [{CARD: {T4: 1}}],
    )


def test_a_card_that_vanishes_while_allocated_keeps_its_provider_until_it_is_given_back(lab, placement, host):
    placement.allocate("a", {CARD: {T4: 1}, "h": {"PCPU": 4}})
    host.hypervisor.machine = replace(host.hypervisor.machine, devices=(gpu(0, 1),))
    lab.restart_agent("h")
    lab.settle()
    assert placement.allocate("a", {CARD: {T4: 1}, "h": {"PCPU": 2}}).status_code == 204
    assert (states(lab)["0000:00:00.0"], placement.read(CARD, "usages")) == ("missing", {T4: 1})
    placement.release("a")
    assert CARD not in placement.uuids()


def test_cards_can_be_hidden_and_shown_again_while_they_are_allocated(lab, placement, host):
    placement.allocate("a", {CARD: {T4: 1}, "h": {"PCPU": 2}})
    apply(lab, native("Devices", "h", reportInPlacement=False))
    assert list(placement.uuids()) == ["h"]
    assert placement.allocate("a", {"h": {"PCPU": 4}}).status_code == 409
    apply(lab, native("Devices", "h", reportInPlacement=True))
    assert list(placement.read(CARD, "allocations")) == [uuid_for("a")]
