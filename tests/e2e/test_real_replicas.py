"""Two real replicas behind one address. They start together on an empty database, and share a data folder."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import httpx2
import pytest

from tests.support.balancer import balancing
from tests.support.processes import eventually, free_port, serving

RIVALS = 20


@pytest.fixture
def replicas(postgres, tmp_path):
    """Both are called through the one address, which leads to the first while that lives."""
    ports = [free_port(), free_port()]
    (tmp_path / "data").mkdir(mode=0o700)
    with balancing(ports) as url, ExitStack() as stack:
        options = ("--database", postgres.database(empty=True), "--public-url", url)

        def start(port):
            (folder := tmp_path / str(port)).mkdir()
            (folder / "data").symlink_to(tmp_path / "data")
            site = stack.enter_context(serving(folder, *options, port=port))
            site.own_url = f"http://127.0.0.1:{port}"
            return site

        with ThreadPoolExecutor() as pool:
            sites = list(pool.map(start, ports))
        sites[0].simulate("--hardware gpu8")
        yield sites


def race(replicas, caller, name):
    """Ask for one GPU many times at once, at each replica in turn."""
    together = Barrier(RIVALS)

    def ask(number):
        order = {"name": f"{name}-{number}", "gpus": 1, "cores": 1, "memory_mib": 1024, "length_s": 3600}
        together.wait()
        answer = http.post(f"{replicas[number % 2].own_url}/v1/leases", json=order)
        return answer.json().get("error", {}).get("code", "booked")

    headers = {"Authorization": f"Bearer {caller.token}"}
    with (
        httpx2.Client(headers=headers, trust_env=False, timeout=60) as http,
        ThreadPoolExecutor(RIVALS) as pool,
    ):
        return Counter(pool.map(ask, range(RIVALS)))


def test_races_through_both_pass_no_limit_and_when_one_is_killed_the_other_goes_on(replicas):
    site, survivor = replicas
    ana = site.add_user("ana", "vision")
    site.json("quota set vision --gpus 3")
    assert race(replicas, ana, "limited") == {"booked": 3, "quota.gpus": RIVALS - 3}
    assert race(replicas, site, "free") == {"booked": 5, "capacity.busy": RIVALS - 5}
    assert site.json("doctor")["violations"] == []

    site.add_image()
    site.server.popen.kill()
    site.server.popen.wait()

    earlier = site.json("lease list")[0]["name"]
    site.json(["lease", "release", earlier])
    eventually(lambda: site.json(["lease", "show", earlier])["state"] == "ended", "a lease to end")
    site.json("book after --gpus 1 --cores 1 --memory 1G --for 1h --image tiny")
    eventually(lambda: site.json("vm show after")["state"] == "running", "the VM to run")
    eventually(lambda: site.json("vm log after")["text"], "its console")
    assert site.json("events --kind host.offline") == []
    assert site.json("doctor")["violations"] == []
    assert "error" not in survivor.server.log.read_text()
