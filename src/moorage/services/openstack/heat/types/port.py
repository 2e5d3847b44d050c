"""`OS::Neutron::Port`."""

from dataclasses import replace
from typing import Literal

from pydantic import AliasChoices, Field

from moorage.services.base.access import Caller
from moorage.services.catalog import networks
from moorage.services.openstack.heat.resource_type import Flag, Properties, ResourceType, Run, State, Text
from moorage.services.openstack.neutron import ports
from moorage.services.openstack.neutron.ports import PortOrder
from moorage.store.networks import reserved_ports
from moorage.store.stacks import Resource
from moorage.store.transactions import Reader


class FixedIp(Properties):
    subnet: Text | None = Field(default=None, validation_alias=AliasChoices("subnet", "subnet_id"))
    ip_address: Text | None = None


class PortProperties(Properties):
    network: Text = ""
    network_id: Text | None = None
    """An older name of `network`."""
    name: Text | None = None
    fixed_ips: list[FixedIp] = Field(default_factory=list, max_length=1)
    security_groups: list[Text] = Field(default_factory=list)
    port_security_enabled: Flag | None = None
    admin_state_up: Literal[True] = True
    vnic_type: Literal["normal"] = Field(default="normal", alias="binding:vnic_type")
    replacement_policy: Literal["AUTO"] = "AUTO"

    def order(self) -> PortOrder:
        (fixed,) = self.fixed_ips or [FixedIp()]
        return PortOrder(
            self.network,
            address=fixed.ip_address,
            name=self.name or "",
            security_groups=self.security_groups,
            port_security=self.port_security_enabled,
        )


class NeutronPort(ResourceType[PortProperties]):
    name = "OS::Neutron::Port"
    model = PortProperties
    attribute_names = ("name", "network_id", "mac_address", "fixed_ips", "device_id", "status", "tenant_id")
    in_place = frozenset({"name", "security_groups", "port_security_enabled"})
    for_members = True

    def completed(self, run: Run, name: str, given: PortProperties) -> PortProperties:
        """Write the network and the address in one way, so that another spelling does not replace the port."""
        (fixed,), project_id = given.fixed_ips or [FixedIp()], run.caller.project_id
        network = ports.network_with(run.tx, project_id, given.network or given.network_id, fixed.subnet)
        ports.require_servable(project_id, network, given.order())
        fixed_ips = [FixedIp(ip_address=networks.canonical(fixed.ip_address))] if fixed.ip_address else []
        named = {"name": given.name or run.name_for(name), "network": network.id, "network_id": None}
        return given.model_copy(update={**named, "fixed_ips": fixed_ips})

    def find(self, db: Reader, caller: Caller, typed: str) -> str:
        return ports.find_reserved(db, caller.project_id, typed).id

    def live(self, db: Reader, physical_id: str, applied: State) -> State | None:
        port = reserved_ports.first(db, id=physical_id)
        return {"name": port.name} if port else None

    def show(self, db: Reader, caller: Caller, physical_id: str) -> State:
        port = reserved_ports.get(db, physical_id)
        view = ports.view(db, port)
        fixed = {"subnet_id": ports.subnet_id(port.network_id), "ip_address": port.address}
        return {
            "id": port.id,
            "name": port.name,
            "network_id": port.network_id,
            "mac_address": port.mac,
            "fixed_ips": [fixed] if port.address else [],
            "device_id": view.server_id or "",
            "status": view.status,
            "tenant_id": port.project_id,
        }

    def create(self, run: Run, wanted: PortProperties) -> str:
        return ports.add(run.site, run.tx, run.caller, wanted.order()).id

    def update(self, run: Run, resource: Resource, wanted: PortProperties, changed: set[str]) -> None:
        ports.save(run.tx, replace(reserved_ports.get(run.tx, resource.physical_id), name=wanted.name or ""))

    def delete(self, run: Run, resource: Resource) -> None:
        ports.remove(run.tx, reserved_ports.get(run.tx, resource.physical_id))
