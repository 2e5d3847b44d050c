"""A `Shell` for many `openstack` and `blazar` commands, which pays for the clients' imports once."""

import json
import shlex
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from moorage.server import admin_env
from tests.support import peers
from tests.support.clients import Shell


@dataclass(frozen=True)
class WarmShell(Shell):
    process: subprocess.Popen = None

    def run(self, line):
        print(json.dumps([shlex.split(line), self.env]), file=self.process.stdin, flush=True)
        return subprocess.CompletedProcess(line, *json.loads(self.process.stdout.readline()))


@contextmanager
def warm_shell(data, env=None):
    """`env` is set before Python starts."""
    script = 'source "$0"; exec python -P "$1"'
    command = ["bash", "-c", script, data / admin_env.NAME, Path(__file__).with_name("client_process.py")]
    env = peers.environment({"XDG_CACHE_HOME": str(data.parent / "client-cache"), **(env or {})})
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield WarmShell(data, process=process)
