"""The networks that a project may use, and VMs' ports on them. `network_definitions` adds and changes networks.

A port on a pool has an address of the pool's subnet, and is in the VLAN of whichever lease its VM is in. So a VM that
outlives its lease cannot stay on a VLAN that has gone to another.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address
from itertools import count

from moorage.core.capacity.capabilities import Link
from moorage.core.errors import Conflict, Invalid, not_found
from moorage.core.guests.networks import mac_of
from moorage.store.leases import OPEN, LeaseRecord, leases
from moorage.store.networks import (
    NetworkRecord,
    PortRecord,
    ReservedPortRecord,
    networks,
    ports,
    private_networks,
    reserved_ports,
)
from moorage.store.rows import Db
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import VmRecord, vms

Attached = tuple[PortRecord, NetworkRecord | None]
NetworkIds = Sequence[str | None] | None
"""None is the project's default network. In a list, None is the host's own."""


@dataclass(frozen=True, slots=True)
class FixedPort:
    """A card of a new VM that does not take the next free address."""

    position: int
    address: str | None = None
    reserved_id: str | None = None
    """The reserved port that gives it its MAC and its address."""


def every(db: Db, project_id: str | None = None) -> list[NetworkRecord]:
    """Return all networks, or those that a project may use."""
    return [each for each in networks.find(db) if project_id is None or each.admits(project_id)]


def find_network(db: Db, name_or_id: str, project_id: str | None = None) -> NetworkRecord:
    """Find a network. One that is kept from the project is answered as one that does not exist."""
    known = every(db, project_id)
    by_name = {each.name: each for each in known} | {each.id: each for each in known}
    if name_or_id not in by_name:
        raise not_found("network", name_or_id, (each.name for each in known))
    return by_name[name_or_id]


def chosen(
    db: Db, project_id: str, network_ids: NetworkIds, pool_id: str | None = None
) -> list[NetworkRecord | None]:
    """Return the networks of a project's VM, one for each card. `pool_id` is that of its lease's private network."""
    if network_ids is None:
        found = [_default_among([each for each in every(db, project_id) if not each.vlans])]
    else:
        found = [find_network(db, each, project_id) if each else None for each in network_ids]
    for pool in (each for each in found if each and each.vlans and each.id != pool_id):
        raise Invalid(
            "network.pool",
            f"Network {pool.name} is a pool of private networks, and the VM is in no lease that has one of them.",
            "Add --private-network when you book the lease.",
        )
    return [*found, networks.get(db, pool_id)] if pool_id and pool_id not in (network_ids or ()) else found


def _default_among(usable: Sequence[NetworkRecord]) -> NetworkRecord | None:
    """Return the site's default network or, for a project that may not use that, the first that is kept for it."""
    default = next((each for each in usable if each.is_default), None)
    return default or next((each for each in usable if each.project_ids), None)


def pool_for(db: Db, project_id: str, names: Sequence[str]) -> NetworkRecord:
    """Return the pool of a project's private network: one that is named, or kept for it, or else the oldest."""
    pools = [each for each in every(db, project_id) if each.vlans]
    if not pools:
        raise Conflict(
            "network.no_pool",
            "The project has no pool of VLANs, from which a private network is booked.",
            "An administrator adds one with `moorage network add NAME --bridge BRIDGE --vlans 100-199`.",
        )
    return min(
        pools, key=lambda each: (each.name not in names and each.id not in names, not each.project_ids)
    )


def pool_of(db: Db, lease_id: str | None) -> str | None:
    """Return the id of the pool from which a lease has booked its private network, if it has one."""
    row = private_networks.first(db, lease_id=lease_id) if lease_id else None
    return row.network_id if row else None


def tenants(db: Reader, pool_id: str) -> dict[str, LeaseRecord]:
    """Return by id the leases that have booked a VLAN of a pool, and are not over or still have a guest on it."""
    found = leases.find(db, id=[row.lease_id for row in private_networks.find(db, network_id=pool_id)])
    over = {lease.id for lease in found if lease.state not in OPEN or lease.end <= db.now}
    lingering = {vm.lease_id for vm in vms.find(db, lease_id=over) if vm.claim_id}
    return {lease.id: lease for lease in found if lease.id not in over or lease.id in lingering}


def link_of(network: NetworkRecord) -> Link:
    if network.bridge:
        return Link("vlan_bridge" if network.vlan or network.vlans else "bridge", network.bridge)
    return Link("libvirt_network", network.libvirt_network or "")


def segment(network: NetworkRecord) -> tuple[str | None, int | None, str | None]:
    return network.bridge, network.vlan, network.libvirt_network


def attach(
    tx: Writer, guests: Sequence[VmRecord], network_ids: NetworkIds, fixed: Sequence[FixedPort] = ()
) -> None:
    """Give the VMs of one project and one lease a port on each network, and on the lease's private one."""
    first, asked = guests[0], {each.position: each for each in fixed}
    if fixed and len(guests) > 1:
        raise one_server_each()
    spoken_for = {each.address for each in fixed if each.address}
    for position, network in enumerate(
        chosen(tx, first.project_id, network_ids, pool_of(tx, first.lease_id))
    ):
        if network and position in asked:
            ports.add(tx, _fixed_port(tx, first, network, asked[position]))
        else:
            _add_ports(tx, guests, network, position, spoken_for)


def one_server_each() -> Invalid:
    return Invalid(
        "port.several_servers", "A port or a fixed address serves one server.", "Create them one at a time."
    )


def _fixed_port(tx: Writer, vm: VmRecord, network: NetworkRecord, asked: FixedPort) -> PortRecord:
    if asked.reserved_id is None:
        address = address_for(tx, network, asked.address)
        return PortRecord(vm.id, mac_of(vm.id, asked.position), network.id, address)
    reserved = reserved_ports.get(tx, asked.reserved_id)
    require_unattached(tx, reserved)
    # A deleted VM that is still shutting down hands the port over, or no stack could replace a server.
    ports.delete(tx, mac=reserved.mac)
    return PortRecord(vm.id, reserved.mac, network.id, reserved.address)


def require_unattached(db: Db, reserved: ReservedPortRecord) -> None:
    port = ports.first(db, mac=reserved.mac)
    if port and not (vm := vms.get(db, port.vm_id)).deleted:
        raise Conflict(
            "port.in_use",
            f"Port {reserved.name or reserved.id} is in use by server {vm.name}.",
            "A server keeps its ports for as long as its disk. First delete the server, or take it out of its stack.",
        )


def address_for(db: Db, network: NetworkRecord, asked: str | None) -> str | None:
    """Return the address of a new port: the one that is asked for, or else the next that is free."""
    if asked is None:
        return _unused_addresses(db, network, 1)[0]
    address, span = canonical(asked), network.addressing
    if span is None:
        message = f"Network {network.name} leaves addresses to the site's DHCP, so none can be fixed."
        raise Invalid("port.address", message, "Leave the address out.")
    if not span.holds(address):
        message = f"Network {network.name} does not hand out {address}."
        hint = f"Choose one from {span.first} to {span.last} that is not the gateway's or a DNS server's."
        raise Invalid("port.address", message, hint)
    if address in taken_addresses(db, network.id):
        message = f"The address {address} is in use on network {network.name}."
        raise Conflict("port.address_taken", message, "Choose another, or leave the address out.")
    return address


def canonical(address: str) -> str:
    """Return an address as it is stored."""
    try:
        return str(ip_address(address.strip().replace("%", "?")))  # A zone would make a second spelling.
    except ValueError:
        raise Invalid(
            "port.address", f"'{address}' is not an IP address.", "Write it as in 192.0.2.10."
        ) from None


def taken_addresses(db: Db, network_id: str) -> set[str]:
    used = {port.address for port in ports.find(db, network_id=network_id)}
    return set(
        filter(None, used.union(port.address for port in reserved_ports.find(db, network_id=network_id)))
    )


def fixed_ports_of(db: Db, attached: Sequence[PortRecord]) -> tuple[FixedPort, ...]:
    """Return what gives another VM those of these ports that are reserved."""
    reserved = {each.mac: each.id for each in reserved_ports.find(db, mac=[port.mac for port in attached])}
    return tuple(
        FixedPort(position, reserved_id=reserved[port.mac])
        for position, port in enumerate(attached)
        if port.mac in reserved
    )


def attach_private(tx: Writer, vm: VmRecord, lease_id: str | None) -> None:
    """Give a VM that is to be resumed in a lease a port on that lease's pool, unless it has one."""
    own, pool_id = ports.find(tx, vm_id=vm.id), pool_of(tx, lease_id)
    if pool_id and all(port.network_id != pool_id for port in own):
        free = (each for each in count() if all(port.mac != mac_of(vm.id, each) for port in own))
        _add_ports(tx, [vm], networks.get(tx, pool_id), next(free))


def _add_ports(
    tx: Writer,
    guests: Sequence[VmRecord],
    network: NetworkRecord | None,
    position: int,
    spoken_for: Collection[str] = (),
) -> None:
    addresses = _unused_addresses(tx, network, len(guests), spoken_for)
    ports.add(
        tx,
        *(
            PortRecord(vm.id, mac_of(vm.id, position), network.id if network else None, address)
            for vm, address in zip(guests, addresses, strict=True)
        ),
    )


def free_addresses(tx: Writer, vm_id: str) -> None:
    """Take the addresses and the reserved ports of a deleted VM that has stopped.

    Its other ports stay, in case it is brought back.
    """
    for reserved in reserved_ports.find(tx, mac=[port.mac for port in ports.find(tx, vm_id=vm_id)]):
        ports.delete(tx, mac=reserved.mac)
    ports.save(tx, *(replace(port, address=None) for port in ports.find(tx, vm_id=vm_id)))


def restore_addresses(tx: Writer, vm_id: str) -> None:
    """Give a VM that is brought back new addresses, or a port on its default network if its own are gone."""
    vm, attached = vms.get(tx, vm_id), ports_of(tx, [vm_id])[vm_id]
    for port, network in attached:
        if network and not network.admits(vm.project_id):
            ports.delete(tx, mac=port.mac)
        elif port.address is None:
            ports.save(tx, replace(port, address=_unused_addresses(tx, network, 1)[0]))
    if not ports.first(tx, vm_id=vm_id):
        attach(tx, [vm], None)


def require_free_addresses(db: Db, wanted: Sequence[NetworkRecord | None], vm_count: int) -> None:
    """Refuse if `attach` would, for so many VMs that each have a card on these networks."""
    for network in dict.fromkeys(wanted):
        _unused_addresses(db, network, vm_count * wanted.count(network))


def ports_of(db: Db, vm_ids: Collection[str]) -> dict[str, list[Attached]]:
    """Return each VM's ports with their networks, in the order in which its guest sees them."""
    found = ports.find(db, vm_id=set(vm_ids))
    known = networks.by_key(db, [port.network_id for port in found if port.network_id])
    attached: dict[str, list[Attached]] = defaultdict(list)
    for port in found:
        attached[port.vm_id].append((port, known.get(port.network_id)))
    return attached


def plugged_ports_of(db: Db, guests: Collection[VmRecord]) -> dict[str, list[Attached]]:
    """Return the VMs' ports, but for one on a pool of which a VM's present lease holds no VLAN."""
    attached = ports_of(db, [vm.id for vm in guests])
    pooled = [vm for vm in guests if vm.claim_id and any(each and each.vlans for _, each in attached[vm.id])]
    private = private_networks.by_key(db, [vm.lease_id for vm in pooled])
    for vm in pooled:
        pool_id = private[vm.lease_id].network_id if vm.lease_id in private else None
        attached[vm.id] = [
            (port, each) for port, each in attached[vm.id] if not (each and each.vlans) or each.id == pool_id
        ]
    return attached


def _unused_addresses(
    db: Db, network: NetworkRecord | None, wanted: int, spoken_for: Collection[str] = ()
) -> Sequence[str | None]:
    if network is None or network.addressing is None:
        return [None] * wanted
    free = network.addressing.lowest_free(taken_addresses(db, network.id).union(spoken_for), wanted)
    if len(free) < wanted:
        raise Conflict(
            "network.full",
            f"Network {network.name} has {len(free)} free addresses, and this needs {wanted}.",
            "A VM keeps its address for as long as its disk. Delete one, or ask for a wider range.",
        )
    return free
