"""Following a host whose hardware has changed, or holding it for review if its NUMA nodes have."""

from dataclasses import replace
from functools import lru_cache

from moorage.core.capacity.partition import UNDIVIDED
from moorage.core.capacity.topology import Machine
from moorage.core.errors import Conflict
from moorage.core.ledger.host import Host
from moorage.core.profiles import renumbering
from moorage.core.profiles.rollout import RolloutState
from moorage.core.scheduler.rediscovery import description_to_keep
from moorage.hardware.roles import with_roles
from moorage.services.base.access import Caller
from moorage.services.base.lookups import find_host
from moorage.services.base.site import Site
from moorage.services.ledger import rescheduling, writer
from moorage.services.profiles import reconciler, sync_status
from moorage.store.hosts import HostRecord, hosts
from moorage.store.profiles import standings
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import vms
from moorage.wire import profiles as wire

# Each agent repeats its machine in every report.
_with_roles = lru_cache(maxsize=4096)(with_roles)


def with_machine(db: Reader, record: HostRecord, reported: Machine) -> HostRecord:
    """Return the host with the machine that its agent reports, which is held for review if it has other nodes.

    Every booking names NUMA nodes, and a change of them is most often a BIOS reset that will be undone.
    """
    machine = _with_roles(reported)
    if renumbering.node_ids(machine) != renumbering.node_ids(record.machine):
        return replace(record, arrived=machine)
    if machine != record.machine and (host := db.fleet.get(record.id)):
        machine = description_to_keep(host, record.division, record.machine, machine, db.now)
    return replace(record, machine=machine, arrived=None)


def follow(site: Site, tx: Writer, before: Host, old: HostRecord) -> list[rescheduling.Affected]:
    """Bring a host's claims and profile into line with its changed hardware.

    Call once the host's row is saved. `before` and `old` are the host as it was.
    """
    new = hosts.get(tx, old.id)
    if new.arrived and not old.arrived:
        status = sync_status.describe(tx, tx.fleet[new.id], new, RolloutState(new.id))
        tx.record("host.held", new.name, f"{new.name}: {status.summary}", leases=status.leases)
    elif old.arrived and not new.arrived:
        tx.record("host.released", new.name, f"Host {new.name} is no longer held for review.")
    if old.machine.cores != new.machine.cores:
        _renumber(tx, before, new)
    if old.machine != new.machine:
        ordered = reconciler.state_of(tx, new.id).standing.order.pages
        if not (ordered and _without_pages(old.machine) == _without_pages(new.machine)):
            _record_change(tx, before, tx.fleet[new.id])
    return reconciler.reconcile(site, tx, new.id, out_of_turn=bool(old.arrived), host_changed=True)


def _renumber(tx: Writer, before: Host, record: HostRecord) -> None:
    change = renumbering.renumber(before, record.division, record.machine.beside_memory())
    hosts.save(tx, replace(record, division=change.division))
    writer.rename(tx, before, change.units)
    for vm in vms.find(tx, host_id=record.id):
        if vm.layout and (layout := change.layout(vm.layout)) != vm.layout:
            # CPUs get other numbers only at boot, after which the agent has started the guest on its old pins.
            astray = vm.running and not layout.cpus <= vm.layout.cpus
            vms.save(tx, replace(vm, layout=layout, boot=vm.boot + astray))
    tx.touch(record.id)


def _without_pages(machine: Machine) -> Machine:
    return replace(machine, nodes=tuple(replace(node, huge_pages=()) for node in machine.nodes))


def _record_change(tx: Writer, before: Host, after: Host) -> None:
    old, new = before.inventory, after.inventory
    lost = [f"{kind} {name}" for kind, name in old.pool_of if (kind, name) not in new.pool_of]
    gained = [f"{kind} {name}" for kind, name in new.pool_of if (kind, name) not in old.pool_of]
    message = (
        f"The hardware of {after.name} changed. It offers {new.core_count} cores and {new.gpu_count} GPUs."
    )
    tx.record("host.hardware_changed", after.name, message, lost=lost, gained=gained)


def accept(site: Site, caller: Caller, name: str, order: wire.Acceptance) -> wire.Accepted:
    """Accept the new hardware of a host under review. Its old tuning is forgotten, and its profile starts anew."""
    caller.require_admin("accept a host's new hardware")
    with site.store.write(caller.name, dry_run=order.dry_run) as tx:
        host = find_host(tx.fleet, name)
        old = hosts.get(tx, host.id)
        if old.arrived is None:
            raise Conflict(
                "host.not_held", f"{host.name} is not held for review.", "There is nothing to accept."
            )
        hosts.save(tx, replace(old, machine=old.arrived, arrived=None, division=UNDIVIDED))
        if standing := standings.first(tx, host_id=host.id):
            standings.save(tx, RolloutState(host.id, standing.profiles, standing.settings))
        tx.touch(host.id)
        affected = follow(site, tx, host, old)
        hits = {
            a.claim.id: wire.Misfit(
                lease=sync_status.name_of(tx, a.claim), reason=a.reason, moved_to=a.moved_to
            )
            for a in rescheduling.moved_or_degraded(tx, affected)
        }
        return wire.Accepted(
            host=host.name, nodes=renumbering.node_ids(old.arrived), affected=list(hits.values())
        )
