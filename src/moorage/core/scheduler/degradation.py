"""Which claims a host can no longer serve as they were booked, and why."""

from moorage.core.capacity.pools import MISSING
from moorage.core.clock import Instant, iso
from moorage.core.ledger import foreign_vms, rules
from moorage.core.ledger.claims import Claim, ClaimState
from moorage.core.ledger.host import Host
from moorage.core.scheduler import host_filters


def diagnose(host: Host, now: Instant) -> dict[str, str]:
    """Return, by claim id, why each claim of a host cannot be served as booked.

    A disk's trouble is that of the claim which it follows, as they move together.
    """
    displaced = {}
    for claim_id, breach in rules.displaced(host, now).items():
        claim = host.claim(claim_id)
        if claim and claim.state is not ClaimState.RELEASING:
            displaced[claim.anchor_id or claim.id] = f"{host.name} no longer has room: {breach.shortfall}."
    reasons = ((c.id, _fault(host, c, now) or displaced.get(c.id)) for c in live_claims(host, now))
    return {claim_id: reason for claim_id, reason in reasons if reason}


def live_claims(host: Host, now: Instant) -> list[Claim]:
    """Return the claims that can be in trouble."""
    return [c for c in host.claims if c.occupies and c.end > now and c.state is not ClaimState.RELEASING]


def _fault(host: Host, claim: Claim, now: Instant) -> str | None:
    if claim.preemptible and not claim.started:
        return None  # It has no host yet but in name.
    if host.down:
        return f"{host.name} is {host.state}."
    for outage in () if claim.preemptible else host.outages:
        if outage.overlaps(claim.window.from_(now)):
            return f"{host.name} has an outage from {iso(outage.start)} to {iso(outage.end)}."
    if missing := [
        f"{amount} of its {pool}" for pool, amount in claim.amounts.items() if pool.variant == MISSING
    ]:
        return f"{host.name} is missing {' and '.join(missing)}."
    if clash := foreign_vms.clash(host, claim):
        return clash
    if claim.exclusive and host.inventory.gpu_count < claim.booked_gpus:
        return f"{host.name} offers {host.inventory.gpu_count} of the {claim.booked_gpus} GPUs that it had."
    if claim.promise and not claim.started:
        for condition in host_filters.lasting(claim.promise, quoted=False):
            if not condition.holds(host):
                return (
                    f"{host.name} no longer suits: {condition.failure}. {condition.why(host) or ''}".rstrip()
                )
    return _outside_its_group(host, claim)


def _outside_its_group(host: Host, claim: Claim) -> str | None:
    shape = claim.promise.shape if claim.promise else None
    if shape is None or not (shape.same_switch or shape.linked):
        return None
    broken = host.inventory.grouping.broken_promise(
        claim.amounts, same_switch=shape.same_switch, linked=shape.linked
    )
    return broken and f"The GPU groups of {host.name} have changed, and {broken}."
