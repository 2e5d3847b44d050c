"""`moorage lease`.

The verbs that read a time import its parser when they run, so that the others start no slower.
"""

import time
from collections import Counter
from typing import Annotated

from rich.text import Text
from typer import Argument, Option, Typer

from moorage.cli import output
from moorage.cli.bodies import order, with_options
from moorage.cli.errors import WrongUsage
from moorage.cli.output import JsonFlag, about, emit, local_time, say
from moorage.cli.prompts import YesFlag, confirm, whose
from moorage.cli.selection import Selection
from moorage.client.connection import path
from moorage.client.paging import fetch_all
from moorage.client.session import connect
from moorage.core.clock import Instant
from moorage.core.cpulist import format_cpulist
from moorage.core.errors import Invalid
from moorage.core.sizes import parse_length_s
from moorage.core.text import counted, listed
from moorage.wire.leases import Lease, LeaseChange, LeaseState, Placement, Sharing, Swap

app = Typer()

LeaseName = Annotated[str, Argument(metavar="LEASE", help="Its name or id.")]
Users = Annotated[list[str], Argument(metavar="USER...", help="Of any project.")]
By = Annotated[str | None, Option(metavar="LENGTH", help="How much, such as 30m or 1d.")]
Until = Annotated[
    str | None, Option("--until", "--end", metavar="TIME", help="The new end, in place of --by.")
]


@app.command("list")
@with_options(selection=Selection)
def list_leases(
    *,
    ended: Annotated[bool, Option("--all", "-a", help="Also those that have ended.")] = False,
    selection: Selection,
    as_json: JsonFlag = False,
) -> None:
    """List the leases that have not ended."""
    with selection.connect() as service:
        query = {"ended": ended or (selection.state or "").lower() == "ended" or None}
        every = fetch_all(service, path("leases"), Lease, query)
        leases = selection.pick(service, every, LeaseState, lambda each: (p.host for p in _current(each)))
    selection.emit(leases_in_order(leases), as_json, show_leases)


@app.command()
def show(lease: LeaseName, as_json: JsonFlag = False) -> None:
    """Show a lease, and what it has on each host."""
    with connect() as service:
        emit(service.get(path("leases", lease), Lease), as_json, show_lease)


@app.command()
def extend(lease: LeaseName, by: By = None, until: Until = None, as_json: JsonFlag = False) -> None:
    """Make a lease end later."""
    _change(lease, _new_end(lease, by, until, longer=True), "Extended", as_json)


@app.command()
def shorten(lease: LeaseName, by: By = None, until: Until = None, as_json: JsonFlag = False) -> None:
    """Make a lease end sooner."""
    _change(lease, _new_end(lease, by, until, longer=False), "Shortened", as_json)


@app.command()
def move(
    lease: LeaseName,
    start: Annotated[str, Option("--start", "--to", metavar="TIME", help="The new start, or earliest.")],
    end: Annotated[str | None, Option(metavar="TIME", help="Default: it keeps its length.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Move a lease that has not started to another time."""
    from moorage.cli.request import require_order
    from moorage.cli.times import parse_time

    if start.strip().lower() == "earliest":
        if end is not None:
            raise WrongUsage("The earliest window keeps the lease's length.", "Leave out --end.")
        _change(lease, order(LeaseChange, start="earliest"), "Moved", as_json)
        return
    now = int(time.time())
    starts_at = parse_time(start, now)
    ends_at = None if end is None else parse_time(end, now, since=starts_at)
    if ends_at is not None:
        require_order(starts_at, ends_at)
    _change(
        lease,
        order(LeaseChange, start="now" if starts_at == now else starts_at, end=ends_at),
        "Moved",
        as_json,
    )


@app.command()
def rename(
    lease: LeaseName, name: Annotated[str, Argument(metavar="NEW_NAME")], as_json: JsonFlag = False
) -> None:
    """Give a lease another name."""
    _change(lease, order(LeaseChange, name=name), "Renamed to", as_json)


@app.command()
def release(
    lease: Annotated[list[str], Argument(metavar="LEASE...", help="Names or ids.")],
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """End leases now, or cancel those that have not started."""
    with connect() as service:
        # All are looked up first, so that a misspelt name releases none.
        found = {name: service.get(path("leases", name), Lease) for name in lease}
        them = "them" if len(found) > 1 else "it"
        asked = confirm(f"Release {whose(found.values())}, and shut down any VMs in {them}?", yes)
        typed = {each.id: each.id if asked else name for name, each in found.items()}.values()
        ended = [service.call("POST", path("leases", name, "release"), None, Lease) for name in typed]
    emit(ended if len(lease) > 1 else ended[0], as_json, lambda _: _show_released(ended))


@app.command()
def swap(
    lease: LeaseName,
    host: Annotated[str, Option("--host", metavar="HOST", help="The failed host to give up.")],
    as_json: JsonFlag = False,
) -> None:
    """Trade a failed host of a lease for another."""
    with connect() as service:
        swapped = service.call("POST", path("leases", lease, "swap"), order(Swap, host=host), Lease)
    emit(swapped, as_json, lambda lease: show_lease(lease, f"Swapped {host} out of"))
    if swapped.vms and not as_json:
        output.note(
            f"The VMs of {host} start again with blank disks. `moorage vm list` shows the old disks that are kept."
        )


@app.command()
def share(lease: LeaseName, users: Users, as_json: JsonFlag = False) -> None:
    """Let other users see a lease, and log in to its VMs with their own keys."""
    _change_sharing(lease, "share", users, as_json)


@app.command()
def unshare(lease: LeaseName, users: Users, as_json: JsonFlag = False) -> None:
    """Stop sharing a lease with these users."""
    _change_sharing(lease, "unshare", users, as_json)


def _new_end(name: str, by: str | None, until: str | None, *, longer: bool) -> LeaseChange:
    from moorage.cli.times import parse_time

    if by is not None and until is None:
        return order(LeaseChange, **{"longer_by_s" if longer else "shorter_by_s": parse_length_s(by)})
    if by is not None or until is None:
        raise WrongUsage("Exactly one of --by and --until is needed.", "Add --by 2h, or --until 'thu 09:00'.")
    with connect() as service:
        lease = service.get(path("leases", name), Lease)
    now = int(time.time())
    # A time of day that is the present end changes nothing, so that the command can be repeated.
    end = parse_time(until, now, since=max(now, lease.end - 1 if longer else lease.start))
    if end != lease.end and (end > lease.end) != longer:
        raise Invalid(
            "window.invalid",
            f"Lease '{lease.name}' ends at {local_time(lease.end)}, "
            f"so {local_time(end)} would make it {'shorter' if longer else 'longer'}.",
            f"If you mean that, use `moorage lease {'shorten' if longer else 'extend'}`.",
        )
    return order(LeaseChange, end=end)


def _change(name: str, change: LeaseChange, verb: str, as_json: bool) -> None:
    with connect() as service:
        changed = service.call("PATCH", path("leases", name), change, Lease)
    emit(changed, as_json, lambda lease: show_lease(lease, verb))


def _change_sharing(name: str, verb: str, users: list[str], as_json: bool) -> None:
    with connect() as service:
        lease = service.call("POST", path("leases", name, verb), order(Sharing, users=users), Lease)
    emit(lease, as_json, _show_sharing)


def leases_in_order(leases: list[Lease]) -> list[Lease]:
    return sorted(leases, key=lambda lease: (lease.start, lease.name))


def show_leases(leases: list[Lease]) -> None:
    output.table(
        ["name", "owner", "project", "state", "start", "end", "holds", "on"],
        [
            (
                lease.name,
                lease.user,
                lease.project,
                _state(lease),
                local_time(lease.start),
                local_time(lease.end),
                _holdings(_current(lease)),
                _hosts(_current(lease)),
            )
            for lease in leases
        ],
        empty="No leases. Book one with `moorage book NAME --gpus 1 --for 2h`.",
    )
    waiting = [lease for lease in leases if lease.waiting and (lease.asap or lease.start <= time.time())]
    if waiting:
        say()
    for lease in waiting:
        say(output.bold(lease.name), f" waits {_why_waiting(lease)}")


def _why_waiting(lease: Lease) -> str:
    """Say until when a lease waits, if it has a promise that is still to come, and why."""
    until = f"until {local_time(lease.start)} at the latest" if lease.start > time.time() else "now"
    return f"{until}. {output.in_local_time(lease.waiting or '')}"


def _private_network(lease: Lease) -> str | None:
    if (private := lease.private_network) is None:
        return None
    return f"VLAN {private.vlan} of pool {private.pool}" if private.vlan else f"a VLAN of pool {private.pool}"


def show_lease(lease: Lease, verb: str = "Lease") -> None:
    say(f"{verb} ", output.bold(lease.name), ": ", _state(lease), _countdown(lease, int(time.time())))
    output.fields(
        {
            "When": output.local_window(lease.start, lease.end),
            "Waits": _why_waiting(lease) if lease.asap and lease.waiting else None,
            "Owner": f"{lease.user}, in project {lease.project}",
            "Series": lease.series,
            "VMs": ", ".join(lease.vms) or None,
            "Also holds": _extras(_current(lease)),
            "Private network": _private_network(lease),
            "Shared with": listed(lease.shared_with) if lease.shared_with else None,
            "Id": lease.id,
        }
    )
    if lease.placements:
        say()
    output.table(
        ["host", "numa nodes", "gpus", "cores", "memory", "disk", "state"],
        [
            (
                output.labelled(part.host, part.simulated),
                "whole host" if part.whole_host else format_cpulist(part.nodes),
                f"{part.gpus} × {part.gpu_model}" if part.gpus and part.gpu_model else part.gpus,
                part.cores,
                output.size(part.memory_mib),
                output.size(part.disk_gib * 1024) if part.disk_gib else None,
                output.state(part.state),
            )
            for part in lease.placements
        ],
        indent=2,
    )
    for part in _current(lease):
        if part.trouble:
            say("  ", Text(f"Trouble on {part.host}: ", "red"), output.in_local_time(part.trouble))
        if part.waiting:
            say("  ", Text(f"Waiting on {part.host}: ", "yellow"), output.in_local_time(part.waiting))
        if part.evict_at and part.state != "released":
            say(
                "  ",
                Text(f"Preempted on {part.host}: ", "yellow"),
                f"off by {local_time(part.evict_at, seconds=True)}",
            )
        if part.grouping:
            say(
                "  ",
                output.dim(f"Cards on {part.host}: "),
                part.grouping,
                ", as promised" * part.group_promised,
            )
        for note in part.notes:
            say("  ", Text(f"Note on {part.host}: ", "yellow"), note)


def _show_released(leases: list[Lease]) -> None:
    for lease in leases:
        when = "is free again" if lease.state == "ended" else "is free once its hosts report its VMs stopped"
        say("Released ", output.bold(lease.name), f". Its hardware {when}.")


def _extras(parts: list[Placement]) -> str | None:
    """Name what the table of hosts has no column for."""
    devices = sum((Counter(part.devices) for part in parts), Counter[str]())
    extras = [f"{count} × {name}" for name, count in devices.items()]
    extras += sorted({f"huge pages of {part.hugepages}" for part in parts if part.hugepages})
    extras += {"isolated cores" for part in parts if part.isolated}
    return ", ".join(extras) or None


def _show_sharing(lease: Lease) -> None:
    say(
        "Lease ",
        output.bold(lease.name),
        f" is shared with {listed(lease.shared_with) if lease.shared_with else 'nobody'}.",
    )
    if lease.vms and lease.state == "active":
        say("A running VM takes up the change of keys in a few seconds.")


def _state(lease: Lease) -> Text:
    if lease.preemptible and not lease.degraded:
        preempted = lease.state == "active" and any(
            p.evict_at or p.state == "booked" for p in lease.placements
        )
        return Text.assemble(output.state(lease.state), ", preempted" if preempted else ", preemptible")
    if lease.degraded:
        return Text.assemble(output.state(lease.state), ", ", output.state("degraded"))
    return output.state(lease.state)


def _countdown(lease: Lease, now: Instant) -> str:
    if lease.state == "pending" and lease.start > now:
        return f", starts in {about(lease.start - now)}"
    if lease.state == "active" and lease.end > now:
        return f", {about(lease.end - now)} left"
    return ""


def _current(lease: Lease) -> list[Placement]:
    """Without the parts that a running lease has given up, as in a swap."""
    return [part for part in lease.placements if part.state != "released"] or lease.placements


def _holdings(parts: list[Placement]) -> str:
    amounts = {
        "whole host": sum(part.whole_host for part in parts),
        "GPU": sum(part.gpus for part in parts),
        "other device": sum(sum(part.devices.values()) for part in parts if not part.whole_host),
        "core": sum(part.cores for part in parts if not part.whole_host),
    }
    return ", ".join(counted(amount, noun) for noun, amount in amounts.items() if amount) or "nothing"


def _hosts(parts: list[Placement]) -> Text:
    names = list(dict.fromkeys(part.host for part in parts))
    return output.labelled(listed(names, most=3), any(part.simulated for part in parts))
