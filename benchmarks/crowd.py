"""Thousands of stand-ins for agents, in one thread. Each speaks the agent protocol over connections of its own.

Like an agent, each holds a long poll, and reports on a second connection whenever it is sent a new desired
state. Unlike one, it says at once that its VMs run, and neither fetches images nor relays consoles.
"""

import asyncio
import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from benchmarks import estate
from benchmarks.harness import require
from moorage.agent.loop import RETRY_SECONDS
from moorage.client import open_files
from moorage.wire.agent import POLL_SECONDS

IDLE_S = 5
"""How long the agent's HTTP client keeps a connection that it does not use."""


@dataclass
class Crowd:
    polls: int = 0
    turned_away: int = 0
    """Requests that the service was too busy for, and that were sent again."""
    longest_silence_s: float = 0
    """Between two polls of one agent, which are its heartbeats."""
    told_at: dict[int, float] = field(default_factory=dict)
    """When each host's latest desired state had been taken up and reported on."""
    failures: list[BaseException] = field(default_factory=list)

    def all_told(self, host_ids: Sequence[int], since: float) -> bool:
        require(not self.failures, f"An agent failed: {self.failures[:1]!r}")
        return all(self.told_at.get(host_id, 0) > since for host_id in host_ids)


@contextmanager
def polling(url: str, host_ids: Sequence[int], spread_s: float = POLL_SECONDS) -> Iterator[Crowd]:
    """The agents of these hosts of an estate, which come up evenly over `spread_s`."""
    open_files.allow_many_files()
    crowd, stop = Crowd(), threading.Event()

    async def run() -> None:
        pause_s = spread_s / len(host_ids)
        agents = [asyncio.create_task(_agent(url, i, n * pause_s, crowd)) for n, i in enumerate(host_ids)]
        await asyncio.to_thread(stop.wait)
        for agent in agents:
            agent.cancel()

    thread = threading.Thread(target=lambda: asyncio.run(run()))
    thread.start()
    try:
        yield crowd
    finally:
        stop.set()
        thread.join()
    require(not crowd.failures, f"An agent failed: {crowd.failures[:1]!r}")


async def _agent(url: str, host_id: int, delay_s: float, crowd: Crowd) -> None:
    await asyncio.sleep(delay_s)
    poller, reporter = _Line(url, host_id, crowd), _Line(url, host_id, crowd)
    facts, query, heard_at = estate.facts_of(host_id).model_dump_json(), "wait=0", time.time()
    try:
        while True:
            reply = await poller.send("GET", f"desired?{query}")
            crowd.polls += 1
            crowd.longest_silence_s = max(crowd.longest_silence_s, time.time() - heard_at)
            heard_at = time.time()
            if reply:
                state = json.loads(reply)
                query = f"epoch={state['epoch']}&revision={state['revision']}&wait={POLL_SECONDS}"
                vms = [{"id": vm["id"], "state": "running", "boot": vm["boot"]} for vm in state["vms"]]
                seen = json.dumps({"epoch": state["epoch"], "revision": state["revision"], "vms": vms})
                await reporter.send("POST", "report", f'{seen[:-1]}, "facts": {facts}}}'.encode())
                crowd.told_at[host_id] = time.time()
    except Exception as error:
        crowd.failures.append(error)
    finally:
        poller.close()
        reporter.close()


class _Line:
    """As little of HTTP/1.1 as will do, so that the crowd leaves the CPU to the service."""

    def __init__(self, url: str, host_id: int, crowd: Crowd) -> None:
        self._crowd = crowd
        self._url = urlsplit(url)
        self._headers = (
            f"Host: {self._url.netloc}\r\nAuthorization: Bearer {estate.credential_of(host_id)}\r\n"
            "Content-Type: application/json\r\n"
        )
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._used_at = 0.0

    async def send(self, method: str, route: str, body: bytes = b"") -> bytes:
        while (answer := await self._exchange(method, route, body))[0] == "503":
            self._crowd.turned_away += 1
            await asyncio.sleep(RETRY_SECONDS)
        status, reply = answer
        require(status in ("200", "204"), f"{method} {route} gave {status}: {reply[:400]!r}")
        return reply

    async def _exchange(self, method: str, route: str, body: bytes) -> tuple[str, bytes]:
        if self._streams is None or time.monotonic() - self._used_at > IDLE_S:
            self.close()
            self._streams = await asyncio.open_connection(self._url.hostname, self._url.port)
        reader, writer = self._streams
        head = f"{method} /v1/agent/{route} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        reply = await reader.readexactly(int(headers.get("content-length", 0)))
        self._used_at = time.monotonic()
        return status.split()[1], reply

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
