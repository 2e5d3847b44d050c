"""Many agents polling, and many leases that start in the same second while people go on booking."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from benchmarks import estate
from benchmarks.crowd import Crowd, polling
from benchmarks.harness import Server, Table, Wrong, in_ms, require
from moorage.core.clock import DAY, HOUR, iso
from moorage.wire.agent import POLL_SECONDS

ACTIVE_WITHIN_S = 5
OFFLINE_AFTER_S = 30
PATIENCE_S = 300
REHEARSALS = 50


@dataclass(frozen=True, slots=True)
class Wave:
    """Leases that start together."""

    start: int
    image: str | None
    leases: dict[int, str]
    """Their ids by host, in the order in which they were booked."""


def run(table: Table, server: Server, agents: int, leases: int, steady_s: float) -> None:
    """`server` serves an estate. Its first hosts get the agents, once all is booked."""
    server.call("PUT", "/v1/images/tiny", "x" * 4094)  # With its quotes, a raw disk of eight sectors.
    host_ids, roomy = range(1, agents + 1), _with_room(server, agents)
    # By then both waves are booked, and the agents have come and been measured.
    booking_s = _rehearse(server, roomy)
    start = int(time.time() + (2.5 * leases + agents) * booking_s + 2 * steady_s) + 3
    waves = [
        _book_wave(server, roomy, leases, start, None),
        _book_wave(server, roomy, leases, start + int(1.25 * leases * booking_s) + 2, "tiny"),
    ]
    idle_cpu_s, before_mib = busy_share(server, steady_s / 4), _resident_mib(server)
    with polling(server.url, host_ids, spread_s=min(POLL_SECONDS, steady_s)) as crowd:
        _until(lambda: crowd.all_told(host_ids, 0), "every agent to report")
        polls = crowd.polls
        busy_s = (busy_share(server, steady_s) - idle_cpu_s) * steady_s
        each_s = busy_s / max(1, crowd.polls - polls) / POLL_SECONDS
        each_kib = 1024 * (_resident_mib(server) - before_mib) / agents
        files = len(list(Path(f"/proc/{server.pid}/fd").iterdir()))
        table.check(
            f"Each of {agents:,} agents at rest",
            f"{in_ms(each_s * POLL_SECONDS)} of CPU a poll, {each_kib:.0f} KiB, {files / agents:.1f} open files",
        )
        table.check(
            "So for 10,000 agents", f"{10_000 * each_s:.0%} of a core, {10_000 * each_kib / 1024:.0f} MiB"
        )
        for wave in waves:
            _rush(table, server, crowd, wave)
        silence_s = crowd.longest_silence_s
    table.check(
        "The longest that an agent went unheard",
        f"{silence_s:.1f} s; {crowd.turned_away} requests were told to come again",
        f"under {OFFLINE_AFTER_S} s",
        silence_s < OFFLINE_AFTER_S,
    )


def busy_share(server: Server, seconds: float) -> float:
    """Of one core."""
    before = server.cpu_s()
    time.sleep(seconds)
    return (server.cpu_s() - before) / seconds


def _rush(table: Table, server: Server, crowd: Crowd, wave: Wave) -> None:
    start, image, host_ids, booked = wave.start, wave.image, list(wave.leases), list(wave.leases.values())
    late = ", as far as could be seen: the benchmark was not ready in time" if time.time() > start else ""
    time.sleep(max(0, start - 1 - time.time()))
    with _booking_meanwhile(server, f"beside-{image}") as waits:
        cpu_s = server.cpu_s()
        last = f"/v1/events?kind=lease.started&subject={_name(start, host_ids[-1])}"
        _until(lambda: json.loads(server.call("GET", last)), "the last lease to start")
        active_s = time.time() - start
        _until(lambda: crowd.all_told(host_ids, start), "every agent to hear of its lease")
        told_s, cpu_s = time.time() - start, server.cpu_s() - cpu_s
    _require_started(server, booked, with_vms=bool(image))
    work = f"{len(booked):,} leases start in one second{', each with a VM' if image else ''}"
    figure = f"active after {active_s:.1f} s{late}; agents have reported after {told_s:.1f} s, and {cpu_s:.1f} s of CPU"
    table.check(work, figure, f"active within {ACTIVE_WITHIN_S} s", active_s < ACTIVE_WITHIN_S)
    table.check("Bookings meanwhile", f"all {len(waits)} answered, the slowest in {max(waits):.1f} s")


def _rehearse(server: Server, host_ids: Sequence[int]) -> float:
    """The seconds that a booking takes. That is more than an agent takes to hear of one and to report."""
    began = time.time()
    booked = _book_wave(server, host_ids, min(REHEARSALS, len(host_ids)), int(began) + 60 * DAY, "tiny")
    return (time.time() - began) / len(booked.leases)


def _book_wave(server: Server, host_ids: Sequence[int], wanted: int, start: int, image: str | None) -> Wave:
    """A host that has room now may have none then, and is passed over."""
    booked: dict[int, str] = {}
    for host_id in host_ids:
        size = {"cores": 1, "memory_mib": 1024, "image": image, "on": [estate.name_of(host_id)]}
        order = {"name": _name(start, host_id), "start": iso(start), "length_s": HOUR // 4, **size}
        reply = json.loads(server.call("POST", "/v1/leases", order, expect=(201, 409)))
        if "error" not in reply:
            booked[host_id] = reply["id"]
        if len(booked) == wanted:
            return Wave(start, image, booked)
    raise Wrong(f"Only {len(booked)} hosts have room.")


def _name(start: int, host_id: int) -> str:
    return f"rush-{start}-{host_id}"


def _require_started(server: Server, booked: Sequence[str], *, with_vms: bool) -> None:
    """Only the last was watched, so the log must show that none came after it."""
    started, older = {}, ""
    while not started.keys() >= set(booked):
        page = json.loads(server.call("GET", f"/v1/events?kind=lease.started&limit=1000{older}"))
        require(page, "A lease did not start.")
        started |= {event["data"]["lease_id"]: event for event in page}
        older = f"&before={page[0]['id']}"
    require(max(started[key]["id"] for key in booked) == started[booked[-1]]["id"], "One started even later.")
    last = json.loads(server.call("GET", f"/v1/leases/{booked[-1]}"))
    require(last["state"] == "active", f"The last lease is {last['state']}.")
    if with_vms:
        _until(
            lambda: sum(vm["state"] == "running" for vm in _every_vm(server)) == len(booked), "the VMs to run"
        )


def _every_vm(server: Server) -> Iterator[dict[str, str]]:
    after = ""
    while page := json.loads(server.call("GET", f"/v1/vms?limit=1000{after}")):
        yield from page
        after = f"&after={page[-1]['id']}"


def _with_room(server: Server, agents: int) -> list[int]:
    """Hosts that have an agent, and cores to spare."""
    found = []
    for after in range(0, agents, 1000):
        for host in json.loads(
            server.call("GET", f"/v1/hosts?after={after}&limit={min(1000, agents - after)}")
        ):
            if all(node["cores"]["free"] >= 1 for node in host["nodes"]) and host["cores"]["free"] >= 4:
                found.append(host["id"])
    return found


@contextmanager
def _booking_meanwhile(server: Server, prefix: str) -> Iterator[list[float]]:
    """One booking after another, anywhere in the fleet. Gives how long each took."""
    waits: list[float] = []
    stop = threading.Event()

    def keep_booking() -> None:
        for number in count():
            began = time.time()
            order = {
                "name": f"{prefix}-{number}",
                "gpus": 1,
                "start": iso(int(began) + 30 * DAY),
                "length_s": HOUR,
            }
            server.call("POST", "/v1/leases", order)
            waits.append(time.time() - began)
            if stop.wait(0.5):
                return

    with ThreadPoolExecutor(1) as pool:
        booking = pool.submit(keep_booking)
        try:
            yield waits
        finally:
            stop.set()
        booking.result()


def _until(probe: Callable[[], bool], what: str) -> None:
    deadline = time.time() + PATIENCE_S
    while not probe():
        require(time.time() < deadline, f"Waited {PATIENCE_S} s for {what}.")
        time.sleep(0.1)


def _resident_mib(server: Server) -> float:
    pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20
