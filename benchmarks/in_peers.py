"""The peers' side of the rows that they run as libraries. `peers.ask` starts this in their environment."""

import json
import logging
import sys
import time
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from importlib.metadata import version

_BOOKED = """
    SELECT l.name, h.hypervisor_hostname, l.start_date, l.end_date FROM leases l
    JOIN reservations r ON r.lease_id = l.id
    JOIN computehost_allocations a ON a.reservation_id = r.id
    JOIN computehosts h ON h.id = a.compute_host_id
"""


def timed(operation, cases):
    """The mean cost, and the results."""
    cpu_s, wall_s = time.process_time(), time.perf_counter()
    results = [operation(case) for case in cases]
    return [(time.process_time() - cpu_s) / len(cases), (time.perf_counter() - wall_s) / len(cases)], results


def versions(packages):
    return {package: version(package) for package in packages}


def blazar(database, hosts, leases, wishes, lists):
    """The first wish warms it up, and is not timed. Times are seconds from the start of the driver's calendar."""
    import bench_blazar as driver

    logging.disable(logging.CRITICAL)
    # Blazar 18 prints every host as it filters. It is spared that.
    driver.sql_api.print = driver.sql_api.dir = lambda _: None
    peer = driver.Blazar(f"sqlite:///{database}", fk_indexes=True)
    peer.populate(hosts, leases)

    def booked():
        with peer.engine.connect() as connection:
            rows = connection.exec_driver_sql(_BOOKED).all()
        return [
            (name, host, *(int(datetime.fromisoformat(date).timestamp()) for date in window))
            for name, host, *window in rows
        ]

    def create(wish):
        start_s, end_s, most, where = wish
        window = (driver.EPOCH + timedelta(seconds=seconds) for seconds in (start_s, end_s))
        return peer.create(*window, 1, most, where)["name"]

    before, first = booked(), create(wishes[0])
    creating, names = timed(create, wishes[1:])
    listing, listed = timed(lambda _: peer.manager.list_leases(), range(lists))
    after = booked()
    return {
        "epoch": int(driver.EPOCH.timestamp()),
        "hosts": {f"host{number}": driver.capabilities(number) for number in range(hosts)},
        "leases": before,
        "given": [[host for name, host, *_ in after if name == wanted] for wanted in (first, *names)],
        "listed": listed[-1],
        "creating": creating,
        "listing": listing,
    }


def nova(free_cpus, guest_cpus, runs):
    """Both hold a number for each NUMA node. Also gives whether the guest fits once every node has room."""
    import bench_nova_numa as driver

    roomy = driver.fit(driver.host([max(free_cpus)] * len(free_cpus)), driver.guest(guest_cpus))
    cases = [(driver.host(free_cpus), driver.guest(guest_cpus)) for _ in range(runs)]
    cost, results = timed(lambda case: driver.fit(*case), cases)
    return {"cost": cost, "fits": any(results), "fits_when_roomy": bool(roomy)}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        answer = {"versions": versions, "blazar": blazar, "nova": nova}[sys.argv[1]](**json.load(sys.stdin))
    json.dump(answer, sys.stdout, default=datetime.isoformat)
