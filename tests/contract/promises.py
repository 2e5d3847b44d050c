"""What a release promises, as named things and facts about them, and what counts as breaking that."""

Surface = dict[str, set[str]]

BURDENS = ("needs ", "may be ", "at most ", "at least ")
"""Facts that a caller has to cope with. These may go but not come. Any other may come but not go."""


def breaks(old: Surface, new: Surface) -> list[str]:
    """A new thing breaks nothing. If callers must give it, its owner has a new burden that says so."""
    found = []
    for name, before in old.items():
        if name not in new:
            found.append(f"{name} is gone")
            continue
        for fact in sorted(before - new[name]):
            if not fact.startswith(BURDENS) and not _follows(fact, new[name]):
                found.append(f"{name}: no longer '{fact}'")
        for fact in sorted(new[name] - before):
            if fact.startswith(BURDENS) and not _follows(fact, before):
                found.append(f"{name}: now '{fact}'")
    return found


def _follows(fact, others):
    """`takes str 'node'` follows from `takes str`, and `at most length 9` from `at most length 5`."""
    if fact.startswith(("takes ", "may be ")):
        return any(fact.startswith(other + " ") for other in others)
    if fact.startswith(("at most ", "at least ")):
        limit, _, bound = fact.rpartition(" ")
        sign = 1 if fact.startswith("at most ") else -1
        known = (other.rpartition(" ") for other in others)
        return any(name == limit and sign * float(value) <= sign * float(bound) for name, _, value in known)
    return False
