"""`moorage vm ssh`: OpenSSH's own client, told where the guest is and which host key to expect."""

import os
import shutil
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorage.cli.session import connect
from moorage.cli.waiting import Patience
from moorage.client.connection import Connection, path
from moorage.core.errors import MoorageError, Unavailable
from moorage.core.sizes import parse_length_s
from moorage.wire.vms import Login

PASSES_OPTIONS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_SSH_PORT = 22


def ssh(
    vm: Annotated[str, Argument(metavar="VM", help="Its name or id.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[SSH OPTIONS] [COMMAND]...", help="Passed on to ssh.")
    ] = None,
    timeout: Annotated[
        str, Option(metavar="LENGTH", help="How long to wait for a guest that is booting. Goes before VM.")
    ] = "2m",
) -> None:
    """Log in to a VM, or run a command in it.

    \b
    moorage vm ssh train
    moorage vm ssh train nvidia-smi
    moorage vm ssh train -L 8888:localhost:8888 -i ~/.ssh/lab
    """
    program = shutil.which("ssh")
    if program is None:
        raise Unavailable("ssh.missing", "There is no ssh on this machine.", "Install OpenSSH's client.")
    words = arguments or []
    words = words[1:] if words[:1] == ["--"] else words
    with connect() as service:
        login = _when_ready(service, vm, Patience(parse_length_s(timeout)), direct=not _takes_detour(words))
    sys.stderr.flush()
    os.execv(program, command_line(login, _known_hosts(login), words))


def command_line(login: Login, known_hosts: Path, words: Sequence[str]) -> list[str]:
    """Addresses pass from VM to VM, so a host key is filed under the instance, and apart from the user's own."""
    quoted = str(known_hosts).replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"')
    options = {
        "HostKeyAlias": login.instance,
        "UserKnownHostsFile": f'"{quoted}"',
        "StrictHostKeyChecking": "yes" if login.host_keys else "accept-new",
        "CheckHostIP": "no",
    }
    settings = (f"-o{name}={value}" for name, value in options.items())
    # ssh takes the first user that it is given.
    user = "" if _has_option(words, "-l", "-oUser=") else f"{login.user}@"
    return ["ssh", *settings, f"{user}{login.address}", *words]


def _when_ready(service: Connection, vm: str, patience: Patience, *, direct: bool) -> Login:
    """When patience runs out, ssh has its try all the same: the user's own settings may know another way."""
    login, refusal = None, None
    try:
        for _ in patience.polls():
            try:
                login = service.get(path("vms", vm, "login"), Login)
            except MoorageError as error:
                if error.code != "vm.not_ready":
                    raise
                refusal = error
                patience.waiting_for(f"VM '{vm}' to boot")
                continue
            if not direct or (not login.booting and _answers(login.address)):
                break
            patience.waiting_for(f"ssh at {login.address}")
    except Unavailable as error:
        if error.code != "wait.timeout":
            raise
    if login is None:
        assert refusal is not None
        raise refusal
    return login


def _answers(address: str) -> bool:
    try:
        with socket.create_connection((address, _SSH_PORT), timeout=3):
            return True
    except OSError:
        return False


def _takes_detour(words: Sequence[str]) -> bool:
    return _has_option(words, "-J", "-p", "-F", "-oProxy")


def _has_option(words: Sequence[str], *options: str) -> bool:
    """Among those before the remote command, where a word that is no option is the value of the one before."""
    for previous, word in zip(["", *words], words, strict=False):
        if not word.startswith("-") and not (len(previous) == 2 and previous[1] in "BbcDEeFIiJLlmOopQRSWw"):
            break
        if (f"-o{word}" if previous == "-o" else word).startswith(options):
            return True
    return False


def _known_hosts(login: Login) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    file = state / "moorage/known_hosts" / login.instance
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(f"{login.instance} {key}\n" for key in login.host_keys)
    if lines and not (file.exists() and file.read_text().startswith(lines)):
        file.write_text(lines)
    return file
