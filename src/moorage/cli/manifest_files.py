"""Reads the files that `apply` sends. The service parses them, so that every client gets the same result."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from moorage.cli.image_source import chunks_of
from moorage.client.connection import Connection, path
from moorage.core.errors import Invalid
from moorage.core.text import decode
from moorage.wire.manifests import MOST_BYTES, MOST_FILES, File, Upload, too_large

SUFFIXES = (".yaml", ".yml", ".json", ".conf", ".ini")
_STDIN = "<stdin>"
_GET_FILE = re.compile(
    r"""get_file["']?\s*:\s*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s,}\]](?:[^\r\n,}\]#]*[^\s,}\]#])?))"""
)


def gather(arguments: Sequence[str]) -> list[File]:
    """Read the files and folders. A file that a template reads with `get_file` is sent with it, and not by itself."""
    files: dict[str, File] = {}
    room, included = MOST_BYTES, set[Path]()
    for name in dict.fromkeys(name for argument in arguments for name in _names(argument)):
        if len(files) == MOST_FILES:
            raise Invalid(
                "manifest.too_many", f"There are more than {MOST_FILES} files.", "Apply them in parts."
            )
        content = _head(name, room + 1)
        file = File(name=os.fsencode(name).decode(errors="replace"), content=content)
        if beside := _included(name, content):
            file = file.model_copy(
                update={"included": {key: _head(str(each), room + 1) for key, each in beside.items()}}
            )
            included.update(set(beside.values()) - {Path(name).resolve()})
        if (room := room - file.size) < 0:
            raise too_large(name)
        files[name] = file
    return [file for name, file in files.items() if not (included and Path(name).resolve() in included)]


def _included(name: str, content: bytes) -> dict[str, Path]:
    """Return the files that a Heat template reads. The service refuses the template if it needs another.

    Only files in or below its folder count, so that a template cannot make off with its user's keys.
    """
    text = decode(content, errors="replace")
    if name == _STDIN or "heat_template_version" not in text:
        return {}
    folder = Path(name).parent.resolve()
    written = ("".join(groups) for groups in _GET_FILE.findall(text))
    paths = {key: (folder / key).resolve() for key in written if key.isprintable() and len(key) < 256}
    return {key: each for key, each in paths.items() if each.is_relative_to(folder) and each.is_file()}


def send_image(service: Connection, upload: Upload) -> None:
    """Upload an image that a plan needs.

    The sum is checked here first, so that a document cannot make off with a file that its author has not seen.
    """
    source = upload.source
    if "://" not in source:
        source = str(Path(upload.declared_in).parent / Path(source).expanduser())
        if Path(source).exists() and not Path(source).is_file():
            raise Invalid("image.not_a_file", f"{source} is not a file.", "Give the path of a disk image.")
    with tempfile.TemporaryFile() as copy:
        digest = hashlib.sha256()
        with chunks_of(source) as chunks:
            for chunk in chunks:
                digest.update(chunk)
                copy.write(chunk)
        if digest.hexdigest() != upload.sha256:
            raise Invalid(
                "image.checksum",
                f"The SHA-256 of image '{upload.image}' is {digest.hexdigest()}, not {upload.sha256}.",
                f"Nothing was changed. Correct the sum in {upload.declared_in}, or the file.",
            )
        copy.seek(0)
        service.send("PUT", path("image-files", upload.sha256), iter(partial(copy.read, 2**20), b""))


def _names(argument: str) -> list[str]:
    if argument == "-":
        return [_STDIN]
    if not Path(argument).is_dir():
        return [str(Path(argument))]
    if found := list(_walk(Path(argument))):
        return found
    raise Invalid(
        "manifest.empty", f"{argument} holds no file that ends in {', '.join(SUFFIXES)}.", "Check the path."
    )


def _walk(folder: Path) -> Iterator[str]:
    """Hidden entries are left out, such as .git and the ._ files of macOS."""
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir() and not entry.is_symlink():
            yield from _walk(entry)
        elif entry.suffix.lower() in SUFFIXES:
            yield str(entry)


def _head(name: str, most_bytes: int) -> bytes:
    if name == _STDIN:
        return sys.stdin.buffer.read(most_bytes)
    with Path(name).open("rb") as file:
        return file.read(most_bytes)
