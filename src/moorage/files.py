"""Files that are whole or absent, whenever their writer stops."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(
    path: Path, mode: int = 0o600, *, sole_writer: bool = False, durable: bool = True
) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only if the block succeeds. It has its mode from the first byte.

    A sole writer's draft has a fixed name, so its next try writes over what a crash left.
    """
    draft = path.parent / (f"{path.name}.part" if sole_writer else f".{secrets.token_hex(8)}.part")
    flags = os.O_RDWR | os.O_CREAT | (os.O_TRUNC if sole_writer else os.O_EXCL)
    with os.fdopen(os.open(draft, flags, mode), "w+b") as file:
        try:
            os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    if durable:
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Write a folder's entries to disk, so that a new name in it outlasts a crash."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
