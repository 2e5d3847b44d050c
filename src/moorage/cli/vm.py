"""`moorage vm`."""

import sys
from contextlib import suppress
from typing import Annotated

from rich.text import Text
from typer import Argument, Option, Typer

from moorage.cli import output
from moorage.cli.bodies import Fields, order, with_options
from moorage.cli.output import JsonFlag, emit, say
from moorage.cli.pinmap import pin_map, topology_text
from moorage.cli.prompts import YesFlag, confirm, whose, will_ask
from moorage.cli.request import spec_options
from moorage.cli.selection import Selection
from moorage.cli.setup import setup_options
from moorage.cli.ssh import PASSES_OPTIONS_ON, ssh
from moorage.cli.ssh_config import ssh_config
from moorage.cli.streams import console, forward, proxy
from moorage.cli.vm_move import move
from moorage.cli.waiting import wait_options
from moorage.client.connection import Connection, path
from moorage.client.paging import fetch_all
from moorage.client.session import connect
from moorage.client.waiting import Patience, follow_save, follow_vm
from moorage.core.cpulist import format_cpulist
from moorage.core.errors import Conflict, NotFound
from moorage.core.ledger.vm_state import VmState
from moorage.core.sizes import parse_length_s
from moorage.wire.images import NewSave, Save
from moorage.wire.mounts import VmMount
from moorage.wire.vms import Console, NewVm, Port, Rebuild, Retention, Vm

app = Typer()

VmName = Annotated[str, Argument(metavar="VM", help="Its name or id.")]

_ADOPTED = "from its host, after a restore. `moorage vm keep` or `moorage vm delete` settles it"


@app.command("list")
@with_options(selection=Selection)
def list_vms(
    *,
    selection: Selection,
    deleted: Annotated[
        bool, Option("--deleted", help="List the deleted VMs that can be brought back.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List VMs."""
    route = path("deleted-vms" if deleted else "vms")
    with selection.connect() as service:
        found = selection.pick(service, fetch_all(service, route, Vm), VmState, lambda vm: [vm.host])
    selection.emit(sorted(found, key=lambda vm: vm.name), as_json, _show_deleted if deleted else _show_vms)


@app.command()
def show(vm: VmName, as_json: JsonFlag = False) -> None:
    """Show a VM, and the CPUs, memory and devices that it is pinned to."""
    with connect() as service:
        emit(service.get(path("vms", vm), Vm), as_json, show_vm)


@app.command()
@with_options(spec=spec_options, setup=setup_options, patience=wait_options)
def create(
    *,
    name: Annotated[str, Argument(metavar="NAME")],
    image: Annotated[str, Option("--image", metavar="IMAGE", help="The image to start from.")],
    lease: Annotated[str | None, Option("--lease", metavar="LEASE", help="The lease to run in.")] = None,
    spec: Fields,
    setup: Fields,
    patience: Patience | None,
    as_json: JsonFlag = False,
) -> None:
    """Create a VM, in a lease or without an end.

    In a lease, a VM of no stated size takes one whole copy of what was booked. Without a lease, it needs an
    on_demand or mixed host.
    """
    wanted = order(NewVm, name=name, image=image, lease=lease, **spec, **setup)
    with connect() as service:
        vm = service.call("POST", path("vms"), wanted, Vm)
        output.warn(vm.warnings)
        if patience:
            vm = follow_vm(service, vm, "running", patience).model_copy(update={"warnings": vm.warnings})
    emit(vm, as_json, show_vm)


@app.command()
@with_options(patience=wait_options)
def start(vm: VmName, patience: Patience | None, as_json: JsonFlag = False) -> None:
    """Start a VM that is stopped."""
    _act(vm, "start", patience, as_json)


@app.command()
@with_options(patience=wait_options)
def stop(vm: VmName, patience: Patience | None, as_json: JsonFlag = False) -> None:
    """Shut a VM down. It keeps its disk."""
    _act(vm, "stop", patience, as_json)


@app.command()
@with_options(patience=wait_options)
def reboot(vm: VmName, patience: Patience | None, as_json: JsonFlag = False) -> None:
    """Restart a VM."""
    _act(vm, "reboot", patience, as_json)


@app.command()
@with_options(patience=wait_options)
def rebuild(
    *,
    vm: VmName,
    image: Annotated[str | None, Option("--image", metavar="IMAGE", help="In place of its own.")] = None,
    yes: YesFlag = False,
    patience: Patience | None,
    as_json: JsonFlag = False,
) -> None:
    """Start a VM again from a fresh disk. It keeps its hardware, addresses, keys and user data."""
    with connect() as service:
        found = service.get(path("vms", vm), Vm)
    asked = confirm(f"Rebuild VM {whose([found])}, and lose everything on its disk?", yes)
    _act(found.id if asked else vm, "rebuild", patience, as_json, order(Rebuild, image=image))


@app.command()
def log(
    vm: VmName,
    lines: Annotated[int | None, Option("--lines", "-n", metavar="N", min=1, help="Only the last N.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the end of what a VM has written to its serial console."""
    with connect() as service:
        text = service.get(path("vms", vm, "console"), Console).text
    emit(Console(text="".join(text.splitlines(keepends=True)[-(lines or 0) :])), as_json, _show_console)


app.command(context_settings=PASSES_OPTIONS_ON)(ssh)
app.command("ssh-config")(ssh_config)
app.command()(console)
app.command()(forward)
app.command()(proxy)
app.command()(move)


@app.command()
@with_options(patience=wait_options)
def save(
    vm: VmName,
    image: Annotated[str, Argument(metavar="IMAGE", help="The name of the new image.")],
    patience: Patience | None,
    as_json: JsonFlag = False,
) -> None:
    """Make the disk of a stopped VM an image of its project.

    A VM that starts from the image gets new host keys and a new machine id, and none of your ssh keys or passwords.
    All other files are there for the whole project to read.
    """
    with connect() as service:
        begun = service.call("POST", path("vms", vm, "save"), order(NewSave, image=image), Save)
        emit(follow_save(service, begun, patience) if patience else begun, as_json, _show_save)


def _show_save(save: Save) -> None:
    if save.state == "saved":
        say(f"Saved VM {save.vm} as image ", output.bold(save.image), f" of project {save.project}.")
    else:
        say(
            f"Saving VM {save.vm} as image ",
            output.bold(save.image),
            ". `moorage image list` shows how it goes.",
        )


@app.command()
def retain(
    vm: VmName,
    length: Annotated[
        str,
        Option("--for", metavar="LENGTH", help="From now, or from the end of its lease if that is later."),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Keep a VM's disk longer."""
    wanted = order(Retention, length_s=parse_length_s(length))
    with connect() as service:
        emit(service.call("POST", path("vms", vm, "retain"), wanted, Vm), as_json, _show_retained)


def _show_retained(vm: Vm) -> None:
    until = output.local_time(vm.disk_kept_until) if vm.disk_kept_until else "the VM is deleted"
    say("The disk of VM ", output.bold(vm.name), f" is kept until {until}.")


@app.command()
def keep(vm: VmName, as_json: JsonFlag = False) -> None:
    """Clear the flag of a VM that was adopted after a restore."""
    with connect() as service:
        emit(service.call("POST", path("vms", vm, "keep"), None, Vm), as_json, _headline)


@app.command()
def delete(
    vm: Annotated[list[str], Argument(metavar="VM...", help="Names or ids.")],
    purge: Annotated[bool, Option("--purge", help="Erase the disk at once, even of a deleted VM.")] = False,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete VMs. For a day by default, `vm undelete` brings one back with its disk."""
    with connect() as service:
        # All are looked up first, so that a misspelt name deletes none.
        waiting = _deleted(service) if purge else []
        found = {name: _to_delete(service, name, waiting, will_ask(yes)) for name in vm}
        loss = ", and erase all on disk for good" if purge else ""
        asked = confirm(f"Delete {whose(found.values())}{loss}?", yes)
        typed = {each.id: name for name, each in found.items()}
        for vm_id, name in typed.items():
            service.send("DELETE", path("vms", vm_id if asked else name), query={"purge": purge or None})
            if not as_json:
                say("Deleted VM ", output.bold(name), ". Its disk is erased for good." if purge else ".")
        if as_json:
            output.print_json({"deleted": list(typed.values()) if len(vm) > 1 else vm[0]})
        elif not purge:
            for each in (each for each in _deleted(service) if each.id in typed):
                until = output.local_time(each.disk_kept_until or 0)
                say(f"Undo it until {until}: ", output.command(f"moorage vm undelete {each.id}"))


@app.command()
def undelete(vm: VmName, as_json: JsonFlag = False) -> None:
    """Bring back a VM that was deleted or has expired, stopped and with its disk."""
    with connect() as service:
        emit(service.call("POST", path("vms", vm, "undelete"), None, Vm), as_json, _show_undeleted)


def _to_delete(service: Connection, name: str, waiting: list[Vm], asking: bool) -> Vm:
    """Return the VM that a name means, which may be one of those that wait to be erased.

    A question is followed by a deletion by id, so the service cannot then refuse the name as ambiguous.
    """
    namesakes = [each for each in waiting if name in (each.name, each.id)]
    if not namesakes:
        return service.get(path("vms", name), Vm)
    if asking:
        with suppress(NotFound):
            namesakes.append(service.get(path("vms", name), Vm))
        if len(namesakes) > 1:
            ids = "; ".join(f"{each.id} for {whose([each])}" for each in namesakes)
            raise Conflict("vm.ambiguous", f"Several VMs are called '{name}'.", f"Give an id instead: {ids}.")
    return namesakes[-1]


def _deleted(service: Connection) -> list[Vm]:
    return fetch_all(service, path("deleted-vms"), Vm)


def _show_undeleted(vm: Vm) -> None:
    _headline(vm)
    if vm.disk_kept_until:
        say(f"Its disk is kept until {output.local_time(vm.disk_kept_until)}.")
    start = output.command(f"moorage vm start {vm.id}")
    say("While its lease runs, start it: " if vm.lease else "Start it: ", start)
    if vm.lease:
        say("After that, book for it: ", output.command(f"moorage book NAME --resume {vm.id} --for LENGTH"))


def _act(name: str, verb: str, patience: Patience | None, as_json: bool, body: Rebuild | None = None) -> None:
    with connect() as service:
        vm = service.call("POST", path("vms", name, verb), body, Vm)
        if patience:
            emit(
                follow_vm(service, vm, "stopped" if verb == "stop" else "running", patience),
                as_json,
                _headline,
            )
        else:
            host = output.labelled(vm.host, vm.simulated)
            emit(vm, as_json, lambda vm: say("Asked ", host, f" to {verb} ", output.bold(vm.name), "."))


def _show_console(console: Console) -> None:
    if console.text:
        sys.stdout.write(console.text.removesuffix("\n") + "\n")
    else:
        output.note("It has written nothing to its serial console yet.")


def _show_vms(vms: list[Vm]) -> None:
    output.table(
        ["name", "owner", "project", "state", "host", "lease", "vcpus", "memory", "gpus", "address"],
        [
            (
                vm.name,
                vm.user,
                vm.project,
                _state(vm),
                output.labelled(vm.host, vm.simulated),
                vm.lease,
                len(vm.vcpus) or None,
                output.size(vm.memory_mib) if vm.memory_mib else None,
                sum(device.gpu for device in vm.devices) if vm.vcpus else None,
                vm.address,
            )
            for vm in vms
        ],
        empty="No VMs. `moorage book NAME ... --image IMAGE` starts one with a lease.",
    )


def _show_deleted(vms: list[Vm]) -> None:
    output.table(
        ["name", "owner", "project", "host", "disk", "erased at", "id"],
        [
            (
                vm.name,
                vm.user,
                vm.project,
                vm.host,
                output.size(vm.disk_gib * 1024),
                output.local_time(vm.disk_kept_until or 0),
                vm.id,
            )
            for vm in vms
        ],
        empty="No deleted VM can be brought back.",
    )


def _state(vm: Vm) -> Text:
    return Text.assemble(output.state(vm.state), (" (adopted)", "yellow") if vm.adopted else "")


def _headline(vm: Vm) -> None:
    say(
        "VM ",
        output.bold(vm.name),
        ": ",
        _state(vm),
        " on ",
        output.labelled(vm.host, vm.simulated),
    )


def show_vm(vm: Vm) -> None:
    _headline(vm)
    kept = f", kept until {output.local_time(vm.disk_kept_until)}" if vm.disk_kept_until else ""
    output.fields(
        {
            "Note": vm.detail and output.in_local_time(vm.detail),
            "Hardware": " ".join(vm.notes) or None,
            "Adopted": _ADOPTED if vm.adopted else None,
            "Lease": vm.lease or "none, so it has no end",
            "Owner": f"{vm.user}, in project {vm.project}",
            "Address": vm.address and f"{vm.address}, log in as {vm.login_user}",
            "Networks": "; ".join(map(_port, vm.ports)) or None,
            "Mounts": "; ".join(map(_mount, vm.mounts)) or None,
            "CPUs": _cpus(vm),
            "Pinning": vm.pinning.value,
            "Emulator": f"on host CPUs {format_cpulist(vm.emulator_cpus)}" if vm.emulator_cpus else None,
            "Memory": output.size(vm.memory_mib) if vm.memory_mib else None,
            "Huge pages": output.size(vm.page_size_kib / 1024) if vm.page_size_kib else None,
            "GPU use": _gpu_use(vm),
            "Disk": f"{output.size(vm.disk_gib * 1024)} from image {vm.image}{kept}",
            "Id": vm.id,
        }
    )
    say()
    for line in pin_map(vm):
        say("  ", line)
    if not vm.vcpus:
        say("  ", output.dim("It holds no hardware now. CPUs and devices are pinned while its lease runs."))
    if vm.state == "stopped" and not vm.vcpus and vm.lease:
        say("  Start it again: ", output.command(f"moorage book NAME --resume {vm.id} --for LENGTH"))


def _gpu_use(vm: Vm) -> str | None:
    if vm.gpu_use is None:
        has_gpus = vm.state == "running" and any(device.gpu for device in vm.devices)
        return "unknown: the guest has not told it" if has_gpus else None
    each = ", ".join(f"{gpu.busy_percent:.0f}%" for gpu in vm.gpu_use.gpus)
    used = output.size(sum(gpu.memory_used_mib for gpu in vm.gpu_use.gpus))
    total = output.size(sum(gpu.memory_total_mib for gpu in vm.gpu_use.gpus))
    return f"{each} busy, {used} of {total} memory, as of {output.local_time(vm.gpu_use.time)}"


def _mount(mount: VmMount) -> str:
    return f"{mount.name} at {mount.guest_path}" + (", read-only" if mount.read_only else "")


def _port(port: Port) -> str:
    return f"{port.network or 'default of its host'} ({', '.join(filter(None, [port.mac, port.address]))})"


def _cpus(vm: Vm) -> str | None:
    if vm.topology is None:
        return None
    overridden = vm.asked_topology and vm.asked_topology != vm.topology
    return topology_text(vm.topology) + (
        f", in place of the {vm.asked_topology} asked for" if overridden else ""
    )
