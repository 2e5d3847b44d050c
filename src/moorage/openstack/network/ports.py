"""`/ports`."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from moorage.openstack import edge, listing
from moorage.openstack.edge import Body, TheCaller, TheSite
from moorage.openstack.network import lists
from moorage.services.openstack.neutron import ports
from moorage.services.openstack.neutron.ports import Port, PortOrder
from moorage.wire.base import Line, RequestBody

router = APIRouter(prefix="/ports")

_FIELDS = (
    *("network_id", "mac_address", "device_id", "device_owner", "status", "admin_state_up"),
    *("security_groups", "port_security_enabled", "binding:vnic_type"),
)


class FixedIp(RequestBody):
    subnet_id: Line | None = None
    ip_address: Line | None = None


class Changed(RequestBody):
    name: Line | None = None
    description: Line | None = None
    security_groups: list[Line] | None = None
    admin_state_up: Literal[True] = True
    vnic_type: Literal["normal"] = Field("normal", alias="binding:vnic_type")
    allowed_address_pairs: Annotated[list[object], Field(max_length=0)] | None = None
    extra_dhcp_opts: Annotated[list[object], Field(max_length=0)] | None = None


class NewPort(Changed):
    network_id: Annotated[Line, Field(min_length=1)]
    fixed_ips: Annotated[list[FixedIp], Field(max_length=1)] | None = None
    port_security_enabled: bool | None = None


class Creation(RequestBody):
    port: NewPort


class Update(RequestBody):
    port: Changed


@router.get("")
def list_ports(site: TheSite, caller: TheCaller, listed: lists.Listed) -> Response:
    return listed("ports", list(map(_view, ports.list_ports(site, caller))), _FIELDS, {"fixed_ips": _has_ip})


@router.post("")
def create(site: TheSite, caller: TheCaller, body: Body) -> Response:
    new = edge.parse(Creation, body).port
    (fixed,) = new.fixed_ips or [FixedIp()]
    order = PortOrder(
        new.network_id,
        fixed.subnet_id or None,
        fixed.ip_address or None,
        name=new.name or "",
        description=new.description or "",
        security_groups=new.security_groups or (),
        port_security=new.port_security_enabled,
    )
    return edge.reply({"port": _view(ports.create_port(site, caller, order))}, 201)


@router.get("/{port_id}")
def show(site: TheSite, caller: TheCaller, port_id: str) -> Response:
    return edge.reply({"port": _view(ports.show_port(site, caller, port_id))})


@router.put("/{port_id}")
def update(site: TheSite, caller: TheCaller, port_id: str, body: Body) -> Response:
    new = edge.parse(Update, body).port
    port = ports.change_port(site, caller, port_id, new.name, new.description, new.security_groups or ())
    return edge.reply({"port": _view(port)})


@router.delete("/{port_id}")
def delete(site: TheSite, caller: TheCaller, port_id: str) -> Response:
    ports.delete_port(site, caller, port_id)
    return Response(status_code=204)


def _has_ip(view: listing.View, texts: Sequence[str]) -> bool:
    """Each text is `ip_address=`, `ip_address_substr=` or `subnet_id=`, and a value."""

    def holds(fixed: listing.View, text: str) -> bool:
        key, _, value = text.partition("=")
        return value in fixed["ip_address"] if key == "ip_address_substr" else fixed.get(key) == value

    return any(all(holds(fixed, text) for text in texts) for fixed in view["fixed_ips"])


def _view(port: Port) -> listing.View:
    record = port.record
    fixed = {"subnet_id": ports.subnet_id(record.network_id), "ip_address": record.address}
    return {
        **lists.owned(record.id, record.name, record.project_id, record.description),
        "network_id": record.network_id,
        "mac_address": record.mac,
        "fixed_ips": [fixed] if record.address else [],
        "device_id": port.server_id or "",
        "device_owner": "compute:nova" if port.server_id else "",
        "status": port.status,
        "admin_state_up": True,
        "security_groups": [ports.default_group_id(record.project_id)],
        "port_security_enabled": port.anti_spoofing,
        "allowed_address_pairs": [],
        "extra_dhcp_opts": [],
        "binding:vnic_type": "normal",
    }
