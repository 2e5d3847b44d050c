"""The agent's data folder: one process at a time, and files that are whole or absent after any crash."""

import fcntl
import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import TypeAdapter

from moorage import files
from moorage.core.errors import Conflict, Invalid

T = TypeVar("T")

FORMAT = 1
"""Of every JSON file in the folder. It rises when an older agent would misread one."""


@contextmanager
def occupy(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other agents out. The kernel frees the lock of one that dies."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "agent.lock").open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                "agent.already_running",
                f"Another agent is using {folder}.",
                "Stop it first, or give this one its own --data folder.",
            ) from None
        yield


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Conflict(
            "agent.cannot_write",
            f"Cannot write to {path}: {error.strerror or error}.",
            "Check that the disk has room, and that the agent's user may write there.",
        ) from error


@contextmanager
def replacing(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    with writing_to(path), files.replacing(path, mode, sole_writer=True) as file:
        yield file


def save(path: Path, value: object) -> None:
    kind: type = type(value)
    document = {"format": FORMAT, **_adapter(kind).dump_python(value, mode="json")}
    with replacing(path) as file:
        file.write(json.dumps(document).encode())


def load(path: Path, kind: type[T]) -> T | None:
    try:
        text = path.read_bytes()
        document = json.loads(text)
        if document["format"] > FORMAT:
            raise Conflict(
                "agent.newer_format",
                f"{path} was written by a newer Moorage (format {document['format']}).",
                "Upgrade this agent. Nothing was changed.",
            )
        value: T = _adapter(kind).validate_json(text)  # type: ignore[arg-type]
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Invalid(
            "agent.unreadable_file",
            f"Cannot read {path}: {error.strerror}.",
            "Run the agent as the user that owns its data folder.",
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise Invalid(
            "agent.damaged_file",
            f"{path} is damaged, or is not Moorage's.",
            "Restore it from a backup, or move it away. Running VMs are not affected.",
        ) from error
    return value


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
