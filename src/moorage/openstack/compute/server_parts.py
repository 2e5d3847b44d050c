"""What clients read about a server under its own address: its actions, interfaces and security group."""

from functools import partial
from operator import attrgetter

from fastapi import APIRouter, Response

from moorage.core.errors import not_found
from moorage.openstack import edge
from moorage.openstack.compute.exchange import PAGING, Call, Json, TheCall, stamp
from moorage.openstack.compute.servers import find
from moorage.openstack.compute.unserved import refuse_filters
from moorage.openstack.network.security_groups import DESCRIPTION
from moorage.services.openstack.neutron import ports
from moorage.services.openstack.nova import action_log
from moorage.services.openstack.nova.action_log import Action

router = APIRouter(prefix="/servers/{server_id}")


@router.get("/os-instance-actions")
def list_actions(call: TheCall, server_id: str) -> Response:
    refuse_filters(call)
    call.takes(*PAGING)
    found = action_log.list_actions(call.site, call.caller, server_id)
    view = partial(_action, call, server_id)
    return call.page("instanceActions", found, attrgetter("request_id"), view, since=58, links="links")


@router.get("/os-instance-actions/{request_id}")
def show_action(call: TheCall, server_id: str, request_id: str) -> Response:
    for action in action_log.list_actions(call.site, call.caller, server_id):
        if action.request_id == request_id:
            events = call.fields(
                {"events": [_event(call, action)]}, {"events": 1 if call.caller.is_admin else 51}
            )
            return edge.reply({"instanceAction": _action(call, server_id, action) | events})
    raise not_found("action", request_id)


@router.get("/os-interface")
def list_interfaces(call: TheCall, server_id: str) -> Response:
    server = find(call, server_id)
    every = ports.list_ports(call.site, call.caller)
    own = ((port.record, port.status) for port in every if port.server_id == server.vm.id)
    views = [
        {
            "port_id": port.id,
            "net_id": port.network_id,
            "mac_addr": port.mac,
            "port_state": status,
            "fixed_ips": [{"subnet_id": ports.subnet_id(port.network_id), "ip_address": port.address}]
            if port.address
            else [],
            "tag": None,
        }
        for port, status in own
    ]
    return edge.reply({"interfaceAttachments": [call.fields(view, {"tag": 70}) for view in views]})


@router.get("/os-security-groups")
def list_security_groups(call: TheCall, server_id: str) -> Response:
    project_id = find(call, server_id).project_id
    group_id = ports.default_group_id(project_id)
    rule = {
        **dict.fromkeys(("ip_protocol", "from_port", "to_port")),
        "id": group_id,
        "parent_group_id": group_id,
        "ip_range": {"cidr": "0.0.0.0/0"},
        "group": {},
    }
    group = {"id": group_id, "name": ports.DEFAULT_GROUP, "description": DESCRIPTION, "tenant_id": project_id}
    return edge.reply({"security_groups": [{**group, "rules": [rule]}]})


def _action(call: Call, server_id: str, action: Action) -> Json:
    view = {
        "action": action.name,
        "instance_uuid": server_id,
        "request_id": action.request_id,
        "project_id": action.project_id,
        "user_id": action.user_id,
        "start_time": stamp(action.time),
        "updated_at": stamp(action.time),
        "message": "Error" if action.failure else None,
    }
    return call.fields(view, {"updated_at": 58})


def _event(call: Call, action: Action) -> Json:
    view = {
        "event": f"compute_{action.name}_instance",
        "start_time": stamp(action.time),
        "finish_time": stamp(action.time),
        "result": "Error" if action.failure else "Success",
        "hostId": "",
        "details": action.failure,
    }
    return call.fields(view, {"hostId": 62, "details": 84})
