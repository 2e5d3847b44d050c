"""The way to the systems that Moorage is compared with, and to their drivers in ../shared/peers."""

import json
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tests.support.peers import PEERS, SCRIPTS, environment


def driver(name: str) -> SimpleNamespace:
    """One that needs only the standard library, and so runs in this process."""
    return SimpleNamespace(**runpy.run_path(str(SCRIPTS / f"{name}.py")))


def ask(function: str, **arguments: object) -> Any:
    """Call a function of `in_peers.py`, in the peers' environment."""
    done = subprocess.run(
        [PEERS / "bin" / "python", "-P", Path(__file__).with_name("in_peers.py"), function],
        input=json.dumps(arguments).encode(),
        env=environment({"PYTHONPATH": str(SCRIPTS), "PYTHONDONTWRITEBYTECODE": "1", "TZ": "UTC"}),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)
