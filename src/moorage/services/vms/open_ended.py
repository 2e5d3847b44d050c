"""Placing VMs that have no lease, and so need room for ever."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.core.clock import FOREVER, Window
from moorage.core.errors import Conflict
from moorage.core.ledger.claims import Claim, Purpose
from moorage.core.ledger.quota import Use
from moorage.core.requests.request import Request
from moorage.core.scheduler import planner
from moorage.core.scheduler.planner import Draft
from moorage.core.scheduler.refusal import explain
from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.services.catalog import networks
from moorage.services.ledger import lifecycle, quotas, writer
from moorage.services.requests import refusals
from moorage.services.vms import setups, vm_actions
from moorage.services.vms.setups import Setup
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import ImageRecord, VmRecord


class Batch:
    """Alike VMs that are placed one after another, which needs no lock, and then created together."""

    def __init__(self, site: Site, db: Reader, owner: Caller, request: Request, setup: Setup) -> None:
        self._site, self._owner, self._setup = site, owner, setup
        self._request = setups.with_links(db, replace(request, open_ended=True), setup)
        self._draft = Draft(db.fleet, site.terms(db))
        self._seats: list[Claim] = []
        allowance = quotas.allowance_of(db, owner.project_id, user_id=owner.user_id)
        self._allowance = allowance and allowance.for_any_window()

    def __len__(self) -> int:
        return len(self._seats)

    def add(self, db: Reader) -> "Batch":
        """Find room for one more VM, or raise the refusal and leave the batch as it was."""
        before, request, allowance = self._draft, self._request, self._allowance
        blank = Claim(
            self._site.new_id(), Purpose.VM, 0, db.now, FOREVER, {}, project_id=self._owner.project_id
        )
        booked = planner.book(Draft(before.fleet, before.terms), request, [blank], allowance, make_room=False)
        if booked is None:
            raise Conflict.later(lambda: _no_room(before, request))
        networks.require_free_addresses(db, setups.needing_addresses(db, request, self._setup), len(self) + 1)
        if allowance:
            uses = {claim.id: Use.of(claim) for claim in booked.claims.values()}
            if excess := allowance.excess_of(uses):
                raise quotas.refused(allowance, excess)
            self._allowance = allowance.with_uses(uses)
        self._draft = before.followed_by(booked)
        self._seats.append(booked.claims[blank.id])
        return self

    @property
    def draft(self) -> Draft:
        return self._draft

    @property
    def seats(self) -> Sequence[Claim]:
        return self._seats

    def holds_in(self, tx: Writer) -> bool:
        return self._draft.holds_in(tx.fleet, self._site.terms(tx))

    def create(self, tx: Writer, name: str, image: ImageRecord, *, unique: bool = True) -> list[VmRecord]:
        """Create and start the VMs. Several are numbered."""
        site, shape = self._site, self._request.shape
        write_claims(tx, self._owner, self._draft)
        added = vm_actions.add_pending(
            site, tx, self._owner.user_id, name, image, self._seats, shape, self._setup, unique=unique
        )
        lifecycle.advance_hosts(site, tx, self._draft.hosts)
        return added


def write_claims(tx: Writer, owner: Caller, draft: Draft) -> None:
    """Write the claims of new VMs, or refuse them if they exceed their owner's own limits.

    The ledger cannot tell whose these claims are, as their VMs come after them.
    """
    booked = list(draft.claims.values())
    quotas.require_personal(tx, owner.project_id, owner.user_id, booked)
    writer.commit(tx, booked)


def _no_room(draft: Draft, request: Request) -> Conflict:
    window = Window(draft.terms.now, FOREVER)
    error = refusals.refused(request, explain(draft.fleet, request, window, draft.terms), [])
    error.hint = (
        "A VM without a lease needs room for ever, on an on_demand or mixed host. "
        "`moorage book --image` gets one for a set time."
    )
    return error
