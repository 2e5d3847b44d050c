"""Starting and ending what is due: claims first, then the VMs in them, then the states of their leases."""

from collections.abc import Collection
from dataclasses import replace

from moorage.core import lifecycle
from moorage.core.claims import Claim, ClaimState, Purpose
from moorage.core.clock import Instant
from moorage.services import guests, journal, ledger, reminders
from moorage.services.site import Site
from moorage.store.claims import claims
from moorage.store.leases import LeaseRecord, LeaseState, leases
from moorage.store.transactions import Writer


def advance_host(site: Site, tx: Writer, host_id: int) -> None:
    reminders.spare_unwarned(site, tx, host_id)
    _advance_claims(site, tx, host_id)
    guests.resume_due(site, tx, host_id)


def _advance_claims(site: Site, tx: Writer, host_id: int) -> None:
    host = tx.fleet[host_id]
    step = lifecycle.advance(host, tx.now)
    if not step.claims:
        return
    ledger.commit(tx, step.claims)
    ledger.bind(tx, host, step.bound)
    for claim in step.claims:
        if claim.state is ClaimState.HELD:
            guests.start_in_seat(site, tx, claim)
        elif claim.state is ClaimState.BOOKED:
            journal.about_claim(tx, claim, "waiting", f"waits: {claim.waiting}", host=host.name)
    guests.follow(tx, step.claims)
    settle(tx, {claim.lease_id for claim in step.claims if claim.lease_id and claim.purpose is Purpose.LEASE})


def settle(tx: Writer, lease_ids: Collection[str]) -> None:
    """Bring the states of these leases into line with their claims and the clock."""
    if not lease_ids:
        return
    seats = claims.find(tx, lease_id=set(lease_ids), purpose=Purpose.LEASE)
    for lease in leases.find(tx, id=set(lease_ids)):
        state = state_of(lease, [seat for seat in seats if seat.lease_id == lease.id], tx.now)
        if state is not lease.state:
            leases.save(tx, replace(lease, state=state, updated_at=tx.now))
            verb, predicate = _NEWS[state]
            journal.about_lease(tx, lease, verb, predicate)


_NEWS = {
    LeaseState.ACTIVE: ("started", "started"),
    LeaseState.ENDING: ("ending", "is over, and waits for its guests to stop"),
    LeaseState.ENDED: ("ended", "ended"),
}


def state_of(lease: LeaseRecord, seats: Collection[Claim], now: Instant) -> LeaseState:
    if lease.state in (LeaseState.ENDING, LeaseState.ENDED) or lease.end <= now:
        return LeaseState.ENDING if any(seat.started for seat in seats) else LeaseState.ENDED
    if lease.start <= now and (not seats or any(seat.started for seat in seats)):
        return LeaseState.ACTIVE
    return lease.state
