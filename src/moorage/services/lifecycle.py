"""Starting and ending what is due: claims first, then the VMs in them, then the states of their leases."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from moorage.core import lifecycle
from moorage.core.claims import Claim, ClaimState, Purpose
from moorage.core.clock import Instant
from moorage.core.host import Host
from moorage.services import guests, journal, ledger, reminders
from moorage.services.site import Site
from moorage.store.claims import claims
from moorage.store.leases import LeaseRecord, LeaseState, leases
from moorage.store.transactions import Reader, Writer


def advance_host(site: Site, tx: Writer, host_id: int) -> None:
    advance_hosts(site, tx, [host_id])


def advance_hosts(site: Site, tx: Writer, host_ids: Collection[int]) -> None:
    """Each stage is done for all before the next, so the hosts are read again per stage and not per lease."""
    for host_id in host_ids:
        reminders.spare_unwarned(site, tx, host_id)
    _advance_claims(site, tx, [tx.fleet[host_id] for host_id in host_ids])
    guests.resume_due(site, tx, host_ids)


def _advance_claims(site: Site, tx: Writer, hosts: Sequence[Host]) -> None:
    steps = [(host, step) for host in hosts if (step := lifecycle.advance(host, tx.now)).claims]
    changed = [claim for _, step in steps for claim in step.claims]
    if not changed:
        return
    ledger.commit(tx, changed)
    ledger.bind_all(tx, [(host, step.bound) for host, step in steps])
    guests.start_in_seats(site, tx, [claim for claim in changed if claim.state is ClaimState.HELD])
    for host, step in steps:
        for claim in step.claims:
            if claim.state is ClaimState.BOOKED:
                journal.about_claim(tx, claim, "waiting", f"waits: {claim.waiting}", host=host.name)
    guests.follow(tx, changed)
    settle(tx, {claim.lease_id for claim in changed if claim.lease_id and claim.purpose is Purpose.LEASE})


def settle(tx: Writer, lease_ids: Collection[str]) -> None:
    """Bring the states of these leases into line with their claims and the clock."""
    changed = overtaken(tx, leases.find(tx, id=set(lease_ids))) if lease_ids else []
    leases.save(tx, *changed)
    for lease in changed:
        journal.about_lease(tx, lease, *_NEWS[lease.state])


def overtaken(db: Reader, found: Sequence[LeaseRecord]) -> list[LeaseRecord]:
    """Those of the leases whose state is no longer true, as they should be."""
    seats: dict[str | None, list[Claim]] = defaultdict(list)
    for seat in (
        claims.find(db, lease_id=[lease.id for lease in found], purpose=Purpose.LEASE) if found else ()
    ):
        seats[seat.lease_id].append(seat)
    states = ((lease, state_of(lease, seats[lease.id], db.now)) for lease in found)
    return [replace(lease, state=new, updated_at=db.now) for lease, new in states if new is not lease.state]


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
