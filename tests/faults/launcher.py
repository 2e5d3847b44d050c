"""Starts `moorage` commands by forking a process that has already imported them, which makes a restart cheap."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import environment

ROOT = Path(__file__).parents[2]


class Launcher:
    """Only it signals its children, and it reaps none before it is asked, so no id can be stale."""

    def __init__(self, popen):
        self._popen = popen
        self._turn = threading.Lock()

    @property
    def root(self):
        """The file system as its children see it."""
        return Path(f"/proc/{self._popen.pid}/root")

    def start(self, words, log):
        return Child(self, self.ask("start", [str(word) for word in words], str(log)), log)

    def ask(self, *order):
        with self._turn:
            print(json.dumps(order), file=self._popen.stdin, flush=True)
            return json.loads(self._popen.stdout.readline())


@dataclass(frozen=True)
class Child:
    launcher: Launcher
    pid: int
    log: Path

    @property
    def status(self):
        """None while it lives, and minus the signal that ended it."""
        return self.launcher.ask("status", self.pid)

    def signal(self, number):
        """Returns once a signal that stops or kills has done so."""
        self.launcher.ask("signal", self.pid, number)


@contextmanager
def launching(*wrapper, env=None):
    """`wrapper` is a command, such as `unshare`, that ends by becoming the rest of its line."""
    with subprocess.Popen(
        [*wrapper, sys.executable, "-m", "tests.faults.forker"],
        cwd=ROOT,
        env=environment(env),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as popen:
        yield Launcher(popen)
