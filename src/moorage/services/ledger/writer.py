"""The only writer of claims and bindings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from moorage.core.capacity.pools import Unit, nodes_of
from moorage.core.clock import iso
from moorage.core.errors import Conflict, Unavailable
from moorage.core.ledger import binding, rules
from moorage.core.ledger.claims import Bindings, Claim, ClaimState, Purpose
from moorage.core.ledger.host import Host
from moorage.core.scheduler.planner import Draft
from moorage.services.base import event_log
from moorage.services.ledger import purging, quotas
from moorage.store.claims import BindingRecord, bindings, claims, take_from_parents
from moorage.store.devices import put_state
from moorage.store.queue import backlog
from moorage.store.transactions import Writer


class QueueFirst(Unavailable):
    """Room has been freed, and the waiting leases have yet to be offered it."""

    def __init__(self) -> None:
        super().__init__(
            "queue.moving",
            "Waiting leases are moving into room that was just freed, and go first. Nothing was changed.",
            "Try again in a moment.",
        )


def commit(tx: Writer, changed: Sequence[Claim], *, from_queue: bool = False) -> None:
    """Write new, changed, moved or released claims, unless that would make any rule's violation worse."""
    stored = claims.by_key(tx, [claim.id for claim in changed])
    if not from_queue and any(_takes_time(c, stored.get(c.id)) for c in changed) and backlog.first(tx):
        raise QueueFirst
    by_host: dict[int, list[Claim]] = defaultdict(list)
    for claim in changed:
        for host_id in {claim.host_id, stored.get(claim.id, claim).host_id}:
            by_host[host_id].append(claim)
    before = {host_id: tx.fleet[host_id] for host_id in by_host}
    for host_id, written in by_host.items():
        host = before[host_id]
        if breach := rules.guard(host, written, tx.now):
            raise Conflict(
                "capacity.exceeded",
                f"{host.name} has no room for this at {iso(breach.at)}: {breach.shortfall}.",
                "Ask for less, or for another time.",
            )
    quotas.require_within(tx, changed, stored)
    claims.add(tx, *(claim for claim in changed if claim.id not in stored))
    claims.save(tx, *(claim for claim in changed if stored.get(claim.id, claim) != claim), was=stored)
    if gone := [claim.id for claim in changed if claim.state is ClaimState.RELEASED]:
        bindings.delete(tx, claim_id=gone)
        bindings.update(tx, gone, child_id=None)
    plain = {key for key, written in by_host.items() if _changes_only_claims(before[key], written, stored)}
    if plain:
        tx.touch_known(*(before[key].with_claims(by_host[key]) for key in plain))
    if others := by_host.keys() - plain:
        tx.touch(*others)
    if filling := {claim.host_id for claim in changed if _fills_disk(claim, stored.get(claim.id))}:
        purging.make_room(tx, filling)


def _takes_time(claim: Claim, was: Claim | None) -> bool:
    """Tell whether a write gives a claim hardware at a time at which it had none."""
    promised = claim.occupies and not claim.preemptible and claim.state is not ClaimState.RELEASED
    return promised and (was is None or claim.start < was.start or claim.end > was.end)


def _changes_only_claims(host: Host, written: Sequence[Claim], stored: Mapping[str, Claim]) -> bool:
    """Tell whether `with_claims` gives the host as it is after this write.

    It does not if units are freed, or if an older claim arrives, whose place in the order only its row knows.
    """
    here = {claim.id for claim in host.claims}
    if any(claim.id in stored and claim.id not in here for claim in written):
        return False
    gone = {claim.id for claim in written if claim.state is ClaimState.RELEASED}
    return not gone or all(map(gone.isdisjoint, host.bindings.values()))


def _fills_disk(claim: Claim, was: Claim | None) -> bool:
    """Tell whether a write puts room on a host's disk to use that was not in use before."""
    same = was and was.started and (was.host_id, was.amounts) == (claim.host_id, claim.amounts)
    return claim.purpose is Purpose.DISK and claim.started and not same


def commit_draft(tx: Writer, draft: Draft, why_moved: str = "that made room for another booking") -> None:
    """Write a draft's claims, and tell the owners of those that it moved out of the way."""
    before = claims.by_key(tx, draft.moved) if draft.moved else {}
    commit(tx, list(draft.claims.values()))
    tell_of_moves(tx, draft, [(old, why_moved) for old in before.values()])


def tell_of_moves(tx: Writer, draft: Draft, moved: Sequence[tuple[Claim, str]]) -> None:
    """Log where a draft has put these claims, each given as it was and with the reason for its move."""
    logs = event_log.about_claims(tx, [draft.claims[old.id] for old, _ in moved])
    for (old, why), (new, log) in zip(moved, logs, strict=True):
        source, target = draft.base[old.host_id].name, draft.base[new.host_id].name
        where = f"from {source} to {target}" if source != target else f"to other NUMA nodes of {target}"
        log("moved", f"moved {where}: {why}", source=source, target=target, nodes=nodes_of(new.amounts))


def bind(tx: Writer, host: Host, units: Bindings) -> None:
    bind_all(tx, [(host, units)])


def bind_all(tx: Writer, taken: Sequence[tuple[Host, Bindings]]) -> None:
    """Record who holds these units: a top-level claim takes free ones, and a child takes its parent's."""
    new: list[BindingRecord] = []
    passed_on: list[BindingRecord] = []
    touched = set()
    for host, units in taken:
        cards = {card.unit: card for card in host.inventory.card_choice.missing} | dict(host.inventory.cards)
        for unit, holder in units.items():
            record = BindingRecord(host.id, *unit, *holder, cards.get(unit))
            (passed_on if holder.child_id else new).append(record)
        spent = host.devices.newly_spent(
            cards[unit] for unit in host.bindings.keys() | units if unit in cards
        )
        if spent:
            put_state(tx, host.name, replace(host.devices, spent=(*host.devices.spent, *spent)))
        if units or spent:
            touched.add(host.id)
    take_from_parents(tx, passed_on)
    bindings.add(tx, *new, *passed_on)
    if touched:
        tx.touch(*touched, same_claims=True)


def unbind(tx: Writer, host_id: int, units: Sequence[Unit]) -> None:
    """Free units that a foreign VM has stopped using. Every other claim keeps its units to its end."""
    for kind, name in units:
        bindings.delete(tx, host_id=host_id, kind=kind, unit=name)
    tx.touch(host_id)


def amend(tx: Writer, host_id: int, changed: Sequence[Claim]) -> None:
    """Write claims that follow facts on a host, which the guard cannot refuse. `reschedule` deals with the losers."""
    known = claims.by_key(tx, [claim.id for claim in changed])
    claims.add(tx, *(claim for claim in changed if claim.id not in known))
    claims.save(tx, *(claim for claim in changed if claim.id in known))
    tx.touch(*{host_id, *(claim.host_id for claim in known.values())})


def overrule(tx: Writer, changed: Sequence[Claim], units: Bindings, host_id: int) -> None:
    """Write claims as a host remembers them, with `units` in place of all that they held there."""
    host, written = tx.fleet[host_id], {claim.id for claim in changed}
    amend(tx, host_id, changed)
    unbind(
        tx, host_id, [unit for unit, by in host.bindings.items() if by.claim_id in written or unit in units]
    )
    bind(tx, host, units)


def rename(tx: Writer, host: Host, names: Mapping[Unit, Unit]) -> None:
    """Give bound units their new names. All go before any comes back, as two may have changed places."""
    for kind, name in names:
        bindings.delete(tx, host_id=host.id, kind=kind, unit=name)
    bindings.add(tx, *(BindingRecord(host.id, *new, *host.bindings[old]) for old, new in names.items()))


def recount(tx: Writer, host_id: int) -> None:
    """Follow a change of a host's inventory. This is capacity, not booking, so the guard has no say."""
    host = tx.fleet[host_id]
    changed, gained = binding.recount(host)
    claims.save(tx, *changed)
    bind(tx, host, gained)
    if changed:
        tx.touch(host_id)
