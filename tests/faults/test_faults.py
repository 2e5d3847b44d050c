"""Faults that strike real processes while a crowd books. Each scenario proves that its fault struck.

These are the short forms. `make test-faults` sets FULL_FAULTS, and each strikes many times.
"""

import errno
import math
import os
import pprint
import random
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import pytest

from tests.faults import witness
from tests.faults.launcher import launching
from tests.faults.stage import HOSTS, PROJECTS, QUOTA_GPUS, Stage
from tests.support.postgres import running_postgres

FULL = bool(os.environ.get("FULL_FAULTS"))
HOUR = 3600

pytestmark = pytest.mark.timeout(2 * HOUR if FULL else 600)


def rounds(short, full):
    return range(full if FULL else short)


@pytest.fixture(scope="module")
def launcher():
    with launching() as launcher:
        yield launcher


@contextmanager
def audited(*arguments, **options):
    with Stage(*arguments, pause_s=0.2 if FULL else 0.5, **options) as stage:
        stage.open()
        yield stage
        found = stage.verdict()
        assert not found, pprint.pformat(found)
        crowd = stage.crowd
        print(
            f"\n{len(crowd.orders)} orders, {crowd.over_quota} over quota, booked {dict(crowd.booked)}, "
            f"{len(stage.runs())} VMs ran, clients saw {dict(crowd.seen)}"
        )


def freeze_while(stage, service, is_writing):
    """Stop the service again and again, until it is caught with the write lock."""
    deadline = time.monotonic() + 120
    while True:
        service.signal(signal.SIGSTOP)
        if is_writing():
            return
        service.signal(signal.SIGCONT)
        assert time.monotonic() < deadline, "the service was never caught writing"
        time.sleep(0.01)


def test_the_service_is_killed(tmp_path, launcher):
    def is_writing():
        with closing(sqlite3.connect(stage.data / "moorage.db", timeout=0)) as db:
            try:
                db.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return True
        return False

    def in_a_write(service):
        freeze_while(stage, service, is_writing)
        service.signal(signal.SIGKILL)

    def between_a_commit_and_its_answer(service):
        stage.crowd.on_success.append(lambda: service.signal(signal.SIGKILL))
        stage.until(lambda: not stage.crowd.on_success and service.status, "a booking")

    def at_any_moment(service):
        time.sleep(moments.uniform(0, 1))
        service.signal(signal.SIGKILL)

    moments = random.Random(0)
    ways = (in_a_write, between_a_commit_and_its_answer, at_any_moment)
    with audited(tmp_path, launcher) as stage:
        for number in rounds(3, 100):
            service, way, replays = stage.services[0], ways[number % 3], stage.crowd.seen["replay"]
            way(service)
            assert service.status == -signal.SIGKILL
            stage.start_service()
            if way is between_a_commit_and_its_answer:
                stage.until(lambda before=replays: stage.crowd.seen["replay"] > before, "the answer's replay")
        stage.carry_on()


def test_agents_are_killed_in_the_middle_of_a_start(tmp_path, launcher):
    def strike(name, host, moment):
        def runs():
            return [run for run in stage.runs() if run.name == name]

        agent = stage.agents[host]
        witness.trap(stage.home(host), name, moment).touch()
        stage.call("POST", "/leases", name=name, on=[host], cores=1, image="tiny", length_s=HOUR)
        assert stage.until(lambda: agent.status, "the agent to die") == -signal.SIGKILL
        assert (len(runs()), stage.get(f"/vms/{name}")["state"]) == (moment == "after", "starting")
        stage.start_agent(host)
        stage.until(lambda: stage.get(f"/vms/{name}")["state"] == "running", "the start to be finished")
        assert [run.until for run in runs()] == [math.inf]
        stage.call("POST", f"/leases/{name}/release")

    with audited(tmp_path, launcher) as stage:
        for number in rounds(2, 12):
            strike(f"victim-{number}", HOSTS[number // 2 % 2], ("before", "after")[number % 2])
        stage.carry_on()


def test_postgresql_is_restarted(tmp_path, launcher):
    def strike(crash):
        born, turned_away = postgres.administer(birth), stage.crowd.seen["turned away"]
        postgres.stop(crash=crash)
        stage.until(lambda: stage.crowd.seen["turned away"] > turned_away, "a 503")
        postgres.start()
        assert postgres.administer(birth) > born

    birth = "SELECT pg_postmaster_start_time()"
    with (
        running_postgres() as postgres,
        audited(tmp_path, launcher, databases=[postgres.database()] * 2) as stage,
    ):
        for number in rounds(1, 6):
            strike(crash=number % 2 == 0)
            stage.carry_on()


def test_a_replica_is_frozen_while_it_holds_the_lock(tmp_path, launcher):
    def holds_the_lock():
        """Asks twice, as its last words may have been a COMMIT."""
        query = f"""SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
                    WHERE locktype = 'advisory' AND granted AND application_name = '{second}'"""
        if not postgres.administer(query):
            return False
        time.sleep(1)
        return postgres.administer(query)

    def evictions():
        return stage.services[0].log.read_text().count("replica.evicted")

    with (
        running_postgres() as postgres,
        audited(tmp_path, launcher, databases=[postgres.database()] * 2) as stage,
    ):
        _, (second,) = postgres.administer(
            """SELECT application_name FROM pg_stat_activity WHERE application_name LIKE 'moorage %'
               GROUP BY 1 ORDER BY min(backend_start)"""
        )
        for _ in rounds(1, 3):
            before = evictions()
            freeze_while(stage, stage.services[1], holds_the_lock)
            stage.until(lambda before=before: evictions() > before, "the frozen replica to lose the lock")
            stage.carry_on()
            stage.services[1].signal(signal.SIGCONT)
            stage.carry_on()
        assert stage.services[1].status is None


def test_a_host_is_cut_off_across_the_end_of_a_lease(tmp_path, launcher):
    def cut_off_a_guest():
        for run in stage.runs():
            if run.until == math.inf and 0 < run.not_after - time.time() < HOUR:
                stage.cables[run.host].cut = True
                if run in stage.runs():
                    return run
                stage.cables[run.host].cut = False
        return None

    def strike():
        run = stage.until(cut_off_a_guest, "a VM whose lease is about to end")
        stage.until(lambda: run not in stage.runs(), "the agent to stop it unaided")
        stage.until(lambda: not stage.get(f"/hosts/{run.host}")["online"], "the host to be missed")
        lease = f"/leases/{run.name}"
        stage.until(lambda: stage.get(lease)["state"] != "active", "the lease's end")
        stage.carry_on()
        assert [seat["state"] for seat in stage.get(lease)["placements"]] == ["releasing"]
        stage.cables[run.host].cut = False
        stage.until(lambda: stage.get(lease)["state"] == "ended", "the hardware to be given back")

    with audited(tmp_path, launcher, options=["--offline-after", "6s"]) as stage:
        for _ in rounds(1, 3):
            strike()


def test_the_disk_fills(tmp_path, launcher):
    def strike(ballast):
        refused = stage.crowd.seen["disk full"]
        with ballast.open("wb", buffering=0) as file, pytest.raises(OSError, check=is_full):
            fill(file)
        stage.until(lambda: stage.crowd.seen["disk full"] > refused + 5, "writes to be refused")
        assert stage.get("/doctor")["ok"]
        ballast.unlink()

    def fill(file):
        while True:
            file.write(bytes(2**20))

    def is_full(error):
        return error.errno == errno.ENOSPC

    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    (data := tmp_path / "data").mkdir()
    mount = ["sh", "-c", 'mount -t tmpfs -o size=32m,mode=700 tmpfs "$0" && exec "$@"', data]
    with launching(*unshare, *mount) as cramped, audited(tmp_path, cramped, host_launcher=launcher) as stage:
        assert list(data.iterdir()) == [], "only the small disk may be filled"
        for _ in rounds(1, 3):
            strike(cramped.root / data.relative_to("/") / "ballast")
            stage.carry_on()


def test_the_clock_is_stepped(tmp_path, launcher):
    def step(offset_s):
        def skew_s():
            return datetime.fromisoformat(stage.get("/events", limit=1)[0]["time"]).timestamp() - time.time()

        dial.with_suffix(".new").write_text(f"{offset_s:+d}")
        dial.with_suffix(".new").replace(dial)
        stage.until(lambda: abs(skew_s() - offset_s) < 60, "the service to write by the new time")
        stage.carry_on()

    library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        pytest.skip("needs libfaketime")
    (dial := tmp_path / "dial").write_text("+0")
    env = {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(dial),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    with (
        launching(env=env) as skewed,
        audited(tmp_path, skewed, host_launcher=launcher, trusts_the_clock=False) as stage,
    ):
        for offset_h in (2, -1, 0, 48, 0) if FULL else (2, 0):
            step(offset_h * HOUR)
        assert stage.events("clock.set_back")


def test_the_audit_sees_what_happens_without_keys_or_quotas(tmp_path, launcher):
    with Stage(tmp_path, launcher) as stage:
        stage.open()
        stage.crowd.sends_keys = False
        for project in PROJECTS:
            stage.call("PATCH", f"/quotas/{project}", gpus=3 * QUOTA_GPUS)
        stage.crowd.on_success += [lambda: None] * 3
        stage.until(lambda: not stage.crowd.on_success and "over_quota" in stage.findings(), "the harm")
        assert stage.verdict().keys() >= {"booked_twice", "over_quota"}
