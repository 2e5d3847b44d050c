"""What every use case is handed."""

import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from moorage.core.clock import DAY, HOUR, Instant
from moorage.core.ledger.calendar import Terms
from moorage.core.sign_on import SignOn
from moorage.services.base.login_throttle import Throttle
from moorage.services.base.metrics import Meters
from moorage.store.database import Store
from moorage.store.provider_cache import ForestCache
from moorage.store.queue_cache import QueueCache
from moorage.store.quotas import limited_in_size
from moorage.store.streams import Replica
from moorage.store.transactions import Reader
from moorage.wire.authority import fingerprint_of

SYSTEM = "moorage"
"""The actor of what the service does by itself."""


@dataclass(frozen=True, slots=True)
class Policy:
    turnover_gap_s: int = 0
    disk_retention_s: int = 3 * DAY
    retention_limit_s: int = 30 * DAY
    undelete_window_s: int = DAY
    """For how long a deleted or expired disk can be brought back. Zero erases it at once."""
    event_retention_s: int = 0
    """Zero keeps every event, and the same holds for the next two."""
    job_retention_s: int = 30 * DAY
    backup_retention_s: int = 0
    gpu_order: tuple[str, ...] = ()
    offline_after_s: int = 30
    rollout_hosts: int = 4
    """How many hosts take up a change of profile at once."""
    rollout_patience_s: int = 120
    """How long a host that does not answer keeps its turn."""
    ending_notice_s: int = HOUR
    no_show_grace_s: int = 0
    """Zero releases no lease."""
    idle_release_s: int = 0
    """How long a lease's GPUs may do nothing before its owner is warned of a release. Zero releases none."""
    preemption_notice_s: int = 120
    mail_url: str | None = field(default=None, repr=False)
    sign_on: SignOn | None = None
    rate_limit: int = 30_000
    """Requests a minute from one credential, or from one address without. Zero is no limit."""
    queue_limit: int = 1000
    queue_patience_s: int = 20
    streams_per_user: int = 100
    streams_per_host: int = 1000
    copies_per_host: int = 2
    """How many disks one host sends and receives at once."""
    copy_limit_mib_s: int = 400
    """Of each copy. Zero is no limit."""
    copy_rate_mib_s: int = 50
    """The speed with which bookings reckon."""

    @property
    def longest_retention_s(self) -> int:
        """The most that `vm retain` grants at a time. It is never less than what a disk gets unasked."""
        return max(self.retention_limit_s, self.disk_retention_s)


@dataclass(frozen=True, slots=True)
class Site:
    store: Store
    folder: Path
    url: str
    """Where agents and clients reach the service."""
    policy: Policy = Policy()
    new_id: Callable[[], str] = lambda: str(uuid.uuid4())
    heartbeats: dict[int, Instant] = field(default_factory=dict)
    """When each host was last heard from. They come too often to go through the write lock."""
    kept_waiting: set[int] = field(default_factory=set)
    """The hosts whose polls have news, and wait their turn to be told it. Their silence is the service's own."""
    rush: threading.Lock = field(default_factory=threading.Lock)
    """Held while many leases start or end. Polls and most controllers then wait, as they would slow that down."""
    forest: ForestCache = field(default_factory=ForestCache)
    queue: QueueCache = field(default_factory=QueueCache)
    url_is_public: bool = False
    """Whether an operator gave `url`. Otherwise links follow the address that a client used."""
    meters: Meters = field(default_factory=Meters)
    authority: str | None = None
    """The certificate, in PEM, that clients must be told to trust."""
    throttle: Throttle = field(default_factory=Throttle)
    sessions: dict[str, str] = field(default_factory=dict, repr=False)
    """The token that each user's OpenStack logins share. The database holds only its hash."""
    replica: Replica = field(default_factory=lambda: Replica(str(uuid.uuid4())))
    """This process, as the other replicas know it."""

    @property
    def fingerprint(self) -> str | None:
        return fingerprint_of(self.authority) if self.authority else None

    def revision(self) -> int:
        with self.store.read() as db:
            return db.revision

    def terms(self, db: Reader) -> Terms:
        policy = self.policy
        return Terms(
            db.now,
            policy.turnover_gap_s,
            policy.disk_retention_s,
            limited_in_size(db),
            policy.gpu_order,
            policy.preemption_notice_s,
        )
