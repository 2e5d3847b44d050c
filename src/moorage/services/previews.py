"""Whether a booking would be accepted, and where it would go. Nothing is written."""

from moorage.core.pools import DEDICATED, Resource, added, total
from moorage.services import booking, offers, vms
from moorage.services.access import Caller
from moorage.services.site import Site
from moorage.wire.leases import Booking
from moorage.wire.pages import Fit


def preview(site: Site, caller: Caller, order: Booking) -> Fit:
    """It plans as `book` does, and raises the same refusal."""
    caller.require_member("book")
    with site.store.read() as db:
        asking = offers.Asking(site, db, caller, order)
        plan = booking.plan_booking(asking)
        if plan is None:
            raise offers.refusal(asking, any_start=order.start == "earliest")
        if order.image:
            vms.require_free_names(db, plan.lease.project_id, vms.numbered(order.name, len(plan.seats)))
        homes = [db.fleet[seat.host_id] for seat in plan.seats]
    amounts = added(seat.amounts for seat in plan.seats)
    return Fit(
        start=plan.lease.start,
        end=plan.lease.end,
        hosts=sorted({host.name for host in homes}),
        simulated=any(host.simulated for host in homes),
        gpus=total(amounts, Resource.GPUS),
        cores=total(amounts, *DEDICATED),
        memory_mib=total(amounts, Resource.MEMORY),
    )
