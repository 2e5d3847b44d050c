"""Listing, showing, renaming and deleting `/servers`."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Annotated, Any

import re2
from fastapi import APIRouter, Response

from moorage.core.errors import NotFound
from moorage.openstack import edge
from moorage.openstack.compute import server_views as views
from moorage.openstack.compute.exchange import (
    PAGING,
    SORTING,
    Call,
    Form,
    Json,
    Since,
    TheCall,
    empty,
)
from moorage.openstack.compute.unserved import Echoing, refuse_filters
from moorage.openstack.listing import bad_query
from moorage.services.openstack.nova import servers
from moorage.services.openstack.nova.servers import Labels, Server
from moorage.wire.base import Line, Name

router = APIRouter(prefix="/servers")

_VALUES: dict[str, Callable[[Server], Any]] = {
    "created_at": attrgetter("vm.created_at"),
    "updated_at": attrgetter("updated_at"),
    "uuid": attrgetter("vm.id"),
    "display_name": attrgetter("vm.name"),
    "host": attrgetter("vm.host"),
    "node": attrgetter("vm.host"),
    "availability_zone": attrgetter("host.membership.zone"),
    "project_id": attrgetter("project_id"),
    "tenant_id": attrgetter("project_id"),
    "user_id": attrgetter("user_id"),
    "image": attrgetter("image_id"),
    "flavor": attrgetter("flavor.id"),
    "reservation_id": attrgetter("batch_id"),
    "launch_index": attrgetter("launch_index"),
    "key_name": lambda server: server.key_name or "",
    "vm_state": lambda server: views.STATES[server.phase].vm_state,
    "task_state": lambda server: views.STATES[server.phase].task_state or "",
    "power_state": lambda server: views.STATES[server.phase].power_state,
}
"""Each sorts, and filters by equality."""
_SEARCHES: dict[str, Callable[[Server, str], bool]] = {
    "name": lambda server, text: _resembles(server.vm.name, text),
    "description": lambda server, text: _resembles(server.labels.description or "", text),
    "ip": lambda server, text: any(_resembles(port.address or "", text) for port in server.vm.ports),
    "status": lambda server, text: views.STATES[server.phase].status == text.upper(),
    "tags": lambda server, text: set(text.split(",")) <= set(server.labels.tags),
    "tags-any": lambda server, text: not set(text.split(",")).isdisjoint(server.labels.tags),
    "not-tags": lambda server, text: not set(text.split(",")) <= set(server.labels.tags),
    "not-tags-any": lambda server, text: set(text.split(",")).isdisjoint(server.labels.tags),
}
_NEVER = ("deleted", "locked")
"""No server that is listed is either."""
_STATUSES = frozenset(state.status for state in views.STATES.values()) | {
    *("DELETED", "HARD_REBOOT", "MIGRATING", "PASSWORD", "PAUSED", "RESCUE", "RESIZE"),
    *("REVERT_RESIZE", "SHELVED", "SHELVED_OFFLOADED", "SOFT_DELETED", "SUSPENDED", "VERIFY_RESIZE"),
}


class Changed(Echoing):
    name: Name | None = None
    description: Annotated[Line | None, Since(19)] = None

    def applied_to(self, labels: Labels) -> Labels:
        description = self.description if "description" in self.model_fields_set else labels.description
        return replace(
            labels,
            name=self.name or labels.name,
            description=description,
            echoed={**labels.echoed, **self.echoed},
        )


class Update(Form):
    server: Changed


@router.get("")
def list_briefly(call: TheCall) -> Response:
    return _listed(call, views.brief)


@router.get("/detail")
def list_in_detail(call: TheCall) -> Response:
    return _listed(call, views.listed)


@router.get("/{server_id}")
def show(call: TheCall, server_id: str) -> Response:
    return edge.reply({"server": views.shown(call, find(call, server_id))})


@router.put("/{server_id}")
def update(call: TheCall, server_id: str) -> Response:
    server = servers.relabel_server(call.site, call.caller, server_id, call.read(Update).server.applied_to)
    return edge.reply({"server": views.updated(call, server)})


@router.delete("/{server_id}")
def delete(call: TheCall, server_id: str) -> Response:
    servers.delete_server(call.site, call.caller, server_id)
    return empty(204)


@router.get("/{server_id}/topology")
def show_topology(call: TheCall, server_id: str) -> Response:
    """Show a server's topology in any microversion.

    Nova has it from 2.78, but the stock client asks for it without a microversion.
    """
    return edge.reply(views.topology(find(call, server_id).vm))


@router.get("/{server_id}/ips")
def list_addresses(call: TheCall, server_id: str) -> Response:
    return edge.reply({"addresses": views.addresses(find(call, server_id))})


@router.get("/{server_id}/ips/{network}")
def list_addresses_on(call: TheCall, server_id: str, network: str) -> Response:
    addresses = views.addresses(find(call, server_id))
    if network not in addresses:
        raise NotFound("server.no_address", f"The server has no address on '{network}'.", "List them all.")
    return edge.reply({network: addresses[network]})


def find(call: Call, server_id: str) -> Server:
    return servers.show_server(call.site, call.caller, server_id)


def _listed(call: Call, view: Callable[[Call, Server], Json]) -> Response:
    refuse_filters(call)
    call.takes(*_SEARCHES, *_VALUES, *_NEVER, "all_tenants", *PAGING, *SORTING)
    if call.minor >= 38 and not {status.upper() for status in call.query.getlist("status")} <= _STATUSES:
        raise bad_query("status", "a status that servers have")
    found = servers.list_servers(call.site, call.caller, all_projects=call.flag("all_tenants"))
    if any(map(call.flag, _NEVER)):
        found = []
    for name in call.query.keys() & (_SEARCHES.keys() | _VALUES.keys()):
        found = [s for s in found if any(_matches(s, name, text) for text in call.query.getlist(name))]
    return call.page(
        "servers", call.in_order(found, _VALUES, "desc"), attrgetter("vm.id"), partial(view, call)
    )


def _matches(server: Server, name: str, text: str) -> bool:
    return _SEARCHES[name](server, text) if name in _SEARCHES else str(_VALUES[name](server)) == text


def _resembles(value: str, pattern: str) -> bool:
    return _compiled(pattern).search(value) is not None or pattern in value


@lru_cache(maxsize=16)
def _compiled(pattern: str) -> Any:
    """Compile a search with RE2, which takes linear time whatever the pattern is."""
    options = re2.Options()
    options.log_errors, options.max_mem = False, 2**18
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise bad_query(
            "name, description or ip", "a regular expression without look-around or back-references"
        ) from None
