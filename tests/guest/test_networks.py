"""Networks, and the addresses that VMs get on them."""

from ipaddress import ip_address, ip_network

import pytest

from tests.support.lab import Refused, at
from tests.support.manifests import apply, changes, native, problems

LAB = {"bridge": "br0", "subnet": "192.0.2.0/24", "range": "192.0.2.1-192.0.2.4", "gateway": "192.0.2.2"}


@pytest.fixture(autouse=True)
def _host_and_image(lab):
    lab.add_host("a")
    lab.add_image()


def addresses(lab):
    return {vm["name"]: vm["address"] for vm in lab.get("/vms")}


def test_an_address_is_given_once_and_comes_back_only_when_its_vm_is_gone_from_the_host(lab):
    lab.post("/networks", name="lab", **LAB)
    lab.book("w", cores=1, count=3, image="tiny")
    lab.settle()
    assert addresses(lab) == {"w-1": "192.0.2.1", "w-2": "192.0.2.3", "w-3": "192.0.2.4"}
    lab.delete("/vms/w-2")
    with pytest.raises(Refused, match=r"network\.full"):
        lab.book("late", cores=1, image="tiny")
    assert [lease["name"] for lease in lab.get("/leases")] == ["w"]
    lab.settle()
    lab.book("late", cores=1, image="tiny")
    assert addresses(lab)["late"] == "192.0.2.3"


def test_a_lease_that_never_starts_gives_its_address_back(lab):
    lab.post("/networks", name="lab", **LAB)
    lab.book("never", at(15), cores=1, image="tiny")
    with pytest.raises(Refused, match=r"network\.in_use"):
        lab.delete("/networks/lab")
    lab.release("never")
    lab.delete("/networks/lab")
    assert lab.get("/networks") == []


def test_an_address_from_dhcp_is_shown_while_the_guest_runs(lab):
    lab.book("train", cores=1, image="tiny")
    lab.settle()
    assert ip_address(addresses(lab)["train"]) in ip_network("198.18.0.0/15")
    lab.jump_to(at(10))
    assert addresses(lab) == {"train": None}


def test_the_first_network_is_the_default_until_another_is_chosen_or_named(lab):
    for name in ("one", "two"):
        lab.post("/networks", name=name, libvirt_network=name)
    lab.book("first", cores=1, image="tiny")
    lab.post("/networks/two/default")
    lab.book("second", cores=1, image="tiny")
    lab.book("both", cores=1, image="tiny", networks=["two", "one"])
    assert [[port["network"] for port in vm["ports"]] for vm in lab.get("/vms")] == [
        ["one"],
        ["two"],
        ["two", "one"],
    ]


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        pytest.param({}, "network.attachment", id="on nothing"),
        pytest.param({"libvirt_network": "x", "vlan": 4}, "network.attachment", id="a VLAN without a bridge"),
        pytest.param({"bridge": "../x"}, "request.invalid", id="a path for a bridge"),
        pytest.param({"bridge": "b", "gateway": "192.0.2.1"}, "network.addresses", id="no subnet"),
        pytest.param(
            LAB | {"range": "192.0.2.9-192.0.2.255"}, "network.addresses", id="the broadcast address"
        ),
        pytest.param(LAB | {"range": "192.0.2.9-192.0.2.8"}, "network.addresses", id="a backward range"),
        pytest.param(LAB | {"gateway": "2001:db8::1"}, "network.addresses", id="a gateway elsewhere"),
        pytest.param(LAB | {"range": "192.0.2.4-192.0.2.9"}, "network.overlap", id="another's addresses"),
    ],
)
def test_a_network_that_cannot_work_is_refused(lab, settings, code):
    lab.post("/networks", name="lab", **LAB)
    with pytest.raises(Refused) as refusal:
        lab.post("/networks", name="bad", **settings)
    assert (refusal.value.code, len(lab.get("/networks"))) == (code, 1)


def test_only_an_administrator_defines_networks(lab):
    with pytest.raises(Refused, match=r"access\.admin_only"):
        lab.add_user("ann", "vision").post("/networks", name="lab", **LAB)


def test_a_declared_network_applies_once_and_under_its_vms_only_its_range_can_change(lab):
    whole = native("Network", "lab", bridge="br0", subnet="192.0.2.0/24", default=True)
    assert [changes(apply(lab, whole)) for _ in range(2)] == [[("create", "Network", "lab")], []]
    lab.book("train", cores=1, image="tiny")
    narrow = {"bridge": "br0", "subnet": "192.0.2.0/24", "range": "192.0.2.1-192.0.2.9"}
    assert changes(apply(lab, native("Network", "lab", **narrow))) == [("update", "Network", "lab")]
    for change in ({"range": "192.0.2.2-192.0.2.9"}, {"bridge": "br1"}):
        (problem,) = problems(lab, native("Network", "lab", **narrow | change))
        assert "Network lab has 1 VM" in problem
