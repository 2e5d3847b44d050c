"""The kernel's small text files, which come and go with what they describe."""

import os
from pathlib import Path

from moorage.agent.tuning.kernel import Cpus
from moorage.core.cpulist import parse_cpulist

_WORD_BITS = 32


def read(path: Path) -> str:
    """Empty if the file is absent, or if its cgroup, interrupt or process goes while it is read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def write(path: Path, value: object) -> None:
    """One call, as the kernel takes each as a whole value. It never makes a file."""
    try:
        file = os.open(path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(file, f"{value}\n".encode())
        finally:
            os.close(file)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write '{value}' to {path}: {error.strerror}") from error


def read_cpus(path: Path) -> Cpus:
    return Cpus(parse_cpulist(read(path)))


def parse_mask(text: str) -> Cpus:
    bits = int(text.replace(",", "") or "0", 16)
    return Cpus(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)


def format_mask(cpus: Cpus) -> str:
    """Hexadecimal, in words of 32 bits with commas between: the kernel refuses a longer word."""
    bits = sum(1 << cpu for cpu in cpus)
    shifts = reversed(range(0, max(1, bits.bit_length()), _WORD_BITS))
    return ",".join(f"{bits >> shift & 0xFFFF_FFFF:08x}" for shift in shifts)
