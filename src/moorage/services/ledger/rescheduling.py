"""After a host has lost or regained something: move what can move, and mark what cannot."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from moorage.core.clock import FOREVER, Instant
from moorage.core.ledger.binding import PREEMPTING
from moorage.core.ledger.calendar import PATIENCE_S
from moorage.core.ledger.claims import Claim, ClaimState
from moorage.core.ledger.host import Fleet, Host
from moorage.core.profiles import rollout
from moorage.core.scheduler import degradation
from moorage.core.scheduler.planner import Draft, relocate
from moorage.services.base import event_log
from moorage.services.base.owners import owners_of
from moorage.services.base.site import Site
from moorage.services.ledger import moving, private_networks, writer
from moorage.store.identity import project_names, users
from moorage.store.transactions import Reader, Writer
from moorage.wire.outages import Hit

FEW_CLAIMS = 25
"""To find new places for this many claims under the lock costs less than to write everything twice."""
MOST_HOSTS_SEARCHED = 10_000
"""In one round of moves that nobody asked for. The search for each claim's new place reads the whole fleet."""


@dataclass(frozen=True, slots=True)
class Affected:
    claim: Claim
    reason: str
    moved_to: str | None


@dataclass(frozen=True, slots=True)
class Moves:
    """What is to become of the claims that are in trouble on some hosts."""

    draft: Draft
    affected: Sequence[Affected]
    remarked: Sequence[Claim]
    """Those that stay, and whose trouble is new or over."""


def next_round(fleet: Fleet, host_ids: Iterable[int]) -> list[int]:
    """Return as many of these hosts as one round may clear, beginning with the one whose next claim starts first."""

    def next_start(host_id: int) -> Instant:
        starts = (claim.start for claim in fleet[host_id].claims if claim.state is ClaimState.BOOKED)
        return min(starts, default=FOREVER)

    return heapq.nsmallest(max(1, MOST_HOSTS_SEARCHED // max(1, len(fleet))), host_ids, key=next_start)


def plan_moves(blank: Draft, host_ids: Collection[int]) -> Moves:
    """Seek a new place for every claim in trouble on these hosts, one after another. This needs no lock."""
    draft, affected = blank, []
    for host_id in host_ids:
        for claim_id, reason in _uneasy(draft.host(host_id), blank.terms.now).items():
            if claim := draft.host(host_id).claim(claim_id):
                moved = relocate(Draft(draft.fleet, blank.terms), claim)
                target = draft.host(moved.claims[claim_id].host_id).name if moved else None
                draft = draft.followed_by(moved) if moved else draft
                affected.append(Affected(claim, reason, target))
    hit = {each.claim.host_id for each in affected}
    troubled = (
        host for host in map(draft.host, host_ids) if host.id in hit or any(c.trouble for c in host.claims)
    )
    return Moves(draft, affected, [claim for host in troubled for claim in _remarked(host, blank.terms.now)])


def reschedule(site: Site, tx: Writer, host_ids: Collection[int]) -> Sequence[Affected]:
    """Move or mark every claim on these hosts that is in trouble, and return what became of each."""
    fleet, terms = tx.fleet, site.terms(tx)

    def plan() -> Moves:
        return plan_moves(Draft(fleet, terms), host_ids)

    def holds(moves: Moves) -> bool:
        then = moves.draft.base
        same = all(replace(fleet[key], revision=then[key].revision) == then[key] for key in host_ids)
        return same and moves.draft.holds_in(fleet, terms)

    few = sum(len(fleet[key].claims) for key in host_ids) <= FEW_CLAIMS
    planned = plan() if few else tx.plan_midway(("moves", *host_ids), plan, holds)
    writer.commit(tx, list(planned.draft.claims.values()))
    writer.tell_of_moves(
        tx, planned.draft, [(each.claim, each.reason) for each in planned.affected if each.moved_to]
    )
    _write_marks(tx, planned.remarked)
    return planned.affected


def mark(tx: Writer, *host_ids: int) -> None:
    """Say which claims are in trouble, and move none."""
    _write_marks(tx, [claim for host_id in host_ids for claim in _remarked(tx.fleet[host_id], tx.now)])


def mark_started(tx: Writer, host_ids: Collection[int]) -> None:
    """Do that only for the claims that can no longer move."""
    _write_marks(tx, [c for host_id in host_ids for c in _remarked(tx.fleet[host_id], tx.now) if c.started])


def _write_marks(tx: Writer, remarked: Sequence[Claim]) -> None:
    writer.commit(tx, remarked)
    for claim, log in event_log.about_claims(tx, remarked):
        if claim.trouble:
            log("degraded", f"is degraded: {claim.trouble}", reason=claim.trouble)
        else:
            log("restored", f"is whole again on {tx.fleet[claim.host_id].name}")


def moved_or_degraded(db: Reader, affected: Iterable[Affected]) -> list[Affected]:
    """Leave out the claims that stay and are whole, such as one for which a change of profile waits."""

    def is_degraded(old: Claim) -> bool:
        claim = db.fleet[old.host_id].claim(old.id)
        return bool(claim and claim.trouble)

    return [each for each in affected if each.moved_to or is_degraded(each.claim)]


def hits(db: Reader, affected: Iterable[Affected]) -> list[Hit]:
    """Group the claims that were moved or degraded by their lease or open-ended VM."""
    by_owner: dict[str, list[Affected]] = defaultdict(list)
    for each in moved_or_degraded(db, affected):
        by_owner[each.claim.lease_id or each.claim.id].append(each)
    owners = owners_of(db, [parts[0].claim for parts in by_owner.values()])
    projects, people = project_names(db), users.by_key(db, [owner.user_id for owner in owners.values()])

    def hit(key: str, parts: Sequence[Affected]) -> Hit:
        claim, booked = parts[0].claim, owners.get(key)
        name = booked.name if booked else None
        return Hit(
            lease=name if claim.lease_id else None,
            lease_id=claim.lease_id,
            vm=None if claim.lease_id else name,
            project=projects.get(claim.project_id or ""),
            owner=people[booked.user_id].name if booked else None,
            hosts=[db.fleet[host_id].name for host_id in sorted({part.claim.host_id for part in parts})],
            moved=all(part.moved_to for part in parts),
            moved_to=sorted({part.moved_to for part in parts if part.moved_to}),
        )

    return [hit(key, parts) for key, parts in by_owner.items()]


def would_help(site: Site, db: Reader, host_id: int) -> bool:
    """Whether `reschedule` would change anything, so that a trouble which lasts does not write at every tick."""
    host = db.fleet[host_id]
    uneasy = filter(None, map(host.claim, _uneasy(host, db.now)))
    ways_out = (relocate(Draft(db.fleet, site.terms(db)), claim) for claim in uneasy)
    return bool(_remarked(host, db.now)) or any(ways_out)


def _uneasy(host: Host, now: Instant) -> dict[str, str]:
    overdue = (c for c in host.claims if c.start + PATIENCE_S <= now < c.end and not c.preemptible)
    # One that waits for its disk or its VLAN would wait on any other node too, and an eviction is as quick as any.
    late = {
        c.id: c.waiting
        for c in overdue
        if c.waiting and not c.waiting.startswith((moving.AWAITED, private_networks.AWAITED, PREEMPTING))
    }
    return late | rollout.in_the_way(host, now) | degradation.diagnose(host, now)


def _remarked(host: Host, now: Instant) -> list[Claim]:
    troubles = degradation.diagnose(host, now)
    return [
        replace(claim, trouble=troubles.get(claim.id))
        for claim in degradation.live_claims(host, now)
        if claim.trouble != troubles.get(claim.id)
    ]
