"""Virtual machines."""

from typing import Literal

from moorage.core.layout import Cell, CpuTopology, Passthrough, Vcpu
from moorage.core.policies import Pinning
from moorage.wire.base import Line, Name, Reply, Time
from moorage.wire.leases import Wish

VmState = Literal["pending", "starting", "running", "stopped", "error"]


class NewVm(Wish):
    """A VM inside a lease, or without `lease` an open-ended one. In a lease, no size means a whole copy."""

    name: Name
    image: Line
    lease: Line | None = None


class Vm(Reply):
    id: str
    name: str
    project: str
    user: str
    state: VmState
    detail: str | None
    """What the VM is waiting for, or why it failed."""
    host: str
    simulated: bool
    lease: str | None
    lease_id: str | None
    image: str
    address: str | None
    memory_mib: int
    page_size_kib: int | None
    disk_gib: int
    disk_kept_until: Time | None
    topology: CpuTopology | None
    pinning: Pinning
    asked_topology: CpuTopology | None
    """It differs from `topology` where the policy overrode it."""
    vcpus: list[Vcpu]
    """Empty while the VM holds no hardware: before its lease starts, and after it ends."""
    cells: list[Cell]
    emulator_cpus: list[int]
    devices: list[Passthrough]
    created_at: Time
