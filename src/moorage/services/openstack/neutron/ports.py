"""Neutron's ports: those that a project reserves ahead of a server, and those that come with its VMs."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from moorage.core.errors import Conflict, Invalid, not_found
from moorage.core.guests.networks import mac_of
from moorage.core.text import counted
from moorage.services.base.access import Caller, find_project
from moorage.services.base.site import Site
from moorage.services.catalog import networks
from moorage.store.networks import NetworkRecord, ReservedPortRecord, ports, reserved_ports
from moorage.store.networks import networks as network_rows
from moorage.store.quotas import quota_of, user_quota_of
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import vms

DEFAULT_GROUP = "default"


@dataclass(frozen=True, slots=True)
class PortOrder:
    """A request for a port. Its network and subnet are given by name or id."""

    network: str
    subnet: str | None = None
    address: str | None = None
    name: str = ""
    description: str = ""
    security_groups: Sequence[str] = ()
    port_security: bool | None = None


@dataclass(frozen=True, slots=True)
class Port:
    record: ReservedPortRecord
    server_id: str | None
    anti_spoofing: bool
    plugged: bool
    """A server has it, and it is not a private port that the server's present lease leaves out."""

    @property
    def status(self) -> str:
        return "ACTIVE" if self.plugged else "DOWN"


def subnet_id(network_id: str) -> str:
    """Return the id of a network's one subnet."""
    return _derived_id("subnet", network_id)


def default_group_id(project_id: str) -> str:
    """Return the id of a project's one security group, which lets everything through."""
    return _derived_id("group", project_id)


def require_default_group(project_id: str, groups: Sequence[str]) -> None:
    for group in groups:
        if group not in (DEFAULT_GROUP, default_group_id(project_id)):
            raise Invalid(
                "request.unserved",
                f"The security group '{group}' cannot be honoured: a guest's traffic is not filtered.",
                "Give `default`, which is open to all, and use a firewall in the guest.",
            )


def network_with(db: Reader, project_id: str, network: str | None, subnet: str | None) -> NetworkRecord:
    """Find a network by itself, by its subnet or by both. A subnet has the name of its network."""
    named = networks.find_network(db, network, project_id) if network else None
    if named and not subnet:
        return named
    for each in [named] if named else networks.every(db, project_id):
        if each.addressing and subnet in (each.name, subnet_id(each.id)):
            return each
    raise not_found("subnet", subnet or "")


def list_ports(site: Site, caller: Caller) -> list[Port]:
    with site.store.read() as db:
        return _views(db, **caller.scope)


def show_port(site: Site, caller: Caller, port_id: str) -> Port:
    with site.store.read() as db:
        return _find_any(db, caller, port_id)


def create_port(site: Site, caller: Caller, order: PortOrder) -> Port:
    caller.require_member("create a port")
    with site.store.write(caller.name) as tx:
        return view(tx, add(site, tx, caller, order))


def change_port(
    site: Site, caller: Caller, port_id: str, name: str | None, description: str | None, groups: Sequence[str]
) -> Port:
    caller.require_member("change a port")
    with site.store.write(caller.name) as tx:
        old = _find_to_change(tx, caller, port_id)
        require_default_group(old.project_id, groups)
        new = replace(
            old,
            name=old.name if name is None else name,
            description=old.description if description is None else description,
        )
        save(tx, new)
        return view(tx, new)


def delete_port(site: Site, caller: Caller, port_id: str) -> None:
    caller.require_member("delete a port")
    with site.store.write(caller.name) as tx:
        remove(tx, _find_to_change(tx, caller, port_id))


def add(site: Site, tx: Writer, caller: Caller, order: PortOrder) -> ReservedPortRecord:
    network = network_with(tx, caller.project_id, order.network, order.subnet)
    require_servable(caller.project_id, network, order)
    _require_within_quota(tx, caller)
    port_id, address = site.new_id(), networks.address_for(tx, network, order.address)
    owner, labels = (caller.project_id, caller.user_id), (order.name, order.description)
    port = ReservedPortRecord(port_id, *owner, network.id, mac_of(port_id, 0), address, *labels)
    reserved_ports.add(tx, port)
    _record(tx, port, "added")
    return port


def _require_within_quota(db: Reader, caller: Caller) -> None:
    held = reserved_ports.find(db, project_id=caller.project_id)
    own = [port for port in held if port.user_id == caller.user_id]
    for who, quota, counted_ports in (
        (f"project {find_project(db, caller, None).name}", quota_of(db, caller.project_id), held),
        (caller.name, user_quota_of(db, caller.project_id, caller.user_id), own),
    ):
        if quota and quota.ports is not None and len(counted_ports) >= quota.ports:
            message = f"Over quota: {who} may reserve {counted(quota.ports, 'port')}."
            raise Conflict("quota.ports", message, "Delete a port, or ask for a larger quota.")


def require_servable(project_id: str, network: NetworkRecord, order: PortOrder) -> None:
    require_default_group(project_id, order.security_groups)
    if network.vlans:
        raise Invalid(
            "network.pool",
            f"Network {network.name} is a pool of private networks, whose ports come with a lease's servers.",
            "Give the server a fixed_ip instead.",
        )
    if order.port_security not in (None, network.anti_spoofing):
        raise Invalid(
            "request.unserved",
            f"Port security is {'on' if network.anti_spoofing else 'off'} for all of network {network.name}.",
            "Leave port_security_enabled out, or use another network.",
        )


def save(tx: Writer, port: ReservedPortRecord) -> None:
    if port != reserved_ports.get(tx, port.id):
        reserved_ports.save(tx, port)
        _record(tx, port, "changed")


def remove(tx: Writer, port: ReservedPortRecord) -> None:
    """Delete a reserved port. A deleted server that still runs keeps the address until it has stopped."""
    networks.require_unattached(tx, port)
    reserved_ports.delete(tx, id=port.id)
    _record(tx, port, "deleted")


def find_reserved(db: Reader, project_id: str, typed: str) -> ReservedPortRecord:
    own = reserved_ports.find(db, project_id=project_id)
    found = [port for port in own if port.id == typed] or [
        port for port in own if typed and port.name == typed
    ]
    if not found:
        raise not_found("port", typed, (port.name for port in own))
    if len(found) > 1:
        raise Conflict("port.ambiguous", f"{len(found)} ports are called '{typed}'.", "Give the id of one.")
    return found[0]


def view(db: Reader, reserved: ReservedPortRecord) -> Port:
    port = ports.first(db, mac=reserved.mac)
    server_id = port.vm_id if port and not vms.get(db, port.vm_id).deleted else None
    anti_spoofing = network_rows.get(db, reserved.network_id).anti_spoofing
    return Port(reserved, server_id, anti_spoofing, plugged=server_id is not None)


def _views(db: Reader, **scope: str) -> list[Port]:
    guests = {vm.id: vm for vm in vms.find(db, deleted=False, **scope)}
    attached = {port.mac: port for port in ports.find(db, vm_id=set(guests))}
    records = {each.mac: each for each in reserved_ports.find(db, **scope)}
    for mac, port in attached.items():
        if port.network_id and mac not in records:
            owner = (guests[port.vm_id].project_id, guests[port.vm_id].user_id)
            records[mac] = ReservedPortRecord(
                _derived_id("port", mac), *owner, port.network_id, mac, port.address
            )
    guarded = {network.id for network in networks.every(db) if network.anti_spoofing}
    plugged = {port.mac for own in networks.plugged_ports_of(db, guests.values()).values() for port, _ in own}
    return [
        Port(
            each, attached[mac].vm_id if mac in attached else None, each.network_id in guarded, mac in plugged
        )
        for mac, each in records.items()
    ]


def _find_any(db: Reader, caller: Caller, port_id: str) -> Port:
    if reserved := reserved_ports.first(db, id=port_id, **caller.scope):
        return view(db, reserved)
    for port in _views(db, **caller.scope):
        if port.record.id == port_id:
            return port
    raise not_found("port", port_id)


def _find_to_change(db: Reader, caller: Caller, port_id: str) -> ReservedPortRecord:
    port = _find_any(db, caller, port_id).record
    caller.require_owner("port", port.name or port.id, port.user_id)
    if not reserved_ports.first(db, id=port_id):
        message = f"Port {port_id} was made with its server, and goes with it."
        raise Conflict("port.in_use", message, "Change or delete the server instead.")
    return port


def _record(tx: Writer, port: ReservedPortRecord, verb: str) -> None:
    name = port.name or port.id
    tx.record(
        f"port.{verb}",
        name,
        f"Port {name} was {verb}.",
        port.project_id,
        port_id=port.id,
        address=port.address,
    )


def _derived_id(noun: str, key: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{noun} {key}"))
