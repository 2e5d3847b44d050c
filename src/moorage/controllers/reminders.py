"""Warns of what is about to end, and releases no-shows."""

from moorage.controllers.batches import in_batches
from moorage.services import no_shows, reminders
from moorage.services.site import Site


def tick(site: Site) -> None:
    with site.store.read() as db:
        leases, disks = reminders.leases_due(site, db), reminders.disks_due(site, db)
        idle = [lease.id for lease in no_shows.due(site, db)]
    in_batches(site, leases, reminders.warn_of_end)
    in_batches(site, disks, reminders.warn_of_deletion)
    in_batches(site, idle, lambda tx, lease_id: no_shows.pursue(site, tx, lease_id))
