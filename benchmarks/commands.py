"""Listing leases as a whole process: the stock client and Moorage's own, against the same service."""

import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.furniture import add_hosts, furnishing, without_agents
from benchmarks.harness import Cost, Server, Table, require
from moorage.core.clock import DAY, HOUR
from moorage.hardware.presets import PRESETS
from tests.support import peers

HOSTS = 10
LEASES = 100
RUNS = 10
OURS = (Path(sys.executable).with_name("moorage"), "lease", "list")
THEIRS = (peers.PEERS / "bin" / "openstack", "reservation", "lease", "list")


def listing(folder: Path, commands: Sequence[Sequence[str | Path]], leases: int, runs: int) -> list[Cost]:
    """Of each command's own process. A lease is booked before each run, and the first run is not timed."""
    with furnishing(folder) as tx:
        add_hosts(tx, ((f"host{number}", PRESETS["gpu8"], {}) for number in range(HOSTS)))
    with without_agents(folder) as server:
        names, rounds = [_book(server, number) for number in range(leases)], []
        for _ in range(runs + 1):
            names.append(_book(server, len(names)))
            rounds.append([_cost_of(command, server, names) for command in commands])
    return [
        Cost(sum(cost.cpu_s for cost in costs) / runs, sum(cost.wall_s for cost in costs) / runs)
        for costs in zip(*rounds[1:], strict=True)
    ]


def _book(server: Server, number: int) -> str:
    name, start = f"job-{number}", int(time.time()) + DAY + number * HOUR
    server.call("POST", "/v1/leases", {"name": name, "gpus": 2, "start": start, "length_s": DAY})
    return name


def _cost_of(command: Sequence[str | Path], server: Server, names: Sequence[str]) -> Cost:
    env = peers.environment(server.env)
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed program is compiled once.
    cpu_s, wall_s = _children_cpu_s(), time.perf_counter()
    printed = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    cost = Cost(_children_cpu_s() - cpu_s, time.perf_counter() - wall_s)
    require(set(names) <= set(printed.split()), f"{command[0]} left leases out:\n{printed}")
    return cost


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(table: Table, folder: Path) -> None:
    peer, own = listing(folder, [THEIRS, OURS], LEASES, RUNS)
    table.compare("`moorage lease list`, the whole process", peer, own, times=5)
