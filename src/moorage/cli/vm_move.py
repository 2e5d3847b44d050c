"""`moorage vm move`."""

from typing import Annotated

from typer import Argument, Option

from moorage.cli import output
from moorage.cli.bodies import order, with_options
from moorage.cli.errors import WrongUsage
from moorage.cli.output import JsonFlag, emit, say
from moorage.cli.progress import progress_bar
from moorage.cli.waiting import wait_options
from moorage.client.connection import path
from moorage.client.session import connect
from moorage.client.waiting import Patience, follow_move
from moorage.wire.moves import NewMove
from moorage.wire.vms import Vm


@with_options(patience=wait_options)
def move(
    *,
    vm: Annotated[str, Argument(metavar="VM", help="Its name or id.")],
    to: Annotated[str | None, Option("--to", metavar="HOST", help="The host that is to keep it.")] = None,
    cancel: Annotated[bool, Option("--cancel", help="Call off its move.")] = False,
    patience: Patience | None,
    as_json: JsonFlag = False,
) -> None:
    """Move the kept disk of a VM to another host.

    To run the VM there, `moorage book NAME --resume VM --on HOST` is enough: it moves the disk by itself.
    """
    if cancel == (to is not None):
        raise WrongUsage("A move needs one of --to and --cancel.", "Add --to HOST.")
    with connect() as service:
        if cancel:
            found = service.call("DELETE", path("vms", vm, "move"), None, Vm)
        else:
            found = service.call("POST", path("vms", vm, "move"), order(NewMove, to=to), Vm)
        if patience and found.move:
            with progress_bar("Copying", quiet=as_json) as show:
                found = follow_move(
                    service, found, patience, lambda seen: show(seen.done_bytes, seen.total_bytes or None)
                )
    emit(found, as_json, _show)


def _show(vm: Vm) -> None:
    if vm.move:
        say(
            "The disk of ",
            output.bold(vm.name),
            f" is being moved from {vm.move.source} to {vm.move.target}.",
        )
        say("See how far it is: ", output.command(f"moorage vm show {vm.id}"))
    else:
        say("The disk of ", output.bold(vm.name), " is on ", output.labelled(vm.host, vm.simulated), ".")
