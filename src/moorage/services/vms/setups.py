"""What a VM is given besides its hardware and its image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from moorage.core.capacity.capabilities import Capability
from moorage.core.requests.request import Request
from moorage.services.catalog import mounts, networks
from moorage.store.networks import NetworkRecord
from moorage.store.rows import Db
from moorage.store.transactions import Writer
from moorage.store.vms import SeedRecord, VmRecord, seeds
from moorage.wire.setups import SetupSpec


@dataclass(frozen=True, slots=True)
class Setup:
    user_data: bytes = b""
    keys: tuple[str, ...] = ()
    """Besides those of its owners, each as `KeyRecord.public_key`."""
    network_ids: tuple[str | None, ...] | None = None
    """None is the default network, and the empty tuple none at all."""
    mounts: tuple[str, ...] = ()
    """By name or id."""
    always_mounts: bool = True
    """Whether it also gets the mounts that every new VM gets."""
    fixed_ports: tuple[networks.FixedPort, ...] = ()


NO_VM = Setup(network_ids=(), always_mounts=False)


def from_spec(db: Db, spec: SetupSpec, project_id: str) -> Setup:
    network_ids = tuple(networks.find_network(db, name, project_id).id for name in spec.networks)
    return Setup((spec.user_data or "").encode(), network_ids=network_ids or None, mounts=tuple(spec.mounts))


def with_links(db: Db, request: Request, setup: Setup) -> Request:
    """Return the request, held to the hosts that have its VM's networks and folders."""
    chosen = list(filter(None, networks_of(db, request, setup)))
    if request.vlan_pool:
        request = request.needing(Capability.PRIVATE_NETWORKS)
    if any(each.physical_network for each in chosen) and (request.shape is None or request.shape.devices):
        request = request.needing(Capability.FUNCTION_NETWORKS)
    project_id = next(iter(request.steering.project), "")
    folders = mounts.roots(mounts.chosen(db, project_id, setup.mounts, always=setup.always_mounts))
    return replace(request, links=tuple(sorted(set(map(networks.link_of, chosen)))), folders=folders)


def networks_of(db: Db, request: Request, setup: Setup) -> list[NetworkRecord | None]:
    project_id = next(iter(request.steering.project), "")
    return networks.chosen(db, project_id, setup.network_ids, request.vlan_pool)


def needing_addresses(db: Db, request: Request, setup: Setup) -> list[NetworkRecord | None]:
    """Return the networks of a VM's cards, but for those whose reserved ports have their addresses already."""
    reserved = {each.position for each in setup.fixed_ports if each.reserved_id}
    return [each for position, each in enumerate(networks_of(db, request, setup)) if position not in reserved]


def give(tx: Writer, guests: Sequence[VmRecord], setup: Setup) -> None:
    """Give a setup to new VMs of one project."""
    vm_ids = [vm.id for vm in guests]
    if setup.user_data or setup.keys:
        seeds.add(tx, *(SeedRecord(vm_id, setup.user_data, setup.keys) for vm_id in vm_ids))
    networks.attach(tx, guests, setup.network_ids, setup.fixed_ports)
    if wanted := mounts.chosen(tx, guests[0].project_id, setup.mounts, always=setup.always_mounts):
        for vm in guests:
            mounts.attach(tx, vm, wanted)


def setup_of(db: Db, vm_id: str) -> Setup:
    seed = seeds.first(db, vm_id=vm_id) or SeedRecord(vm_id)
    attached = networks.ports_of(db, [vm_id])[vm_id]
    lasting = [port for port, network in attached if not (network and network.vlans)]
    network_ids, fixed = tuple(port.network_id for port in lasting), networks.fixed_ports_of(db, lasting)
    names = tuple(mount.name for mount in mounts.of_vms(db, [vm_id])[vm_id])
    return Setup(seed.user_data, seed.public_keys, network_ids, names, always_mounts=False, fixed_ports=fixed)
