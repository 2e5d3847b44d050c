"""Every controller, and how often it runs."""

from collections.abc import Callable
from dataclasses import dataclass

from moorage.controllers import (
    drains,
    drift,
    jobs,
    lifecycle,
    liveness,
    machine_sets,
    outbox,
    preemption,
    pruning,
    queue,
    reminders,
    replicas,
    rescheduling,
    rollout,
    series,
)
from moorage.core.clock import Instant
from moorage.services.agents import copies
from moorage.services.base.site import Site
from moorage.services.identity import sign_on
from moorage.services.vms import consoles, saving, vm_streams


@dataclass(frozen=True, slots=True)
class Controller:
    name: str
    tick: Callable[[Site], Instant | None]
    """May return a time at which it is needed sooner than its period."""
    period_s: float
    after_writes: bool = False
    """Also runs as soon as anything has been committed."""
    pressing: bool = False
    """Goes on while many leases start, which the others wait for."""


def controllers() -> list[Controller]:
    return [
        Controller("replicas", replicas.Replicas(), 0.2, pressing=True),
        Controller("timetable", lifecycle.tick, 0.5, after_writes=True, pressing=True),
        Controller("evictions", preemption.Evictions(), 0.5, pressing=True),
        Controller("healing", drift.Drift(), 0.5),
        Controller("liveness", liveness.Liveness(), 1, pressing=True),
        Controller("machine-sets", machine_sets.MachineSets(), 0.5),
        Controller("rescue", rescheduling.Rescheduling(), 2),
        Controller("queue", queue.Queue(), 0.2),
        Controller("gaps", preemption.GapFilling(), 0.5),
        Controller("series", series.SeriesUpkeep(), 2),
        Controller("drains", drains.tick, 2),
        Controller("rollout", rollout.Rollout(), 0.5),
        Controller("reminders", reminders.tick, 1),
        Controller("saves", saving.tick, 1),
        Controller("jobs", jobs.Jobs(), 0.5),
        Controller("old-jobs", pruning.old_jobs, 600),
        Controller("old-events", pruning.OldEvents(), 3600),
        Controller("old-backups", pruning.old_backups, 3600),
        Controller("consoles", consoles.sweep, 60),
        Controller("streams", vm_streams.sweep, 10),
        Controller("copies", copies.tick, 0.5),
        Controller("sign-on", sign_on.recheck, 2),
        Controller("outbox", outbox.tick, 1),
    ]
