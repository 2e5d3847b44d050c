"""The leases and VMs that one person has, or that they may see."""

from moorage.services import leases, vms
from moorage.services.access import Caller
from moorage.services.site import Site
from moorage.store.leases import LIVE, LeaseState
from moorage.store.leases import leases as lease_rows
from moorage.store.vms import vms as vm_rows
from moorage.wire.pages import Holdings

MOST_LISTED = 500
MOST_ENDED = 10


def list_holdings(site: Site, caller: Caller, *, own: bool) -> Holdings:
    """The ended leases are always the caller's own."""
    mine = {**caller.scope, "user_id": caller.user_id}
    whose = mine if own else caller.scope
    with site.store.read() as db:
        live = lease_rows.page(db, MOST_LISTED + 1, None, state=LIVE, **whose)
        guests = vm_rows.page(db, MOST_LISTED + 1, None, deleted=False, **whose)
        ended = sorted(lease_rows.find(db, state=LeaseState.ENDED, **mine), key=lambda each: -each.updated_at)
        return Holdings(
            leases=leases.views(db, sorted(live[:MOST_LISTED], key=lambda lease: lease.start)),
            ended=leases.views(db, ended[:MOST_ENDED]),
            vms=vms.views(db, guests[:MOST_LISTED]),
            complete=max(len(live), len(guests)) <= MOST_LISTED,
        )


def lease_names(site: Site, caller: Caller) -> set[str]:
    """Those that a new lease in the caller's project cannot have."""
    with site.store.read() as db:
        return {lease.name for lease in lease_rows.find(db, project_id=caller.project_id, state=LIVE)}
