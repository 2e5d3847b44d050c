"""Ports and fixed addresses, through the Network and Compute APIs and in templates."""

from dataclasses import replace

import pytest

from moorage.store.networks import reserved_ports
from moorage.store.stacks import stacks
from tests.support.clients import Service
from tests.support.compute import Nova, small_cloud
from tests.support.lab import Refused, at
from tests.support.networks import cards
from tests.support.stacks import SERVER, Heat, resource, template

PORT = "OS::Neutron::Port"


class Neutron(Service):
    def __init__(self, person):
        super().__init__(person, "/network/v2.0")

    def reserve(self, network_id, address=None, **fields):
        fixed = {"fixed_ips": [{"ip_address": address}]} if address else {}
        return self.send("POST", "/ports", {"port": {"network_id": network_id, **fixed, **fields}})

    def port(self, *arguments, **fields):
        reply = self.reserve(*arguments, **fields)
        assert reply.status_code == 201, reply.text
        return reply.json()["port"]


def refusal(reply):
    return reply.status_code, reply.json()["NeutronError"]["type"]


@pytest.fixture
def lan(lab):
    small_cloud(lab)
    settings = {"subnet": "192.0.2.0/24", "range": "192.0.2.1-192.0.2.4", "gateway": "192.0.2.1"}
    return lab.post("/networks", name="lan", bridge="br0", **settings)["id"]


def test_a_private_port_is_down_in_a_lease_without_a_private_network(lab, lan):
    lab.post("/networks", name="private", bridge="br0", vlans="100-101")
    lab.book("kept", "now", at(10), cores=1, image="tiny", private_network=True)
    lab.settle()
    interfaces = f"/servers/{lab.vm('kept')['id']}/os-interface"

    def states():
        return (
            [port["status"] for port in Neutron(lab).get("/ports")["ports"]],
            [each["port_state"] for each in Nova(lab).get(interfaces)["interfaceAttachments"]],
        )

    assert states() == (["ACTIVE", "ACTIVE"],) * 2
    lab.jump_to(at(10, 5))
    lab.book("plain", resume="kept")
    lab.settle()
    assert states() == (["ACTIVE", "DOWN"],) * 2


def test_a_port_keeps_its_address_from_one_server_to_the_next(lab, lan):
    nova, neutron = Nova(lab), Neutron(lab)
    port = neutron.port(lan, name="door")
    nova.boot("other")
    first = nova.boot("first", networks=[{"port": port["id"]}])
    lab.settle()
    ((card,), (other,)) = cards(lab)["first"], cards(lab)["other"]
    assert (card.mac, card.address, other.address) == (port["mac_address"], "192.0.2.2/24", "192.0.2.3/24")
    assert [each["id"] for each in neutron.get("/ports", device_id=first)["ports"]] == [port["id"]]
    assert [
        each["port_id"] for each in nova.get(f"/servers/{first}/os-interface")["interfaceAttachments"]
    ] == [port["id"]]
    assert nova.refused_boot(networks=[{"port": port["id"]}])[0] == 409
    assert refusal(neutron.send("DELETE", f"/ports/{port['id']}")) == (409, "port.in_use")

    nova.boot("last")  # The network is full now.
    nova.delete(f"/servers/{first}")
    second = nova.boot("second", networks=[{"port": port["id"]}])
    lab.settle()
    assert cards(lab)["second"] == (card,)

    nova.delete(f"/servers/{second}")
    lab.settle()
    assert neutron.get(f"/ports/{port['id']}")["port"] == port
    assert refusal(neutron.reserve(lan)) == (409, "network.full")
    neutron.delete(f"/ports/{port['id']}")
    assert neutron.port(lan)["fixed_ips"] == port["fixed_ips"]


def test_a_fixed_address_is_not_given_to_an_earlier_card(lab, lan):
    Nova(lab).boot(networks=[{"uuid": lan}, {"uuid": lan, "fixed_ip": "192.0.2.2"}])
    assert [port["address"] for port in lab.vm("web")["ports"]] == ["192.0.2.3", "192.0.2.2"]


@pytest.mark.parametrize(
    ("address", "status"),
    [("192.0.2.1", 400), ("192.0.2.9", 400), ("2001:db8::2", 400), ("two", 400), ("192.0.2.2", 409)],
)
def test_an_address_that_is_not_free_is_refused(lab, lan, address, status):
    Neutron(lab).port(lan, "192.0.2.2")
    assert Neutron(lab).reserve(lan, address).status_code == status
    assert Nova(lab).refused_boot(networks=[{"uuid": lan, "fixed_ip": address}])[0] == status
    assert lab.get("/vms") == []


def test_a_project_has_its_own_ports_networks_and_quota(lab, lan):
    ann, bob = lab.add_user("ann", "p"), lab.add_user("bob", "q")
    kept = lab.post("/networks", name="kept", bridge="br1", projects=["p"])["id"]
    lab.patch("/quotas/p", ports=1)
    port = Neutron(ann).port(kept)

    assert refusal(Neutron(ann).reserve(lan)) == (409, "quota.ports")
    assert ann.get("/quotas/p")["now"]["ports"] == 1
    assert refusal(Neutron(bob).reserve(kept)) == (404, "network.not_found")
    assert Neutron(bob).get("/ports") == {"ports": []}
    assert "There is no port" in Nova(bob).refused_boot(networks=[{"port": port["id"]}])[1]
    for change in (lambda: lab.delete("/networks/kept"), lambda: lab.patch("/networks/kept", projects=["q"])):
        with pytest.raises(Refused, match="has 1 port"):
            change()


@pytest.mark.parametrize("fields", [{"security_groups": ["web"]}, {"port_security_enabled": False}])
def test_a_port_promises_nothing_false(lab, lan, fields):
    assert refusal(Neutron(lab).reserve(lan, **fields)) == (400, "request.unserved")


def test_the_doctor_finds_an_address_that_is_reserved_and_used_by_another(lab, lan):
    port_id = Neutron(lab).port(lan)["id"]
    Nova(lab).boot()
    with lab.site.store.write("test") as tx:
        port = reserved_ports.get(tx, port_id)
        reserved_ports.save(tx, replace(port, address="192.0.2.3"))
    assert "shares its MAC or its address" in str(lab.get("/doctor"))
    with lab.site.store.write("test") as tx:
        reserved_ports.save(tx, port)


def test_a_template_gives_a_server_a_port_and_a_fixed_address(lab, lan):
    def written(**more):
        networks = [{"port": {"get_resource": "port"}}, {"network": "lan", "fixed_ip": "192.0.2.3"}]
        fixed = [{"subnet": "lan", "ip_address": "192.0.2.4"}]
        return template(
            outputs={"address": {"get_attr": ["port", "fixed_ips", 0, "ip_address"]}},
            vm=resource(SERVER, name="vm", flavor="small", image="tiny", **{"networks": networks, **more}),
            port=resource(PORT, network_id=lan, fixed_ips=fixed, security_groups=["default"]),
        )

    heat = Heat(lab.add_user("ann", "p"))
    heat.create(written())
    lab.settle()
    assert [card.address for card in cards(lab)["vm"]] == ["192.0.2.4/24", "192.0.2.3/24"]
    assert (heat.outputs(), heat.drift()) == ({"address": "192.0.2.4"}, {})
    assert heat.update(written()) == {"port": "unchanged", "vm": "unchanged"}
    assert heat.update(written(networks=[{"port": {"get_resource": "port"}}])) == {
        "port": "unchanged",
        "vm": "replaced",
    }
    heat.delete("/stacks/s")
    assert Neutron(lab).get("/ports") == {"ports": []}


def test_a_servers_networks_are_stored_as_older_stacks_have_them(lab, lan):
    Heat(lab).create(
        template(vm=resource(SERVER, flavor="small", image="tiny", networks=[{"network": "lan"}]))
    )
    with lab.site.store.read() as db:
        ((server,),) = (stack.resources for stack in stacks.find(db))
    assert server.properties["networks"] == [{"network": "lan"}]
