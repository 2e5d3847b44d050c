"""The demo's lab: which hosts it simulates, and what is booked on them. All of it goes through the API."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from moorage.client.connection import Connection, path
from moorage.client.paging import fetch_all
from moorage.core.clock import DAY, HOUR, Instant
from moorage.core.errors import Conflict, NotFound
from moorage.hardware.presets import PRESETS
from moorage.sim.fleet import invite, running_fleet
from moorage.wire.hosts import HostChange, Mode
from moorage.wire.identity import NewProject
from moorage.wire.images import Image
from moorage.wire.leases import Booking, Lease
from moorage.wire.vms import Vm


class Rack(NamedTuple):
    name: str
    preset: str
    mode: Mode
    hosts: tuple[str, ...]


RACKS = (
    Rack("r1", "gpu8", "reservable", ("h100-1", "h100-2", "h100-3")),
    Rack("r2", "a100x4", "reservable", ("a100-1",)),
    Rack("r2", "gpu8", "mixed", ("h100-4",)),
    Rack("r3", "t4x4", "mixed", ("t4-1",)),
    Rack("r3", "cpu64", "mixed", ("cpu-1",)),
)

IMAGE = "placeholder"
"""An empty disk. It would boot nothing, but a simulated host boots nothing anyway."""

SHOWCASE = Booking(
    name="demo", gpus=4, cores=12, memory_mib=200 * 1024, align="node", length_s=DAY, image=IMAGE
)


def samples(now: Instant) -> list[Booking]:
    hour = now - now % HOUR
    return [
        Booking(name="demo-finetune", project="language", gpus=8, on=["h100-3"], length_s=6 * HOUR),
        Booking(
            name="demo-sweep", project="vision", gpus=1, count=3, start=hour + 3 * HOUR, length_s=12 * HOUR
        ),
        Booking(
            name="demo-benchmark",
            project="language",
            hosts=2,
            where="rack=r1",
            start=hour + DAY,
            length_s=2 * DAY,
        ),
    ]


@contextmanager
def running_racks(service: Connection, data: Path, stop: threading.Event) -> Iterator[None]:
    with ExitStack() as racks:
        for rack in RACKS:
            # Invited on every run, so that the hosts follow the service to another port.
            token = invite(service, rack.mode, uses=len(rack.hosts))
            racks.enter_context(running_fleet(rack.hosts, PRESETS[rack.preset], data, token, stop))
        yield


def furnish(service: Connection, now: Instant) -> Vm | None:
    """Add whatever the lab lacks, and give the showcase's VM, unless a visitor has left no room for it."""
    for rack in RACKS:
        for host in rack.hosts:
            service.send("PATCH", path("hosts", host), HostChange(properties={"rack": rack.name}))
    if IMAGE not in {image.name for image in fetch_all(service, path("images"), Image)}:
        service.send("PUT", path("images", IMAGE), [bytes(2**20)])

    booked = {lease.name for lease in fetch_all(service, path("leases"), Lease)}
    if SHOWCASE.name not in booked:
        # An earlier run's VM outlives its lease for a while, for the sake of its disk.
        with suppress(NotFound):
            service.send("DELETE", path("vms", SHOWCASE.name))
    for booking in [*samples(now), SHOWCASE]:
        if booking.name not in booked:
            _book(service, booking)
    with suppress(NotFound):
        return service.get(path("vms", SHOWCASE.name), Vm)
    return None


def _book(service: Connection, booking: Booking) -> None:
    """What a visitor made in an earlier run comes first, so a conflict is no failure."""
    if booking.project:
        with suppress(Conflict):
            service.send("POST", path("projects"), NewProject(name=booking.project))
    with suppress(Conflict):
        service.send("POST", path("leases"), booking)
