"""Real services, real agents behind cables of their own, and a crowd that books: what each fault strikes."""

import signal
import time
from contextlib import ExitStack, suppress

import httpx2

from moorage.server import admin_env
from moorage.wire.agent import JoinToken
from tests.faults import audit, crowd, witness
from tests.faults.relay import relaying
from tests.support.placement import Placement, uuid_for
from tests.support.processes import eventually, free_port

HOSTS = ("north", "south")
PROJECTS = ("vision", "speech")
QUOTA_GPUS = 5
PATIENCE_S = 120
PAGE = 1000


class Stage(ExitStack):
    """There is a replica for each URL in `databases`, where None is SQLite. `habits` are the crowd's."""

    def __init__(self, folder, launcher, *, databases=(None,), options=(), host_launcher=None, **habits):
        super().__init__()
        self.folder, self.data = folder, folder / "data"
        self._launcher, self._host_launcher = launcher, host_launcher or launcher
        self._databases, self._options = databases, options
        self._ports = [free_port() for _ in databases]
        self.crowd = crowd.Crowd([f"http://127.0.0.1:{port}" for port in self._ports], **habits)
        self.services, self.agents, self.cables = {}, {}, {}
        self._bookers = []
        self._http = self.enter_context(
            httpx2.Client(base_url=self.crowd.urls[0], trust_env=False, timeout=60)
        )
        self.callback(setattr, self.crowd, "abandoned", True)
        self.callback(self.crowd.leaving.set)

    def open(self):
        """Returns once the crowd is at work."""
        for replica in range(len(self._ports)):
            self.start_service(replica)
        seen_inside = self._launcher.root / self.data.relative_to("/")
        self.token = admin_env.read(seen_inside)["MOORAGE_TOKEN"]
        self._http.headers["Authorization"] = f"Bearer {self.token}"
        for number, host in enumerate(HOSTS):
            self.cables[host] = self.enter_context(relaying(self._ports[number % len(self._ports)]))
            token = JoinToken.decode(self.call("POST", "/invitations", mode="mixed")["token"])
            self.start_agent(host, "--join", token.model_copy(update={"url": self.cables[host].url}).encode())
        self._http.put("/v1/images/tiny", content=bytes(4096)).raise_for_status()
        self.until(lambda: sum(host["online"] for host in self.get("/hosts")) == len(HOSTS), "the hosts")
        self._gather()
        self.carry_on()

    def _gather(self):
        flavor = self.call(
            "PUT", "/flavors/g1", vcpus=2, memory_mib=1024, extra_specs={"resources:PGPU": "1"}
        )
        providers = Placement(self._http, self.token).uuids()
        self._cards = {
            uuid: tuple(name.lower().split("_")) for name, uuid in providers.items() if "_" in name
        }
        for name in PROJECTS:
            project = self.call("POST", "/projects", name=name)
            self.call("PATCH", f"/quotas/{name}", gpus=QUOTA_GPUS)
            self.call("POST", "/users", name=name, project=name)
            token, seat = self.call("POST", "/tokens", user=name)["token"], len(self._bookers)
            self._bookers += [
                crowd.Native(self.crowd, seat, project, token),
                crowd.Blazar(self.crowd, seat + 1, project, token, flavor_id=flavor["id"]),
                crowd.Placement(self.crowd, seat + 2, project, self.token, cards=self._cards),
            ]
        for booker in self._bookers:
            booker.start()

    def start_service(self, replica=0):
        database = ["--database", self._databases[replica]] if self._databases[replica] else []
        line = ["serve", "--data", self.data, "--listen", f"127.0.0.1:{self._ports[replica]}"]
        service = self._start(self._launcher, [*line, *database, *self._options], f"serve-{replica}")

        def answers():
            assert service.status is None, service.log.read_text()
            with suppress(httpx2.TransportError):
                return self._http.get(f"{self.crowd.urls[replica]}/healthz").is_success

        self.until(answers, "the service to answer")
        self.services[replica] = service

    def start_agent(self, host, *options):
        line = ["sim", "--hardware", "gpu8", "--name", host, "--data", self.folder / "hosts", *options]
        self.agents[host] = self._start(self._host_launcher, line, host)

    def _start(self, launcher, line, name):
        child = launcher.start(line, self.folder / f"{name}.log")
        self.callback(child.signal, signal.SIGKILL)
        return child

    def home(self, host):
        return self.folder / "hosts" / host

    def runs(self):
        return [run for host in HOSTS for run in witness.runs_on(self.home(host))]

    def call(self, method, route, **body):
        reply = self._http.request(method, f"/v1{route}", json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def get(self, route, **query):
        return self._http.get(f"/v1{route}", params=query).raise_for_status().json()

    def until(self, probe, what):
        return eventually(probe, f"{what} (see {self.folder})", PATIENCE_S)

    def carry_on(self):
        """Wait until each API has taken another booking, and a quota has refused one."""
        booked, refused = self.crowd.booked, self.crowd.over_quota

        def progress():
            assert not self.crowd.surprises
            return len(self.crowd.booked - booked) == 3 and self.crowd.over_quota > refused

        self.until(progress, "bookings through every API, and one that is over quota")

    def verdict(self):
        """Send the crowd home, and give the findings once late starts and stops have had their time."""
        self.crowd.leaving.set()
        self.until(lambda: not any(booker.is_alive() for booker in self._bookers), "the last answers")
        deadline = time.monotonic() + PATIENCE_S
        while (found := self.findings()) and time.monotonic() < deadline:
            if found.keys() - {"lost", "left_over", "not_run_once"}:
                break
            time.sleep(1)
        return found

    def findings(self):
        return audit.findings(self._evidence())

    def _evidence(self):
        leases, placement = self._leases(), Placement(self._http, self.token)
        named = {uuid_for(order.name): order.name for order in self.crowd.orders}
        allocated = [event["subject"] for event in self.events("allocation.set")]
        holding = {
            consumer
            for provider in self._cards
            for consumer in placement.get(f"/resource_providers/{provider}/allocations")["allocations"]
        }
        holding.update(
            lease["id"]
            for lease in leases
            if any(seat["state"] in ("held", "releasing") for seat in lease["placements"])
        )
        return audit.Evidence(
            self.crowd.orders,
            self.runs(),
            QUOTA_GPUS,
            recorded=[
                *((lease["name"], lease["id"]) for lease in leases),
                *((named[consumer], consumer) for consumer in allocated),
            ],
            live=holding,
            complaints=[
                *self.crowd.surprises,
                *(violation["message"] for violation in self.get("/doctor")["violations"]),
                *(event["message"] for event in self.events("vm.failed")),
                *(
                    f"{log} has a traceback"
                    for log in self.folder.glob("*.log")
                    if "Traceback" in log.read_text()
                ),
            ],
        )

    def events(self, kind):
        found = page = self.get("/events", kind=kind, limit=PAGE)
        while len(page) == PAGE:
            page = self.get("/events", kind=kind, limit=PAGE, before=page[0]["id"])
            found = page + found
        return found

    def _leases(self):
        found = page = self.get("/leases", ended=True, limit=PAGE)
        while len(page) == PAGE:
            page = self.get("/leases", ended=True, limit=PAGE, after=page[-1]["id"])
            found = found + page
        return found
