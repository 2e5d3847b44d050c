"""Hosts and leases as Blazar shows them. Events are not run: they are read off a lease's state and the clock."""

import json

import msgspec

from moorage.core.flavors import Flavor
from moorage.core.orders import Kind
from moorage.services.reservations.lookup import Entry, Part
from moorage.services.reservations.pool import Member
from moorage.wire import reservation_dates as dates
from moorage.wire.reservations import HOST_FIELDS

NO_EXTRAS = HOST_FIELDS | {"name"}

_STATUSES = {
    # The lease's, its reservations', and those of its start and end events.
    "pending": ("PENDING", "pending", "UNDONE", "UNDONE"),
    "starting": ("STARTING", "pending", "IN_PROGRESS", "UNDONE"),
    "active": ("ACTIVE", "active", "DONE", "UNDONE"),
    "ending": ("TERMINATING", "active", "DONE", "IN_PROGRESS"),
    "ended": ("TERMINATED", "deleted", "DONE", "DONE"),
    "cancelled": ("TERMINATED", "deleted", "UNDONE", "UNDONE"),
    "failed": ("ERROR", "error", "ERROR", "DONE"),
}


class _Event(msgspec.Struct, gc=False):
    """Not a dict, as a long list has tens of thousands."""

    id: str
    lease_id: str
    event_type: str
    time: str
    status: str
    created_at: str
    updated_at: str


def host(member: Member) -> dict[str, object]:
    host, seen = member.host, member.properties
    return {
        **{name: value for name, value in seen.items() if name not in NO_EXTRAS},
        "id": str(host.id),
        "hypervisor_hostname": host.name,
        "service_name": host.name,
        "vcpus": host.inventory.machine.threads,
        "memory_mb": host.inventory.machine.memory_mib,
        "local_gb": host.inventory.disk_gib,
        "cpu_info": json.dumps({"arch": seen.get("cpu_arch"), "model": seen.get("cpu_model")}),
        "hypervisor_type": "QEMU",
        "hypervisor_version": 0,
        "availability_zone": host.membership.zone,
        "reservable": not (host.down or host.cordoned),
        "status": None,
        "trust_id": None,
        "created_at": dates.stamp(member.created_at),
        "updated_at": None,
    }


def lease(entry: Entry) -> dict[str, object]:
    record, stage = entry.lease, _stage(entry)
    status, of_parts, of_start, of_end = _STATUSES[stage]
    warning = max(record.start, record.end - entry.warning_s)
    warned = of_end != "UNDONE" or (stage == "active" and warning <= entry.now)
    start, end = dates.date(record.start), dates.date(record.end)
    key, created, updated = record.id, dates.stamp(record.created_at), dates.stamp(record.updated_at)
    # With another version digit than the lease's, each event has a UUID of its own that need not be stored.
    head, tail = key[:14], key[16:]
    return {
        "id": key,
        "name": record.name,
        "user_id": record.user_id,
        "project_id": record.project_id,
        "start_date": start,
        "end_date": end,
        "status": status,
        "degraded": any(part.missing for part in entry.parts),
        "trust_id": None,
        "created_at": created,
        "updated_at": updated,
        "reservations": [_reservation(part, key, of_parts, created, updated) for part in entry.parts],
        "events": (
            _Event(f"{head}81{tail}", key, "start_lease", start, of_start, created, updated),
            _Event(
                f"{head}82{tail}",
                key,
                "before_end_lease",
                dates.date(warning),
                "DONE" if warned else "UNDONE",
                created,
                updated,
            ),
            _Event(f"{head}83{tail}", key, "end_lease", end, of_end, created, updated),
        ),
    }


def _stage(entry: Entry) -> str:
    state = str(entry.lease.state)
    if state == "pending" and entry.lease.start <= entry.now:
        return "starting"
    if state == "ended" and entry.parts and all(part.failed for part in entry.parts):
        return "failed"
    lease = entry.lease
    # One that is released in its first second has held its hardware for no time either, but its end has moved.
    if state == "ended" and (entry.unstarted or entry.now < lease.start) and lease.start < lease.end:
        return "cancelled"
    return state


def _reservation(part: Part, lease_id: str, status: str, created: str, updated: str) -> dict[str, object]:
    order = part.order
    reply: dict[str, object] = {
        "id": part.id,
        "lease_id": lease_id,
        "resource_id": part.id,
        "resource_type": str(order.kind),
        "status": "error" if part.failed else status,
        "missing_resources": part.missing,
        "resources_changed": part.changed,
        "created_at": created,
        "updated_at": updated,
        "resource_properties": order.resource_properties,
    }
    if (flavor := order.flavor) is None:
        reply["hypervisor_properties"] = order.hypervisor_properties
        reply["min"], reply["max"], reply["before_end"] = order.least, order.most, order.before_end
        return reply
    reply["vcpus"], reply["memory_mb"], reply["disk_gb"] = flavor.vcpus, flavor.memory_mib, flavor.disk_gib
    reply["amount"], reply["affinity"], reply["flavor_id"] = order.least, order.affinity, part.id
    reply["aggregate_id"] = reply["server_group_id"] = None
    if order.kind is Kind.FLAVOR:
        reply["resource_properties"] = _source(flavor)
    return reply


def _source(flavor: Flavor) -> str:
    size = {"vcpus": flavor.vcpus, "ram": flavor.memory_mib, "disk": flavor.disk_gib}
    return json.dumps({"id": flavor.id, "name": flavor.name, **size, "extra_specs": dict(flavor.extra_specs)})
