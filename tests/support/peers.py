"""The stock OpenStack clients and the real Placement, which live in an environment of their own."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.processes import answers, eventually, free_port
from tests.support.shared import SHARED

PEERS = Path(os.environ.get("MOORAGE_PEERS") or Path(__file__).resolve().parents[2] / ".peers").absolute()
SCRIPTS = SHARED / "peers"

needs_peers = pytest.mark.skipif(
    not ((PEERS / "bin" / "openstack").exists() and SCRIPTS.is_dir()),
    reason=f"the peers are absent: install ../shared/peers/requirements.txt into {PEERS}, or set MOORAGE_PEERS",
)


def environment(extra=None):
    """With the peers' programs first, and without the developer's own cloud or proxy."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OS_")}
    path = f"{PEERS / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return {**inherited, "PATH": path, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1", **(extra or {})}


def run(program, *arguments, env=None):
    """One of the peers' programs, to its end."""
    command = [PEERS / "bin" / program, *map(str, arguments)]
    return subprocess.run(command, env=environment(env), capture_output=True, text=True, check=False)


@contextmanager
def real_placement(folder, env=None):
    """Gives its URL. `env` may override its options, in the form OS_SECTION__OPTION."""
    with placement_process(folder, env) as (url, _):
        yield url


@contextmanager
def placement_process(folder, env=None):
    port = free_port()
    url, log = f"http://127.0.0.1:{port}", folder / "placement.log"
    with log.open("w") as sink:
        command = ["bash", SCRIPTS / "start_placement.sh", str(port), folder / "placement"]
        process = subprocess.Popen(command, env=environment(env), stdout=sink, stderr=subprocess.STDOUT)

    def is_up():
        assert process.poll() is None, log.read_text()
        return answers(url)

    try:
        eventually(is_up, "the real Placement to answer")
        yield url, process
    finally:
        process.terminate()
        process.wait()
