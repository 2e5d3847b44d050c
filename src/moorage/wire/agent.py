"""The agent protocol: an agent pulls its host's whole desired state, and reports all that it sees.

POST /v1/agent/join                 Join -> Joined; the bearer token is the invitation's secret
GET  /v1/agent/desired              ?epoch=&revision=&wait= -> DesiredState, or 204 when nothing is newer
POST /v1/agent/recollection         Recollection -> 204; when a desired state says `recall`
POST /v1/agent/report               Report -> 204
POST /v1/agent/gpu-use              GpuReport -> 204; see `moorage.wire.gpu_use`
PUT  /v1/agent/tasks/{vm}           TaskReport -> 204; see `moorage.wire.jobs`
GET  /v1/agent/tasks/{vm}/folder    the archive of a job's folder
PUT  /v1/agent/consoles/{vm}        ConsoleTail -> 204
GET  /v1/agent/images/{sha256}      the image's bytes
PUT  /v1/agent/saves/{save}         ?sha256=, and the flat disk's bytes -> 204
POST /v1/agent/saves/{save}/failure SaveFailure -> 204
WS   /v1/streams                    for each call or copy in a desired state; see `moorage.wire.streams`
"""

import base64
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field

from moorage.core.capacity.capabilities import Capabilities, Capability
from moorage.core.capacity.topology import Machine
from moorage.core.errors import Invalid
from moorage.core.guests.console import TAIL_BYTES
from moorage.core.guests.images import DEFAULT_LOGIN_USER, Firmware
from moorage.core.guests.layout import Layout
from moorage.core.guests.options import GuestOptions
from moorage.wire.base import HostName, Reply, Time
from moorage.wire.jobs import DesiredTask
from moorage.wire.mounts import GuestMount
from moorage.wire.moves import Bytes, CopyReport
from moorage.wire.streams import Call
from moorage.wire.tuning import Tuning, TuningReport

POLL_SECONDS = 15
"""The longest that a poll waits. Each poll is also the host's heartbeat."""

MOST_REASON_CHARACTERS = 500
STARTED_FIRST = "The VM was started before its disk had been read."

Address = Annotated[str, Field(pattern="^[0-9a-f.:]{2,45}$")]
LoginUser = Annotated[str, Field(pattern="^[a-z_][a-z0-9_-]{0,31}$")]

_JOIN_PREFIX = "join."


class JoinToken(Reply):
    """All that a new agent needs, as one word to paste."""

    url: str
    secret: str
    fingerprint: str | None = None
    """Of the service's own authority, if it has one. The agent then trusts no other."""

    def encode(self) -> str:
        content = self.model_dump_json(exclude_none=True).encode()
        return _JOIN_PREFIX + base64.urlsafe_b64encode(content).decode().rstrip("=")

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
    pins: bool = True
    """Otherwise its guests' vCPUs and memory go wherever the kernel puts them."""
    preflight: list[Check] = Field(default_factory=list)
    agent_version: str
    capabilities: Capabilities | None = None
    """None from agents of release 0.1. `runs_vms`, `passes_devices` and `pins` repeat it for services of then."""
    stuck: str | None = None
    """A sentence about a call to the hypervisor that does not return."""

    @classmethod
    def of(
        cls, machine: Machine, capabilities: Capabilities, preflight: list[Check], version: str, **flags: bool
    ) -> Self:
        return cls(
            machine=machine,
            runs_vms=capabilities.has(Capability.VMS),
            passes_devices=capabilities.has(Capability.DEVICES),
            pins=capabilities.has(Capability.PINNING),
            preflight=preflight,
            agent_version=version,
            capabilities=capabilities,
        ).model_copy(update=flags)


class Join(Reply):
    name: HostName
    credential: Annotated[str, Field(min_length=32, max_length=255)]
    """Made and saved by the agent before it asks, so that a join whose answer was lost can be repeated."""
    replaces: Annotated[str, Field(max_length=255)] | None = None
    """The credential that it had, if it has joined before."""
    facts: Facts


class Joined(Reply):
    name: str


class ImageFile(Reply):
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    format: Literal["qcow2", "raw"]
    size_bytes: int
    firmware: Firmware = "any"
    """What it can boot by."""
    saved: bool = False
    """It was a VM's disk. A guest that starts from it gives up that VM's identity."""


class Interface(Reply):
    mac: Annotated[str, Field(pattern="^[0-9a-f]{2}(:[0-9a-f]{2}){5}$")]
    bridge: str | None = None
    vlan: int | None = None
    libvirt_network: str | None = None
    """With neither this nor a bridge: libvirt's network `default` if it runs here, and else no interface."""
    address: str | None = None
    """With its prefix length, as in 192.0.2.7/24. None asks DHCP."""
    gateway: str | None = None
    dns: tuple[str, ...] = ()
    anti_spoofing: bool = False
    """The guest may use only this MAC and its own addresses, if the host can see to that."""
    virtual_function: str | None = None
    """The PCI address of the passed device that is this card, in place of one on the bridge."""
    trusted: bool = False
    """Of a virtual function."""


class DesiredVm(Reply):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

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
    preempted: bool = False
    """It is stopped to give way. Its users are told so, and their processes get SIGTERM at once."""
    generation: Annotated[int, Field(ge=0)] = 0
    """Each has a fresh disk. Those of earlier ones are removed once it has started."""
    interfaces: tuple[Interface, ...] = ()
    mounts: tuple[GuestMount, ...] = ()
    login_user: LoginUser = DEFAULT_LOGIN_USER
    keys: tuple[Annotated[str, Field(pattern="^[a-z0-9@.-]+ [A-Za-z0-9+/=]+$")], ...] = ()
    user_data: Annotated[bytes, Field(repr=False)] = b""
    task: DesiredTask | None = None
    options: GuestOptions | None = None
    memo: str = ""
    """The service's note to itself, for the day that it has lost the VM. The agent only keeps it."""

    @property
    def instance(self) -> str:
        return instance_of(self.id, self.generation)


def instance_of(vm_id: str, generation: int) -> str:
    """What cloud-init calls an instance: a guest with one disk and one set of host keys."""
    return f"{vm_id}-{generation}"


class CopyOrder(Reply):
    """Asks an agent to send or to receive the disk of a VM that is off."""

    vm: DesiredVm
    """For the receiver: as the VM will be once it is that host's."""
    sends: bool
    stream: str | None
    """The try to make now. Without one, the receiver only keeps what it has so far."""
    limit_mib_s: int = 0


class DesiredSave(Reply):
    """A disk to flatten and to upload, as it is after this boot of its VM."""

    id: Annotated[str, Field(pattern="^[0-9a-f-]{36}$")]
    vm: str
    boot: int
    limit_mib_s: int = 0
    """Of the upload. Zero is no limit."""


class SaveFailure(Reply):
    reason: Annotated[str, Field(max_length=MOST_REASON_CHARACTERS)]


class DesiredState(Reply):
    epoch: str
    """Names the database. Revisions can be compared only within one epoch."""
    revision: int
    vms: list[DesiredVm] = Field(default_factory=list)
    tombstones: list[str] = Field(default_factory=list)
    """VMs to remove with their disks. No other VM is ever deleted."""
    images: list[ImageFile] = Field(default_factory=list)
    """Images that leases will soon need here."""
    folders: list[str] = Field(default_factory=list)
    """Those of the site's mounts. The agent says in its capabilities which of them the host has."""
    tuning: Tuning | None = None
    calls: list[Call] = Field(default_factory=list)
    """Streams that wait for this agent."""
    copies: list[CopyOrder] = Field(default_factory=list)
    saves: list[DesiredSave] = Field(default_factory=list)
    recall: bool = False
    """The service may have forgotten things. This state is not to be taken up, but answered with a `Recollection`."""


class Recollection(Reply):
    """What a host was last told."""

    epoch: str | None
    revision: int
    vms: list[DesiredVm]
    present: list[str]
    """The VMs of which a domain or a disk exists, but for those that it was told to delete."""


class SeenVm(Reply):
    """A VM of Moorage's of which a domain or a disk exists, or which the agent is working on."""

    id: str
    state: Literal["starting", "running", "stopped", "error"]
    """`stopped` and `error` promise that no process of the VM is left, and none is on its way."""
    boot: int
    """The latest boot that was begun."""
    error: str | None = None
    address: Address | None = None
    """Of its first interface, where the host has learnt it."""
    networked: bool = True
    """False if it runs without any network card."""


class ConsoleTail(Reply):
    """The end of what a guest has written. It goes apart from reports, as it changes nothing."""

    generation: Annotated[int, Field(ge=0)]
    text: Annotated[str, Field(max_length=TAIL_BYTES)]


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
    copies: list[CopyReport] = Field(default_factory=list)
    disk_bytes: dict[str, Annotated[Bytes, Field(lt=2**50)]] = Field(default_factory=dict)
    """What the disks of the VMs that are off take on the host."""
