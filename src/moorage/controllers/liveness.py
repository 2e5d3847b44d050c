"""Notices hosts that have fallen silent."""

from moorage.core.clock import Instant
from moorage.services.base.site import SYSTEM, Site
from moorage.services.hosts import host_changes
from moorage.store import heartbeats
from moorage.store.transactions import Reader


class Liveness:
    """Marks silent hosts as offline.

    Silence counts only while the service was listening: its restart, its backlog or a jump of its clock blames no host.
    """

    def __init__(self) -> None:
        self._last_tick: Instant | None = None
        self._listening_since: Instant = 0

    def __call__(self, site: Site) -> None:
        with site.store.read() as db:
            if (
                self._last_tick is None
                or not 0 <= db.now - self._last_tick <= site.policy.offline_after_s // 2
            ):
                self._listening_since = db.now
                site.heartbeats.update({host: min(at, db.now) for host, at in site.heartbeats.copy().items()})
            self._last_tick = db.now
            site.heartbeats.update(dict.fromkeys(site.kept_waiting.copy(), db.now))
            if not self._silent(site, db):
                return
        with site.store.write(SYSTEM) as tx:
            if silent := self._silent(site, tx):
                host_changes.mark_offline(site, tx, silent)

    def _silent(self, site: Site, db: Reader) -> list[int]:
        deadline = db.now - site.policy.offline_after_s
        if self._listening_since > deadline:
            return []
        silent = [
            host.id
            for host in db.fleet.values()
            if host.online and site.heartbeats.get(host.id, 0) <= deadline
        ]
        elsewhere = heartbeats.heard_after(db, deadline) if silent else set()
        return [host_id for host_id in silent if host_id not in elsewhere]
