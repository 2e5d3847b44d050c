"""The kernel's list format for sets of CPUs or nodes, such as `0-3,8,10-11`."""

import re
from collections.abc import Iterable
from itertools import groupby

from moorage.core.errors import Invalid

MAX_CPU = 65_535
"""Eight times the most that Linux can be built for."""

_RANGE = re.compile(r"([0-9]{1,20})(?:\s*-\s*([0-9]{1,20}))?")


def parse_cpulist(text: str) -> tuple[int, ...]:
    """The CPUs that the text names, sorted and each once. Blank text is the empty list."""
    text = text.strip(" \t\r\n\0")
    if not text:
        return ()
    cpus: list[int] = []
    # Each range adds only what lies past those before it, so repeating a wide one costs nothing.
    for first, last in sorted(_bounds(part.strip(), text) for part in text.split(",")):
        cpus.extend(range(max(first, cpus[-1] + 1) if cpus else first, last + 1))
    return tuple(cpus)


def format_cpulist(cpus: Iterable[int]) -> str:
    parts = []
    for _, numbered in groupby(enumerate(sorted(set(cpus))), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (cpu for _, cpu in numbered)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(parts)


def _bounds(part: str, text: str) -> tuple[int, int]:
    match = _RANGE.fullmatch(part)
    if match is None:
        raise _invalid(text, f"{part[:40]!r} is neither a number nor a range")
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise _invalid(text, f"the range {part} runs backwards")
    if last > MAX_CPU:
        raise _invalid(text, f"{last} is above the highest CPU number, {MAX_CPU}")
    return first, last


def _invalid(text: str, reason: str) -> Invalid:
    return Invalid(
        "cpulist.invalid",
        f"{text[:80]!r} is not a list of CPUs: {reason}.",
        "Write numbers and ranges with commas between them, such as 0-3,8,10-11.",
    )
