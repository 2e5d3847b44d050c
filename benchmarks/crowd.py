"""Thousands of stand-ins for agents, in one thread. Each speaks the agent protocol over connections of its own.

Like an agent, each holds a long poll, and reports on a second connection whenever it is sent a new desired
state. Unlike one, it says at once that its VMs run, and neither fetches images nor relays consoles.
"""

import asyncio
import json
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from benchmarks import estate
from benchmarks.harness import Server, Wrong, require
from moorage.agent.loop import RETRY_SECONDS
from moorage.client import open_files
from moorage.wire.agent import POLL_SECONDS

IDLE_S = 5
"""The agent's HTTP client closes a connection that it has not used for this long, when it next sends."""


@dataclass
class Crowd:
    polls: int = 0
    turned_away: int = 0
    """Requests that the service was too busy for, and that were sent again."""
    longest_silence_s: float = 0
    """Between two polls of one agent, which are its heartbeats."""
    heard_at: dict[int, float] = field(default_factory=dict)
    told_at: dict[int, float] = field(default_factory=dict)
    """When each host's latest desired state had been taken up and reported on."""
    failures: list[BaseException] = field(default_factory=list)

    def note_poll(self, host_id: int) -> None:
        self.polls += 1
        self.longest_silence_s = max(self.longest_silence_s, time.time() - self.heard_at[host_id])
        self.heard_at[host_id] = time.time()

    def all_polling(self, agents: int) -> bool:
        require(not self.failures, f"An agent failed: {self.failures[:1]!r}")
        return len(self.heard_at) == agents

    def all_told(self, host_ids: Sequence[int], since: float) -> bool:
        require(not self.failures, f"An agent failed: {self.failures[:1]!r}")
        return all(self.told_at.get(host_id, 0) > since for host_id in host_ids)


@contextmanager
def polling(urls: Sequence[str], host_ids: Sequence[int], spread_s: float = POLL_SECONDS) -> Iterator[Crowd]:
    """The agents of these hosts of an estate, which come evenly over `spread_s`, and are dealt out over the replicas.

    They know their state as the estate was built, like agents that have outlived a restart of the service.
    """
    open_files.allow_many_files()
    crowd, stop = Crowd(), threading.Event()
    built = json.loads(
        Server(urls[0], estate.credential_of(host_ids[-1]), 0).call("GET", "/v1/agent/desired")
    )

    async def run() -> None:
        pause_s = spread_s / len(host_ids)
        agents = [
            asyncio.create_task(_agent(urls, i, n * pause_s, dict(built), crowd))
            for n, i in enumerate(host_ids)
        ]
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


async def _agent(urls: Sequence[str], host_id: int, delay_s: float, state: dict, crowd: Crowd) -> None:
    """If its replica goes away, it asks the next without waiting and reports again, as an agent does."""
    await asyncio.sleep(delay_s)
    crowd.heard_at[host_id] = time.time()
    try:
        for turn in range(len(urls)):
            try:
                await _talk(urls[(host_id + turn) % len(urls)], host_id, state, crowd, in_touch=turn == 0)
            except* (ConnectionError, asyncio.IncompleteReadError):
                await asyncio.sleep(RETRY_SECONDS)
        raise Wrong("No replica answers.")
    except Exception as error:
        crowd.failures.append(error)


async def _talk(url: str, host_id: int, state: dict, crowd: Crowd, *, in_touch: bool) -> None:
    """Poll and report until the replica goes away. As in an agent, a slow report holds up no poll."""
    news = asyncio.Event()

    async def keep_reporting() -> None:
        while await news.wait():
            news.clear()
            await reporter.send("POST", "report", _report(host_id, state))
            crowd.told_at[host_id] = time.time()

    with closing(_Line(url, host_id, crowd)) as poller, closing(_Line(url, host_id, crowd)) as reporter:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_reporting())
            while True:
                reporter.close_if_idle()
                known = f"epoch={state['epoch']}&revision={state['revision']}"
                reply = await poller.send("GET", f"desired?{known}&wait={POLL_SECONDS * in_touch}")
                crowd.note_poll(host_id)
                if reply or not in_touch:
                    state.update(json.loads(reply or "{}"))
                    in_touch = True
                    news.set()


def _report(host_id: int, state: dict) -> bytes:
    vms = [{"id": vm["id"], "state": "running", "boot": vm["boot"]} for vm in state["vms"]]
    seen = json.dumps({"epoch": state["epoch"], "revision": state["revision"], "vms": vms})
    return f'{seen[:-1]}, "facts": {estate.facts_of(host_id).model_dump_json()}}}'.encode()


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
        self.close_if_idle()
        if self._streams is None:
            self._streams = await asyncio.open_connection(self._url.hostname, self._url.port)
        (reader, writer), self._used_at = self._streams, math.inf
        head = f"{method} /v1/agent/{route} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        reply = await reader.readexactly(int(headers.get("content-length", 0)))
        self._used_at = time.monotonic()
        return status.split()[1], reply

    def close_if_idle(self) -> None:
        if time.monotonic() - self._used_at > IDLE_S:
            self.close()

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None
