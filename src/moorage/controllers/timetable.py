"""Starts and ends what is due."""

from moorage.controllers.batches import in_batches
from moorage.core.claims import Purpose
from moorage.core.clock import Instant
from moorage.core.lifecycle import advance
from moorage.services import lifecycle
from moorage.services.site import Site
from moorage.store import claims, leases


def tick(site: Site) -> Instant | None:
    with site.store.read() as db:
        hosts = filter(None, map(db.fleet.get, claims.hosts_due(db, db.now)))
        due = [host.id for host in hosts if advance(host, db.now).claims]
        wake_at = claims.next_due(db, db.now)
    in_batches(site, due, lambda tx, host_id: lifecycle.advance_host(site, tx, host_id))

    # A lease follows its claims. These are the ones that have none left to follow.
    with site.store.read() as db:
        overtaken = [
            lease.id
            for lease in leases.due(db, db.now)
            if lifecycle.state_of(
                lease, claims.claims.find(db, lease_id=lease.id, purpose=Purpose.LEASE), db.now
            )
            is not lease.state
        ]
    in_batches(site, overtaken, lambda tx, lease_id: lifecycle.settle(tx, [lease_id]))
    return wake_at
