"""The agent protocol: an agent pulls its host's whole desired state, and reports all that it sees.

POST /v1/agent/join                 Join -> Joined; the bearer token is the invitation's secret
GET  /v1/agent/desired              ?epoch=&revision=&wait= -> DesiredState, or 204 when nothing is newer
POST /v1/agent/report               Report -> 204
GET  /v1/agent/images/{sha256}      the image's bytes
"""

import base64
from typing import Annotated, Literal, Self

from pydantic import Field

from moorage.core.errors import Invalid
from moorage.core.layout import Layout
from moorage.core.topology import Machine
from moorage.wire.base import HostName, Reply, Time
from moorage.wire.tuning import Tuning, TuningReport

POLL_SECONDS = 10
"""The longest that a poll waits. Each poll is also the host's heartbeat."""

_JOIN_PREFIX = "join."


class JoinToken(Reply):
    """All that a new agent needs, as one word to paste."""

    url: str
    secret: str

    def encode(self) -> str:
        return _JOIN_PREFIX + base64.urlsafe_b64encode(self.model_dump_json().encode()).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(
                base64.urlsafe_b64decode(text.strip().removeprefix(_JOIN_PREFIX) + "==")
            )
        except ValueError:
            raise Invalid(
                "join.malformed",
                "That is not a join token, or part of it was cut off.",
                "Run `moorage host invite` and paste the whole token.",
            ) from None


class Check(Reply):
    """One line of the agent's preflight."""

    name: str
    ok: bool
    detail: str
    remedy: str | None = None


class Facts(Reply):
    """What the host is, and what its agent can do with it."""

    machine: Machine
    simulated: bool = False
    read_only: bool = False
    runs_vms: bool
    passes_devices: bool
    preflight: list[Check] = Field(default_factory=list)
    agent_version: str


class Join(Reply):
    name: HostName
    credential: Annotated[str, Field(min_length=32, max_length=255)]
    """Made and saved by the agent before it asks, so that a join whose answer was lost can be repeated."""
    facts: Facts


class Joined(Reply):
    name: str


class ImageFile(Reply):
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    format: Literal["qcow2", "raw"]
    size_bytes: int


class DesiredVm(Reply):
    id: Annotated[str, Field(pattern="^[0-9a-f-]{36}$")]
    name: str
    running: bool
    boot: int
    """Rises with each start or reboot that is asked for. Each boot is tried once, so a guest that powers
    itself off, or fails to start, stays off until the next."""
    layout: Layout | None
    """None once the VM holds no hardware: only its disk is left."""
    image: ImageFile
    disk_gib: int
    shutdown_at: Time | None
    """When to ask the guest to shut down."""
    not_after: Time | None
    """When to stop it by force, whether or not the service can be reached."""


class DesiredState(Reply):
    epoch: str
    """Names the database. Revisions can be compared only within one epoch."""
    revision: int
    vms: list[DesiredVm] = Field(default_factory=list)
    tombstones: list[str] = Field(default_factory=list)
    """VMs to remove with their disks. Nothing else is ever deleted."""
    images: list[ImageFile] = Field(default_factory=list)
    """Images that leases will soon need here."""
    tuning: Tuning | None = None


class SeenVm(Reply):
    """A VM of Moorage's of which a domain or a disk exists, or which the agent is working on."""

    id: str
    state: Literal["starting", "running", "stopped", "error"]
    """`stopped` and `error` promise that no process of the VM is left, and none is on its way."""
    boot: int
    """The latest boot that was begun."""
    error: str | None = None
    address: str | None = None


class ForeignVm(Reply):
    """A running domain that is not Moorage's, with the hardware that it holds."""

    name: str
    cpus: list[int] = Field(default_factory=list)
    """Only CPUs that it is pinned to."""
    devices: list[str] = Field(default_factory=list)


class Report(Reply):
    epoch: str | None
    revision: int
    """The desired state that the agent had taken up before it looked. It will never act on an older one."""
    facts: Facts
    vms: list[SeenVm] | None
    """None when the hypervisor cannot be asked, which says nothing about what is running."""
    foreign: list[ForeignVm] = Field(default_factory=list)
    tuning: TuningReport | None = None
    """None until the agent has acted on a `Tuning`, which says nothing about the host."""
