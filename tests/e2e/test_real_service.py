"""What only a real process shows: its threads, its lock and its own clock."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import httpx2
import pytest

from tests.support.processes import eventually, serving

RIVALS = 20


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service")) as site:
        site.simulate("--hardware gpu8")
        yield site


def test_of_twenty_simultaneous_requests_for_the_last_gpu_exactly_one_wins(site):
    site.json("book most --gpus 7 --cores 14 --memory 64G --for 1h")
    together = Barrier(RIVALS)

    def ask(name):
        order = {"name": name, "gpus": 1, "cores": 1, "memory_mib": 1024, "length_s": 3600}
        together.wait()
        answer = http.post("/v1/leases", json=order)
        return answer.status_code, answer.json().get("error", {}).get("code")

    headers = {"Authorization": f"Bearer {site.token}"}
    with (
        httpx2.Client(base_url=site.url, headers=headers, trust_env=False, timeout=60) as http,
        ThreadPoolExecutor(RIVALS) as pool,
    ):
        for _ in range(3):
            names = [f"rival-{number}" for number in range(RIVALS)]
            answers = list(pool.map(ask, names))
            assert Counter(answers) == {(201, None): 1, (409, "capacity.busy"): RIVALS - 1}
            assert site.json("doctor")["violations"] == []
            site.json(["lease", "release", names[answers.index((201, None))]])


def test_a_lease_and_its_vm_start_and_end_by_themselves_and_never_early(site):
    site.add_image()
    lease = site.json("book brief --cores 1 --memory 1G --image tiny --start +2s --for 6s")
    eventually(lambda: site.json("lease show brief")["state"] == "ended", "the lease to end")

    times = {event["kind"]: event["time"] for event in site.json("events --subject brief")}
    assert lease["start"] <= times["lease.started"] <= times["vm.running"] <= times["vm.stopped"]
    assert max(lease["end"], times["vm.stopped"]) <= times["lease.ended"]
