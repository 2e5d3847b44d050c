"""Holding agents' polls until their host changes. A waiting poll holds no thread.

Nearly all of a large site's requests are polls that end without news. Those never reach the routes, and the ones that
arrive together share one query.
"""

import asyncio
import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from urllib.parse import parse_qsl

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from moorage.api import errors
from moorage.api.authentication import POLL_ROUTE, token_in
from moorage.core.errors import MoorageError
from moorage.services.agents import enrolment
from moorage.services.agents.enrolment import Agent
from moorage.services.base.site import Site
from moorage.wire.agent import POLL_SECONDS

MOST_WAIT_S = 3600
"""The most that a poll may ask for. It gets no more than `POLL_SECONDS`."""
USUAL_HOLD_S = 10
MOST_POLLS_PER_S = 500
MOST_HELD_BACK_S = 8
"""How long news waits for a rush of starts to end. The call for a stream, which may be among it, lasts 10 s."""
NAP_S = 0.25
TURN_S = 0.005
GATHER_S = 0.1
"""The least time between two queries for the credentials of polls."""

Bell = asyncio.Future[bool]
"""Its result says whether the host has changed."""
_Gathering = tuple[set[str | None], asyncio.Task[dict[str | None, Agent]]]


class PollWaiters:
    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        self._waiting: dict[int, set[Bell]] = defaultdict(set)
        self._rung_at: dict[int, float] = {}

    async def changes(self, host_id: int, since_s: float, wait_s: float) -> bool:
        """Wait for a host to change after a time of `time.monotonic`, and return whether it did."""
        loop = asyncio.get_running_loop()
        bell: Bell = loop.create_future()
        with self._lock:
            if self.closed or self._rung_at.get(host_id, -math.inf) >= since_s:
                return True
            self._waiting[host_id].add(bell)
        timer = loop.call_later(wait_s, _answer, bell, False)
        try:
            return await bell
        finally:
            timer.cancel()
            with self._lock:
                self._waiting[host_id].discard(bell)

    def ring(self, host_ids: Collection[int]) -> None:
        """Wake the polls of these hosts. Any thread may call this."""
        with self._lock:
            for host_id in host_ids:
                self._rung_at[host_id] = time.monotonic()
                for bell in self._waiting.get(host_id, ()):
                    bell.get_loop().call_soon_threadsafe(_answer, bell, not self.closed)

    def close(self) -> None:
        """Answer every poll now, so that a shutdown need not wait for them."""
        with self._lock:
            self.closed = True
        self.ring(list(self._waiting))


def _answer(bell: Bell, changed: bool) -> None:
    if not bell.done():
        bell.set_result(changed)


def hold_s(hosts: int, offline_after_s: int) -> float:
    """How long a poll is held. In a very large fleet it is longer, but a host always has as long again to ask anew."""
    usual_s = min(USUAL_HOLD_S, offline_after_s / 3)
    return min(max(usual_s, hosts / MOST_POLLS_PER_S), POLL_SECONDS, offline_after_s / 2)


class HeldPolls:
    """Holds a poll whose agent has the latest state. All else goes on to the route, as does a poll that has news."""

    def __init__(self, app: ASGIApp, site: Site, waiters: PollWaiters) -> None:
        self._app, self._site, self._waiters = app, site, waiters
        self._gathering: dict[asyncio.AbstractEventLoop, _Gathering] = {}
        self._next_query_s = self._next_turn_s = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope.get("path") == POLL_ROUTE and scope.get("method") == "GET" and (asked := _asked_in(scope)):
            try:
                if await self._ends_without_news(scope, *asked):
                    answer = Response(status_code=204)
            except MoorageError as error:
                answer = errors.reply(error)
        await answer(scope, receive, send)

    async def _ends_without_news(self, scope: Scope, epoch: str, revision: int, wait_s: float) -> bool:
        if not wait_s and not self._gathering:
            return False  # It is in a hurry. But when thousands reconnect at once, a query is always about to go.
        agent = await self._agent_of(token_in(scope))
        if agent is None:
            return False
        scope["proved"] = {enrolment.authenticate_host: agent}
        wait_s = min(wait_s, hold_s(len(self._site.heartbeats), self._site.policy.offline_after_s))
        if agent.knows_latest(epoch, revision) and not await self._waiters.changes(
            agent.host_id, agent.asked_at, wait_s
        ):
            return True
        if self._site.rush.locked():
            with enrolment.kept_waiting(self._site, agent):
                await self._sit_out_rush(min(wait_s, MOST_HELD_BACK_S))
        return False

    async def _sit_out_rush(self, most_s: float) -> None:
        """Polls then go on one by one, as people's requests would wait behind all that go at once."""
        until_s = time.monotonic() + most_s
        while self._site.rush.locked() and time.monotonic() < until_s:
            await asyncio.sleep(NAP_S)
        self._next_turn_s = max(self._next_turn_s, time.monotonic()) + TURN_S
        await asyncio.sleep(self._next_turn_s - time.monotonic())

    async def _agent_of(self, credential: str | None) -> Agent | None:
        """The query begins after the poll has come, so a credential that was revoked before then fails."""
        loop = asyncio.get_running_loop()
        if loop not in self._gathering:
            self._gathering[loop] = set(), loop.create_task(self._query(loop))
        credentials, query = self._gathering[loop]
        credentials.add(credential)
        return (await asyncio.shield(query)).get(credential)

    async def _query(self, loop: asyncio.AbstractEventLoop) -> dict[str | None, Agent]:
        await asyncio.sleep(self._next_query_s - time.monotonic())
        self._next_query_s = time.monotonic() + GATHER_S
        credentials, _ = self._gathering.pop(loop)
        return await asyncio.to_thread(enrolment.authenticate_hosts, self._site, credentials)


def _asked_in(scope: Scope) -> tuple[str, int, float] | None:
    """Return the epoch, revision and wait of a poll that may be held. The route explains a malformed one."""
    query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
    try:
        epoch, revision, wait_s = query["epoch"], int(query.get("revision", 0)), float(query["wait"])
    except (KeyError, ValueError):
        return None
    return (epoch, revision, wait_s) if 0 <= wait_s <= MOST_WAIT_S else None
