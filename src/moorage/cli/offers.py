"""Offers and refusals, as lines that can be pasted."""

from collections.abc import Callable, Sequence

from moorage.cli.output import command, dim, in_local_time, local_window, note
from moorage.core.errors import MoorageError
from moorage.core.sizes import size_text
from moorage.core.words import counted
from moorage.wire.leases import Holding, Offer, Refusal

_KINDS = {
    "later": "Later: ",
    "shorter": "Shorter: ",
    "across_nodes": "Across NUMA nodes: ",
    "other_model": "Another GPU model: ",
}


def show_offers(offers: Sequence[Offer], write: Callable[..., None], *, kinds: bool) -> None:
    for offer in offers:
        kind = _KINDS.get(offer.kind, "") if kinds else ""
        write()
        # A shell comment, so that pasting both lines does no harm.
        write("  ", dim(f"# {kind}{local_window(offer.start, offer.end)}{_held(offer.holds)}"))
        write("  ", command(offer.command))


def _held(holds: Holding | None) -> str:
    if holds is None:
        return ""
    units = [counted(count, noun) for count, noun in ((holds.gpus, "GPU"), (holds.cores, "core")) if count]
    return f", holding {', '.join([*units, size_text(holds.memory_mib)])}"


def show_refusal(error: MoorageError) -> None:
    refusal = Refusal.model_validate(error.details)
    for reason in refusal.reasons:
        note("  - ", in_local_time(reason.message))
    note(error.hint)
    show_offers(refusal.offers, note, kinds=True)
