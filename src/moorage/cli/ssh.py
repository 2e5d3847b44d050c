"""`moorage vm ssh`: OpenSSH's own client, told where the guest is and which host key to expect."""

import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorage.cli.waiting import tell
from moorage.client.connection import Connection, path
from moorage.client.session import connect
from moorage.client.waiting import Patience
from moorage.core.errors import MoorageError, Unavailable
from moorage.core.sizes import parse_length_s
from moorage.wire.vms import SshTarget

PASSES_OPTIONS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_POLLS_FOR_HOST_KEYS = 20
"""cloud-init prints them after sshd has started, and also after the user's scripts, which may take hours."""
_GREETING_SECONDS = 30
_TAKES_VALUE = re.compile("-[BbcDEeFIiJLlmOoPpQRSWw]")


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
    if not shutil.which("ssh"):
        raise Unavailable("ssh.missing", "There is no ssh on this machine.", "Install OpenSSH's client.")
    words = arguments or []
    words = words[1:] if words[:1] == ["--"] else words
    with connect() as service:
        login = _when_ready(service, vm, words, Patience(parse_length_s(timeout), tell))
    sys.stderr.flush()
    os.execvp("ssh", command_line(login, _known_hosts(login), words))


def command_line(login: SshTarget, known_hosts: Path, words: Sequence[str]) -> list[str]:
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
    user = "" if _names_user(words) else f"{login.user}@"
    return ["ssh", *settings, f"{user}{login.address}", *words]


def _when_ready(service: Connection, vm: str, words: Sequence[str], patience: Patience) -> SshTarget:
    """When patience runs out, ssh has its try all the same, and says in its own words what is wrong."""
    login, refusal, answers = None, None, 0
    try:
        for _ in patience.polls():
            try:
                login = service.get(path("vms", vm, "login"), SshTarget)
            except MoorageError as error:
                if error.code != "vm.not_ready":
                    raise
                refusal = error
            else:
                answers += bool(answers) or _answers(login, words)
                if answers > (_POLLS_FOR_HOST_KEYS if login.booting else 0):
                    break
            patience.waiting_for(f"VM '{vm}' to boot, and ssh to answer")
    except Unavailable as error:
        if error.code != "wait.timeout":
            raise
    if login is None:
        assert refusal is not None
        raise refusal
    return login


def _answers(login: SshTarget, words: Sequence[str]) -> bool:
    """Taken as true if ssh would go by way of another machine, or has a complaint about its arguments."""
    resolved = subprocess.run(["ssh", "-G", login.address, *words], capture_output=True, text=True).stdout
    settings = dict(line.partition(" ")[::2] for line in resolved.splitlines())
    if "port" not in settings or settings.keys() & {"proxyjump", "proxycommand"}:
        return True
    try:
        with socket.create_connection((settings["hostname"], int(settings["port"])), timeout=3) as probe:
            # Probes that sshd has yet to serve count against its MaxStartups, so each waits for its greeting.
            probe.settimeout(_GREETING_SECONDS)
            return probe.recv(4) == b"SSH-"
    except OSError:
        return False


def _names_user(words: Sequence[str]) -> bool:
    """Before the remote command, which begins at a word that is neither an option nor the value of one."""
    for previous, word in zip(["", *words], words, strict=False):
        if not (word.startswith("-") or _TAKES_VALUE.fullmatch(previous)):
            break
        if re.match("-l|-o(?i:user)[= ]", f"-o{word}" if previous == "-o" else word):
            return True
    return False


def _known_hosts(login: SshTarget) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    file = state / "moorage/known_hosts" / login.instance
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(f"{login.instance} {key}\n" for key in login.host_keys)
    if lines and not (file.exists() and file.read_text().startswith(lines)):
        file.write_text(lines)
    return file
