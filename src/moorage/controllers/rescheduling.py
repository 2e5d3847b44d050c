"""Looks again for room for claims that are degraded or kept waiting, as room comes and goes.

It also looks at every host that has changed, in case a writer did not call `hosts_changed`.
"""

from functools import partial

from moorage.controllers.batches import in_batches
from moorage.controllers.host_watch import HostWatch
from moorage.core.clock import Instant
from moorage.core.ledger.host import Host
from moorage.core.scheduler import degradation
from moorage.services.base.site import Site
from moorage.services.ledger import capacity, rescheduling
from moorage.store import claims


class Rescheduling:
    """A host where a lease is late is tried at every tick. The others take turns, if they are too many."""

    def __init__(self) -> None:
        self._watch = HostWatch()
        self._tried: set[int] = set()

    def __call__(self, site: Site) -> None:
        with site.store.read() as db:
            due = filter(None, map(db.fleet.get, claims.hosts_due(db, db.now)))
            late = [host.id for host in due if any(claim.waiting for claim in host.claims)]
            changed = self._watch.find(db.fleet, partial(_is_uneasy, now=db.now))
            uneasy = {*claims.hosts_in_trouble(db), *changed} & db.fleet.keys()
            turn = rescheduling.next_round(db.fleet, uneasy - self._tried)
            self._tried = {*self._tried, *turn} if uneasy - {*self._tried, *turn} else set()
            hopeful = [key for key in sorted({*late, *turn}) if rescheduling.would_help(site, db, key)]
        in_batches(site, hopeful, lambda tx, host_id: capacity.hosts_changed(site, tx, [host_id]))


def _is_uneasy(host: Host, now: Instant) -> bool:
    return bool(host.claims if host.down else degradation.diagnose(host, now))
