"""Bytes in, documents out."""

import codecs
import re
from collections.abc import Sequence

from moorage.manifests import ini
from moorage.manifests.documents import Document, Place
from moorage.manifests.problems import Findings, Unreadable
from moorage.manifests.yaml_reader import YamlReader
from moorage.wire.manifests import MOST_BYTES, File, too_large

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NUL_PATTERNS = {rb"[^\0]\0[^\0]\0": "utf-16-le", rb"\0[^\0]\0[^\0]": "utf-16-be"}
_SAVE_AS_UTF8 = "Save it as UTF-8."


def load(files: Sequence[File], findings: Findings) -> list[Document]:
    """A file that cannot be read is a problem, and the others are still read."""
    if sum(len(file.content) for file in files) > MOST_BYTES:
        raise too_large(max(files, key=lambda file: len(file.content)).name)
    documents, yaml = [], YamlReader(findings)
    for file in files:
        try:
            text = decode(file.content)
            if ini.is_ini(file.name, text):
                documents.append(ini.read(file.name, text, findings))
            else:
                documents += yaml.read(file.name, text)
        except Unreadable as error:
            findings.refuse(Place(file.name, error.line), error.code, error.message, error.hint)
    return documents


def decode(content: bytes) -> str:
    marked = (name for mark, name in _MARKS.items() if content.startswith(mark))
    unmarked = (name for pattern, name in _NUL_PATTERNS.items() if re.match(pattern, content))
    encoding = next(marked, None) or next(unmarked, "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
        message = f"The file is not {encoding.upper()} text."
        raise Unreadable(line, "file.encoding", message, _SAVE_AS_UTF8) from None
    # Files that were joined with `cat` have a mark at the start of each part. Ctrl-Z ends a DOS file.
    text = re.sub(r"(?m)^\ufeff+", "", re.sub(r"\r\r?\n|\r", "\n", text)).removesuffix("\x1a")
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text):
        raise Unreadable(
            text.count("\n", 0, control.start()) + 1,
            "file.encoding",
            f"The file holds the control character U+{ord(control[0]):04X}.",
            f"Remove it, or check that this is a text file. {_SAVE_AS_UTF8}",
        )
    return text
