"""Moorage's own documents: `apiVersion: moorage/v1`."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, JsonValue, create_model
from pydantic.json_schema import models_json_schema

from moorage.core.errors import NotFound
from moorage.manifests.documents import Document
from moorage.manifests.kind import Declaration, Format, Kind, Reading
from moorage.manifests.validation import MISSPELT, Spec, choices, nearest, validate

API_VERSION = "moorage/v1"


def document_of(kind: Kind[Any], name: str, spec: Spec) -> dict[str, JsonValue]:
    head: dict[str, JsonValue] = {"apiVersion": API_VERSION, "kind": kind.name, "metadata": {"name": name}}
    return {**head, "spec": fields} if (fields := fields_of(spec)) else head


def fields_of(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude_defaults=True)


def find_kind(name: str, kinds: Sequence[Kind[Any]]) -> Kind[Any]:
    for kind in kinds:
        if kind.name.lower() == name.lower():
            return kind
    raise NotFound("kind.not_found", f"There is no kind '{name}'.", choices(name, (k.name for k in kinds)))


def schema(kinds: Sequence[Kind[Any]], name: str | None) -> dict[str, Any]:
    """The JSON Schema of one kind's documents, or of any."""
    dialect: dict[str, Any] = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    if name:
        return dialect | _model(find_kind(name, kinds)).model_json_schema()
    references, definitions = models_json_schema([(_model(kind), "validation") for kind in kinds])
    return dialect | {"title": "A Moorage document", "oneOf": list(references.values())} | definitions


@functools.cache
def _model(kind: Kind[Any]) -> type[Spec]:
    needs_spec = any(field.is_required() for field in kind.spec.model_fields.values())
    fields: dict[str, Any] = {
        "api_version": (Literal[API_VERSION], ...),
        "kind": (Literal[kind.name], ...),
        "metadata": (create_model(f"{kind.name}Metadata", __base__=Spec, name=(kind.names, ...)), ...),
        "spec": (kind.spec, ... if needs_spec else Field(default_factory=kind.spec)),
    }
    return create_model(f"{kind.name}Document", __base__=Spec, __doc__=kind.spec.__doc__, **fields)


def _claims(document: Document, reading: Reading) -> bool:
    version = document.text("apiVersion")
    if "/" not in version and any(kind.name == document.text("kind") for kind in reading.kinds):
        return True
    return version.lower().startswith("moorage") or bool(nearest(version, [API_VERSION], MISSPELT))


def _read(documents: Sequence[Document], reading: Reading) -> list[Declaration[Any]]:
    kinds, found = {kind.name: kind for kind in reading.kinds}, []
    for document in documents:
        word = document.text("kind")
        if word not in kinds:
            message = f"There is no kind '{word[:64]}'." if word else "The document lacks a kind."
            reading.findings.refuse(document.place("kind"), "kind.not_found", message, choices(word, kinds))
            reading.findings.unsound.add(document.text("metadata", "name"))
            continue
        valid: Any = validate(_model(kinds[word]), document, reading.findings)
        if valid:
            found.append(Declaration(kinds[word], valid.metadata.name, valid.spec, document))
    return found


FORMAT = Format(_claims, _read)
