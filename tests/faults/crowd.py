"""People who book and release all the time, through three APIs, and write down what they were told.

Each repeats a request until it has a definite answer, so afterwards every booking must either exist or not.
"""

import itertools
import math
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

import httpx2

from tests.support.placement import GPU, uuid_for

RETRY_S = 0.25
TIMEOUT_S = 15
LONG_S = 7 * 86_400
SHORT_S = 4


@dataclass
class Order:
    """Its times are on the monotonic clock. Whatever the service says, it was held from `since` to `until`."""

    name: str
    api: str
    project: str
    gpus: int
    id: str | None = None
    """Once it is acknowledged."""
    refusal: str | None = None
    since: float = math.inf
    until: float = math.inf
    card: tuple | None = None
    """The host and the address that an allocation names."""
    has_vm: bool = False

    @property
    def kept(self):
        return self.id is not None and self.until == math.inf


@dataclass
class Crowd:
    urls: list
    pause_s: float = 0.2
    """Between one person's orders, on average."""
    orders: list = field(default_factory=list)
    seen: Counter = field(default_factory=Counter)
    """How often a connection was lost, an answer was a replay, and so on."""
    surprises: list = field(default_factory=list)
    """Answers that no fault excuses."""
    on_success: list = field(default_factory=list)
    """Each is called once, in place of reading the answer to a lease that was booked."""
    sends_keys: bool = True
    trusts_the_clock: bool = True
    """Otherwise a short lease may end at any time, or never, so it is released like a long one."""
    leaving: threading.Event = field(default_factory=threading.Event)
    abandoned: bool = False

    @property
    def booked(self):
        return Counter(order.api for order in self.orders if order.id)

    @property
    def over_quota(self):
        return sum("Over quota" in (order.refusal or "") for order in self.orders)


class Booker(threading.Thread):
    fails_over = True
    """Whether it gives up on a try that takes long, and turns to the next replica."""

    def __init__(self, crowd, seat, project, token):
        super().__init__(daemon=True)
        self.crowd, self.project, self.random = crowd, project, random.Random(seat)
        self._replica = seat
        headers = {"Authorization": f"Bearer {token}", "X-Auth-Token": token}
        timeout_s = TIMEOUT_S if self.fails_over else None
        # There is no TLS here, and loading the trusted certificates is slow.
        self._http = httpx2.Client(headers=headers, timeout=timeout_s, trust_env=False, verify=False)

    def run(self):
        with self._http:
            try:
                self._come_and_go()
            except Exception as error:
                self.crowd.surprises.append(f"{self.api} stopped: {error!r}")

    def _come_and_go(self):
        held = []
        for number in itertools.count():
            if self.crowd.leaving.wait(self.random.uniform(0, 2 * self.crowd.pause_s)):
                break
            order = Order(f"{self.project['name']}-{self.api}-{number}", self.api, self.project["name"], 1)
            self.crowd.orders.append(order)
            reply = self.book(order)
            if order.id is None:
                order.refusal = reply.text
            else:
                order.since = time.monotonic()
                if order.kept or not self.crowd.trusts_the_clock:
                    held.append(order)
            if held and (order.refusal or len(held) > 2):
                self._give_back(held.pop(0))
        for order in held:
            if not order.kept:
                self._give_back(order)

    def _give_back(self, order):
        order.until = min(order.until, time.monotonic())
        self.release(order)

    def insist(self, method, route, body=None, key=None, *, expect, if_repeated=(), headers=()):
        """The first definite answer. `if_repeated` are statuses that an earlier, unanswered try explains."""
        headers = {**dict(headers), **({"Idempotency-Key": key} if key and self.crowd.sends_keys else {})}
        while (reply := self._try(method, route, body, headers, books=bool(key))) is None:
            assert not self.crowd.abandoned
            expect = {*expect, *if_repeated}
            self._replica += self.fails_over
            time.sleep(RETRY_S)
        if "Idempotent-Replayed" in reply.headers:
            self.crowd.seen["replay"] += 1
        if reply.status_code not in expect:
            self.crowd.surprises.append(f"{method} {route}: {reply.status_code} {reply.text}")
        return reply

    def _try(self, method, route, body, headers, *, books):
        crowd = self.crowd
        try:
            url = crowd.urls[self._replica % len(crowd.urls)] + route
            reply = self._http.request(method, url, json=body, headers=headers)
        except httpx2.TransportError as error:
            crowd.seen["absent" if isinstance(error, httpx2.ConnectError) else "lost"] += 1
            return None
        if reply.status_code in (429, 503) and "Retry-After" in reply.headers:
            crowd.seen["disk full" if "disk is full" in reply.text else "turned away"] += 1
            return None
        if books and reply.is_success and "Idempotent-Replayed" not in reply.headers:
            try:
                interrupt = crowd.on_success.pop()
            except IndexError:
                return reply
            interrupt()
            return None
        return reply


class Native(Booker):
    """Every lease has a VM. Some are left to end by the clock."""

    api = "native"

    def book(self, order):
        order.gpus, order.has_vm = self.random.choice((1, 2)), True
        length_s, sent_at = self.random.choice((SHORT_S, LONG_S)), time.monotonic()
        wish = {"gpus": order.gpus, "cores": 2, "memory_mib": 1024, "disk_gib": 1, "image": "tiny"}
        body = {"name": order.name, "length_s": length_s, **wish}
        reply = self.insist("POST", "/v1/leases", body, order.name, expect={201, 409})
        order.id = reply.json().get("id")
        if length_s == SHORT_S:
            # Its start is rounded down to a second.
            order.until = sent_at + (SHORT_S - 1 if self.crowd.trusts_the_clock else 0)
        return reply

    def release(self, order):
        self.insist("POST", f"/v1/leases/{order.id}/release", expect={200})


class Blazar(Booker):
    """Its names need not be unique, so only the key keeps a repeat from booking again."""

    api = "blazar"

    def __init__(self, *arguments, flavor_id):
        super().__init__(*arguments)
        self._reservation = {"resource_type": "flavor:instance", "flavor_id": flavor_id, "amount": 1}

    def book(self, order):
        end = time.strftime("%Y-%m-%d %H:%M", time.gmtime(time.time() + LONG_S))
        body = {"name": order.name, "start_date": "now", "end_date": end, "reservations": [self._reservation]}
        reply = self.insist("POST", "/reservation/v1/leases", body, order.name, expect={201, 409})
        order.id = reply.json().get("lease", {}).get("id")
        return reply

    def release(self, order):
        self.insist("DELETE", f"/reservation/v1/leases/{order.id}", expect={204}, if_repeated={404})


class Placement(Booker):
    """It asks for any card, free or not. A consumer's generation tells it that a repeat had already booked."""

    api = "placement"
    fails_over = False  # Without a key, a try that was given up could book after a later one was refused.
    VERSION = (("OpenStack-API-Version", "placement 1.39"),)

    def __init__(self, *arguments, cards):
        super().__init__(*arguments)
        self._cards = cards

    def book(self, order):
        provider, order.card = self.random.choice(sorted(self._cards.items()))
        consumer = uuid_for(order.name)
        body = {
            "allocations": {provider: {"resources": {GPU: 1}}},
            "consumer_generation": None,
            "consumer_type": "INSTANCE",
            "project_id": self.project["id"],
            "user_id": order.name,
        }
        route = f"/placement/allocations/{consumer}"
        reply = self.insist("PUT", route, body, expect={204, 409}, headers=self.VERSION)
        if reply.is_success or "concurrent_update" in reply.text:
            order.id = consumer
        return reply

    def release(self, order):
        route = f"/placement/allocations/{order.id}"
        self.insist("DELETE", route, expect={204}, if_repeated={404}, headers=self.VERSION)
