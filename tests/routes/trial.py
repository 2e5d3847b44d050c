"""What must hold after any request at all, and the tally of those after which it did not."""

import json
import traceback
from collections import Counter

from structlog.testing import capture_logs

from moorage.wire.agent import Facts
from tests.routes import native, openstack, pages
from tests.support.fuzzing import promptly

_VIEWS = [
    request
    for request in (
        *native.REQUESTS,
        *openstack.NOVA,
        *openstack.BLAZAR,
        *openstack.PLACEMENT,
        *openstack.HEAT,
        *pages.REQUESTS,
    )
    if request.method == "GET" and not request.status and request.path not in ("/openapi.json", "/ui/api")
]
_VIEWS_PER_CHANGE = 2


class Trial:
    def __init__(self, population, random):
        self._population, self._random = population, random
        self._statuses, self._faults = Counter(), {}

    def attempt(self, description, send):
        """It goes on after a fault, and keeps one example of each."""
        try:
            with capture_logs() as logged:
                self._judge(send)
            assert not (failures := [entry for entry in logged if entry.get("exc_info")]), failures
        except Exception as fault:
            frames = traceback.extract_tb(fault.__traceback__)
            own = [frame for frame in frames if "/moorage/" in frame.filename] or frames
            where = f"{type(fault).__name__} at {own[-1].filename}:{own[-1].lineno}"
            asked = ascii(description)
            self._faults.setdefault(
                (where, asked[:40]),
                f"{where}\n  {ascii(str(fault))[:400]}\n  {asked[:600]}",
            )
        self._population.reset()

    def conclude(self, least_accepted=0.05):
        print(f"{self._statuses.total()} requests: {dict(sorted(self._statuses.items()))}")
        assert not self._faults, "\n".join(self._faults.values())
        accepted = sum(count for status, count in self._statuses.items() if status < 400)
        assert accepted >= least_accepted * self._statuses.total(), (
            "Too few requests got past the first checks."
        )

    def _judge(self, send):
        population = self._population
        with promptly():
            reply = send()
        self._statuses[reply.status_code] += 1
        # 501 is how Compute says that it leaves a feature out.
        assert reply.status_code < 500 or reply.status_code == 501, reply.text
        if not population.was_written():
            return
        if reply.status_code < 400:
            self._live_with_it(examine=not self._moves_a_core(reply.request))
        else:
            assert population.read_rows() == population.rows, "A refused request changed something."

    def _moves_a_core(self, request):
        """To another of its host's nodes, or to none. That can be true, and a VM on it is then misaligned."""
        if request.url.path != "/v1/agent/report":
            return False
        old = Facts.model_validate(self._population.things["facts"]).machine
        new = Facts.model_validate(json.loads(request.read())["facts"]).machine
        node_of = {core.cpus: core.node for core in old.cores}
        moved_to = {core.node for core in new.cores if node_of.get(core.cpus, core.node) != core.node}
        return bool(moved_to) and moved_to <= {None, *(node.id for node in new.nodes)}

    def _live_with_it(self, *, examine):
        """A value that was let in must not break the controllers, the ledger, or those who read it later."""
        population, lab = self._population, self._population.lab
        with promptly():
            lab.tick()
        for view in self._random.sample(_VIEWS, _VIEWS_PER_CHANGE):
            reply = population.ask(view.rule.rightful, view)
            assert reply.status_code < 500, f"{view}: {reply.text}"
        if examine:
            assert lab.get("/doctor")["violations"] == []
