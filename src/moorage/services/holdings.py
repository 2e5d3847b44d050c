"""The leases and VMs that one person has, or that they may see."""

from moorage.services import leases, vms
from moorage.services.access import Caller
from moorage.services.site import Site
from moorage.store.leases import LIVE, last_ended
from moorage.store.leases import leases as lease_rows
from moorage.store.vms import vms as vm_rows
from moorage.wire.pages import Holdings

MOST_LISTED = 500
MOST_ENDED = 10


def list_holdings(
    site: Site, caller: Caller, *, own: bool, after_lease: str | None = None, after_vm: str | None = None
) -> Holdings:
    """The ended leases are always the caller's own."""
    mine = {**caller.scope, "user_id": caller.user_id}
    whose = mine if own else caller.scope
    with site.store.read() as db:
        live = lease_rows.page(db, MOST_LISTED + 1, after_lease, state=LIVE, **whose)
        guests = vm_rows.page(db, MOST_LISTED + 1, after_vm, deleted=False, **whose)
        return Holdings(
            leases=leases.views(db, sorted(live[:MOST_LISTED], key=lambda lease: lease.start)),
            ended=leases.views(db, last_ended(db, caller.user_id, MOST_ENDED, **caller.scope)),
            vms=vms.views(db, guests[:MOST_LISTED]),
            more_leases_after=live[-2].id if len(live) > MOST_LISTED else None,
            more_vms_after=guests[-2].id if len(guests) > MOST_LISTED else None,
        )


def lease_names(site: Site, caller: Caller) -> set[str]:
    """Those that a new lease in the caller's project cannot have."""
    with site.store.read() as db:
        return {lease.name for lease in lease_rows.find(db, project_id=caller.project_id, state=LIVE)}
