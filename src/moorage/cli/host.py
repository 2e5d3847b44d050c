"""`moorage host`."""

import re
from typing import Annotated

from rich.text import Text
from typer import Argument, Option, Typer

from moorage.cli import output, profile
from moorage.cli.orders import order, pairs
from moorage.cli.output import JsonFlag, emit, say, size
from moorage.cli.prompts import YesFlag, confirm
from moorage.cli.usage import WrongUsage
from moorage.client.connection import path
from moorage.client.paging import fetch_all
from moorage.client.session import connect
from moorage.core.cpulist import format_cpulist
from moorage.core.sizes import parse_length_s
from moorage.core.words import counted
from moorage.wire.hosts import Host, HostChange, HostDetail, Invitation, Mode, NewInvitation, Share

app = Typer()

HostName = Annotated[str, Argument(metavar="HOST", help="Its name or id.")]
_MODES = "reservable takes leases, on_demand takes VMs without an end, and mixed takes both."


@app.command()
def invite(
    mode: Annotated[Mode, Option("--mode", metavar="MODE", help=_MODES)] = "reservable",
    uses: Annotated[int, Option(metavar="N", help="How many hosts may join with it.")] = 1,
    valid: Annotated[str, Option("--for", metavar="LENGTH", help="How long it is good for.")] = "1d",
    as_json: JsonFlag = False,
) -> None:
    """Make a token with which a host's agent joins."""
    wanted = order(NewInvitation, mode=mode, uses=uses, valid_s=parse_length_s(valid))

    def show_invitation(invitation: Invitation) -> None:
        until = output.local_time(invitation.expires_at)
        say(f"{counted(uses, 'host')} may join as {mode} until {until}. On the host, run:")
        say()
        say("  ", output.command(f"moorage agent --data /var/lib/moorage-agent --join {invitation.token}"))

    with connect() as service:
        emit(service.call("POST", path("invitations"), wanted, Invitation), as_json, show_invitation)


@app.command("list")
def list_hosts(
    where: Annotated[str | None, Option(metavar="FILTER", help="Such as 'gpu_count>=4'.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List hosts, and what is free on each now."""
    with connect() as service:
        hosts = fetch_all(service, path("hosts"), Host, {"where": where})
    emit(hosts_in_order(hosts), as_json, show_hosts)


@app.command()
def show(host: HostName, as_json: JsonFlag = False) -> None:
    """Show a host's hardware, properties and health."""
    with connect() as service:
        emit(service.get(path("hosts", host), HostDetail), as_json, _show_host)


@app.command("set")
def set_host(
    host: HostName,
    mode: Annotated[Mode | None, Option("--mode", metavar="MODE", help=_MODES)] = None,
    given: Annotated[
        list[str] | None, Option("--property", metavar="KEY=VALUE", help="Set a property. May be repeated.")
    ] = None,
    unset: Annotated[list[str] | None, Option(metavar="KEY", help="Remove a property.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Change a host's mode or properties."""
    properties = dict.fromkeys(unset or ()) | pairs("--property", given)
    if mode is None and not properties:
        raise WrongUsage("There is nothing to change.", "Add --mode, --property KEY=VALUE or --unset KEY.")
    emit(_change(host, order(HostChange, mode=mode, properties=properties)), as_json, _show_settings)


@app.command()
def cordon(host: HostName, as_json: JsonFlag = False) -> None:
    """Keep new work off a host. It keeps what it has."""
    changed = _change(host, HostChange(cordoned=True))
    emit(changed, as_json, lambda host: say("Cordoned ", _name(host), ". It takes no new work."))


@app.command()
def uncordon(host: HostName, as_json: JsonFlag = False) -> None:
    """Let a host take new work again."""
    changed = _change(host, HostChange(cordoned=False))
    emit(changed, as_json, lambda host: say("Uncordoned ", _name(host), "."))


@app.command()
def fence(host: HostName, yes: YesFlag = False, as_json: JsonFlag = False) -> None:
    """Declare a host dead, which frees what it held.

    Moorage takes your word that its VMs have stopped, so power it off first.
    """
    confirm(f"Is {host} powered off, so that none of its VMs can still be running?", yes)
    with connect() as service:
        fenced = service.call("POST", path("hosts", host, "fence"), None, HostDetail)
    emit(fenced, as_json, lambda host: say("Fenced ", _name(host), ". Its VMs now count as stopped."))


app.command()(profile.accept)


@app.command()
def remove(host: HostName, yes: YesFlag = False, as_json: JsonFlag = False) -> None:
    """Take a host out of the fleet."""
    confirm(f"Remove {host}? It will need a new invitation to come back.", yes)
    with connect() as service:
        service.send("DELETE", path("hosts", host))
    output.emit_deleted("Removed host", host, as_json)


def _change(name: str, change: HostChange) -> HostDetail:
    with connect() as service:
        return service.call("PATCH", path("hosts", name), change, HostDetail)


def hosts_in_order(hosts: list[Host]) -> list[Host]:
    """By name, with gpu-2 before gpu-10."""
    return sorted(hosts, key=lambda host: re.sub(r"\d+", lambda digits: digits[0].zfill(20), host.name))


def show_hosts(hosts: list[Host]) -> None:
    output.table(
        ["name", "mode", "state", "free gpus", "free cores", "free memory", "gpu model"],
        [
            (
                _name(host),
                host.mode,
                _state(host),
                _free(host.gpus),
                _free(host.cores),
                _free_size(host.memory_mib),
                host.properties.get("gpu_model"),
            )
            for host in hosts
        ],
        empty="No hosts to show. `moorage host invite` enrols one, and `moorage sim` simulates some.",
    )


def _show_host(host: HostDetail) -> None:
    _headline(host)
    machine = host.machine
    output.fields(
        {
            "Processor": machine.cpu_model,
            "Hardware": f"{counted(len(machine.cores), 'core')}, {counted(machine.threads, 'thread')}, "
            f"{size(machine.memory_mib)} of memory",
            "Free disk": _free_size(host.disk_gib, unit_mib=1024),
            **{f"CPUs: {function}": format_cpulist(cpus) for function, cpus in host.cpus.items() if cpus},
            "Agent": host.agent_version,
            "Last seen": output.local_time(host.last_seen, seconds=True) if host.last_seen else None,
        }
    )
    say()
    output.table(
        ["numa node", "free gpus", "free cores", "free memory"],
        [(node.id, _free(node.gpus), _free(node.cores), _free_size(node.memory_mib)) for node in host.nodes],
        indent=2,
    )
    profile.show_cpu_map(host)
    profile.show_sync(host.sync)
    _show_devices(host)
    _show_properties(host)
    _show_preflight(host)


def _show_devices(host: HostDetail) -> None:
    rows = [
        (
            device.address,
            device.node,
            device.model,
            "yes" if device.offered else f"no: {device.reason or '-'}",
        )
        for device in host.devices
        if device.gpu or device.offered
    ]
    if rows:
        say()
        output.table(["device", "node", "model", "offered"], rows, indent=2)


def _show_properties(host: HostDetail) -> None:
    if host.properties:
        say()
        output.table(["property", "value"], sorted(host.properties.items()), indent=2)


def _show_preflight(host: HostDetail) -> None:
    for check in host.preflight:
        if not check.ok:
            say()
            say("  ", Text(f"{check.name}: ", "red"), check.detail)
            if check.remedy:
                say("  ", check.remedy)


def _show_settings(host: HostDetail) -> None:
    _headline(host)
    _show_properties(host)


def _headline(host: Host) -> None:
    say(Text.assemble("Host ", _name(host), f": {host.mode}, ", _state(host)))


def _name(host: Host) -> Text:
    return output.labelled(host.name, host.simulated)


def _state(host: Host) -> Text:
    words = {
        "online" if host.online else "offline": True,
        "fenced": host.fenced,
        "cordoned": host.cordoned,
        "out of sync": host.online and not host.in_sync,
        "runs no VMs": not host.runs_vms,
    }
    return Text(", ").join(output.state(word) for word, applies in words.items() if applies)


def _free(share: Share) -> str | None:
    return f"{share.free} of {share.offered}" if share.offered else None


def _free_size(share: Share, unit_mib: int = 1) -> str | None:
    if not share.offered:
        return None
    free, offered = size(share.free * unit_mib), size(share.offered * unit_mib)
    unit = offered[offered.index(" ") :]
    return f"{free.removesuffix(unit) if share.free else 0} of {offered}"
