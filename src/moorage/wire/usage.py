"""What was booked, against what was used."""

from moorage.wire.base import Reply


class Usage(Reply):
    """Of one user's leases and open-ended VMs in one project. Used is what running VMs held."""

    project: str
    user: str | None
    gpu_hours_booked: float
    gpu_hours_used: float
    core_hours_booked: float
    core_hours_used: float
    hosts: list[str]
