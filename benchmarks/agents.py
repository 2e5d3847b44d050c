"""An agent on each of 10,000 hosts: at rest on one process, and on two replicas of which one is killed."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

from benchmarks import large_sites, rush
from benchmarks.crowd import polling
from benchmarks.harness import Server, Table, in_ms, moorage, require, until
from moorage.api.long_poll import hold_s
from moorage.wire.agent import POLL_SECONDS
from tests.support import processes
from tests.support.postgres import running_postgres

MOST_CORES = 0.5
MOST_MIB = 1536


def at_rest(table: Table, folder: Path, hosts: int = 10_000, steady_s: float = 2 * POLL_SECONDS) -> None:
    with large_sites.serving(folder, hosts) as server:
        large_sites.quiet_booking(server)  # So that the caches are as full as on a site in use.
        alone = server.busy_share(steady_s / 3)
        with polling([server.url], range(1, hosts + 1), steady_s / 3) as crowd:
            until(lambda: crowd.all_polling(hosts), "every agent to come")
            time.sleep(steady_s / 2)
            polls, share = crowd.polls, server.busy_share(steady_s)
            polls, peak_mib = crowd.polls - polls, server.peak_mib()
    # A service that falls behind its agents would seem to need less.
    behind = max(1, hosts * steady_s / hold_s(hosts, rush.OFFLINE_AFTER_S) / max(1, polls))
    each = (
        f"{in_ms((share - alone) * steady_s / max(1, polls))} for each of {polls:,} polls in {steady_s:g} s"
    )
    table.check(
        f"{hosts:,} agents at rest",
        f"{share * behind:.0%} of a core, and {alone:.0%} without them; {each}",
        f"at most {MOST_CORES:.0%}",
        share * behind <= MOST_CORES,
    )
    table.check("Peak memory with them", f"{peak_mib} MiB", "under 1.5 GiB", peak_mib < MOST_MIB)


def _gone_offline(server: Server) -> list[object]:
    return json.loads(server.call("GET", "/v1/events?kind=host.offline&limit=1000"))


def losing_a_replica(table: Table, folder: Path, hosts: int = 10_000, leases: int = 100) -> None:
    """Half of the agents poll the replica that is killed, one second before leases with VMs are due."""
    large_sites.furnish(folder, hosts)
    with running_postgres() as postgres:
        options = ("--database", postgres.database(empty=True))
        move = ["move-database", "--data", folder / "data", "--to", options[1]]
        subprocess.run(
            [*processes.MOORAGE, *move], env=processes.environment(), capture_output=True, check=True
        )
        (other := folder / "other").mkdir()
        (other / "data").symlink_to(folder / "data")
        with (
            moorage(folder, *options) as doomed,
            moorage(other, *options) as survivor,
            polling([doomed.url, survivor.url], range(1, hosts + 1), spread_s=3) as crowd,
        ):
            until(lambda: crowd.all_polling(hosts), "every agent to come")
            until(lambda: crowd.polls >= hosts, "the replicas to answer them")
            require(not _gone_offline(survivor), "Hosts went offline while the replicas started.")
            rush.add_image(survivor)
            roomy = rush.with_room(survivor, min(hosts, 10 * leases))
            start = int(time.time() + 2 * leases * rush.rehearse(survivor, roomy)) + 3
            wave = rush.book_wave(survivor, roomy, leases, start, "tiny")
            require(time.time() < start - 1, "The leases were not booked in time.")
            time.sleep(start - 1 - time.time())
            os.kill(doomed.pid, signal.SIGKILL)
            active_s = rush.await_start(survivor, wave)
            until(lambda: crowd.all_told(list(wave.leases), start), "every agent to hear of its lease")
            told_s = time.time() - start
            until(lambda: crowd.all_told(range(2, hosts + 1, 2), start - 1), "its agents to report again")
            back_s = time.time() - start + 1
            time.sleep(max(0, 2 * rush.OFFLINE_AFTER_S - back_s))
            rush.require_started(survivor, wave)
            offline = _gone_offline(survivor)
    table.check(
        f"{hosts:,} agents on two replicas, of which one is killed",
        f"{len(offline)} hosts counted as offline; the longest silence was {crowd.longest_silence_s:.0f} s; "
        f"all had reported to the other after {back_s:.0f} s",
        "none offline",
        not offline,
    )
    table.check(
        f"{leases} leases with VMs, due a second later",
        f"all active after {active_s:.1f} s; their agents have reported after {told_s:.0f} s",
        "all start",
    )
