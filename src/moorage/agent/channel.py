"""What an agent does inside its running guests: it keeps their keys current, warns of the end, and asks for GPU use.

Each of these is a short shell script that the guest's relay runs. A guest that does not answer, or answers
nonsense, only goes without them.
"""

import asyncio
import math
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from moorage.agent.hypervisor import Hypervisor
from moorage.agent.seed import keys_script
from moorage.agent.streams.event_loop import Spawn
from moorage.client.commands import outcome_of
from moorage.client.connection import Connection, path
from moorage.core.clock import DAY, HOUR, MINUTE, Clock
from moorage.core.errors import MoorageError, NotFound
from moorage.core.guests.commands import Command, Outcome, Script
from moorage.core.guests.end_warning import preemption_script, warning_script
from moorage.core.guests.gpu_use import REPORT_S, SAMPLE, SAMPLE_S, GpuReading, parse_sample, summarise
from moorage.wire.agent import DesiredVm
from moorage.wire.gpu_use import GpuLoad, GpuReport, MeasuredVm

WARN_BEFORE_S = (HOUR, 10 * MINUTE, MINUTE)
"""Counted back from the moment at which the guest is asked to shut down."""
RETRY_S = 10
SCRIPT_S = 30
"""Without its persistence daemon, nvidia-smi takes a second or two for each GPU."""

_Warning = tuple[int, int]
"""The time of the shutdown, and one of `WARN_BEFORE_S`, or zero for a preemption."""


@dataclass(slots=True)
class _Guest:
    visiting: bool = False
    visit_at: float = -math.inf
    tried: tuple[tuple[str, ...], _Warning | None] | None = None
    """The keys and the warning of the last visit. A change of either does not wait for the next."""
    warned: _Warning | None = None
    sampled_at: float | None = None
    samples: deque[tuple[float, tuple[GpuReading, ...]]] = field(
        default_factory=lambda: deque(maxlen=DAY // SAMPLE_S)
    )
    """Not reported yet, each with the seconds that it stands for."""
    reported: bool = False


class Channel:
    """Visits each running guest once a minute. Call its methods from one thread."""

    def __init__(self, hypervisor: Hypervisor, connection: Connection, clock: Clock) -> None:
        self._hypervisor, self._connection, self._clock = hypervisor, connection, clock
        self._guests: dict[str, _Guest] = {}
        self._running: set[str] = set()
        self._reported_at = self._failed_at = -math.inf

    def visit(self, running: Iterable[DesiredVm], spawn: Spawn) -> None:
        """Begin the visits that are due. They need no service, so a host that is cut off still warns."""
        now, vms = self._clock(), {vm.id: vm for vm in running}
        self._running = set(vms)
        self._guests = {
            vm_id: guest for vm_id, guest in self._guests.items() if vm_id in vms or guest.samples
        }
        for vm in vms.values():
            guest, warning = self._guests.setdefault(vm.id, _Guest()), _warning_due(vm, now)
            is_due = not now < guest.visit_at <= now + SAMPLE_S or guest.tried != (vm.keys, warning)
            if is_due and not guest.visiting:
                guest.visiting, guest.tried = True, (vm.keys, warning)
                spawn(self._visit(vm, guest, warning))

    def report(self) -> None:
        """Send what was measured, if it is time. A guest's first sample and its last do not wait."""
        now = self._clock()
        taken = {vm_id: samples for vm_id, guest in self._guests.items() if (samples := guest.samples.copy())}
        urgent = any(vm_id not in self._running or not self._guests[vm_id].reported for vm_id in taken)
        is_time = urgent or abs(now - self._reported_at) >= REPORT_S
        if not (taken and is_time) or abs(now - self._failed_at) < SAMPLE_S:
            return
        report = GpuReport(vms=[_measured(vm_id, samples) for vm_id, samples in taken.items()])
        self._failed_at = now
        with suppress(NotFound):  # An older service has no such route.
            self._connection.send("POST", path("agent", "gpu-use"), report)
        self._reported_at, self._failed_at = now, -math.inf
        for vm_id, samples in taken.items():
            self._guests[vm_id].reported = True
            for _ in samples:
                self._guests[vm_id].samples.popleft()

    async def _visit(self, vm: DesiredVm, guest: _Guest, warning: _Warning | None) -> None:
        began, answered = self._clock(), False
        try:
            with suppress(MoorageError, TimeoutError):
                if warning and warning != guest.warned:
                    script = preemption_script if vm.preempted else warning_script
                    await self._run(vm, script(vm.name, warning[0], began), as_root=True)
                    guest.warned = warning
            with suppress(MoorageError, TimeoutError):
                # At every visit, since a guest that reboots by itself goes back to the keys of its seed.
                await self._run(vm, keys_script(vm))
                answered = True
            with suppress(MoorageError, TimeoutError):
                self._note(guest, parse_sample((await self._run(vm, SAMPLE, as_root=True)).output), began)
                answered = True
        finally:
            settled = answered and (guest.warned == warning or not vm.preempted)
            guest.visit_at = self._clock() + (SAMPLE_S if settled else RETRY_S)
            guest.visiting = False

    def _note(self, guest: _Guest, readings: tuple[GpuReading, ...], now: float) -> None:
        """A sample stands for the time since the one before. After a gap, such as a reboot, it stands for none."""
        since_s = math.inf if guest.sampled_at is None else now - guest.sampled_at
        guest.sampled_at = now if readings else None
        if readings:
            guest.samples.append((since_s if 0 < since_s <= 2 * SAMPLE_S else 0, readings))

    async def _run(self, vm: DesiredVm, script: Script, *, as_root: bool = False) -> Outcome:
        async with asyncio.timeout(SCRIPT_S), self._hypervisor.dial(vm, Command(script.argv, as_root)) as end:
            return await outcome_of(script, end)


def _warning_due(vm: DesiredVm, now: float) -> _Warning | None:
    if vm.preempted:
        return vm.shutdown_at or 0, 0
    if vm.shutdown_at is None or vm.shutdown_at <= now:
        return None
    passed = [before_s for before_s in WARN_BEFORE_S if vm.shutdown_at - before_s <= now]
    return (vm.shutdown_at, min(passed)) if passed else None


def _measured(vm_id: str, samples: deque[tuple[float, tuple[GpuReading, ...]]]) -> MeasuredVm:
    """If the number of GPUs has changed, only the samples that agree with the latest count."""
    alike = [(seconds, readings) for seconds, readings in samples if len(readings) == len(samples[-1][1])]
    return MeasuredVm(
        id=vm_id,
        seconds=min(DAY, round(sum(seconds for seconds, _ in alike))),
        gpus=[GpuLoad(**asdict(gpu)) for gpu in summarise([readings for _, readings in alike])],
    )
