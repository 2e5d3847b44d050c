"""Sending declarations to a `Lab`."""

import base64
import json

import pytest

from tests.support.lab import Refused


def native(kind, name, **spec):
    """Three lines: `---`, the head and the spec."""
    head = f'"apiVersion": "moorage/v1", "kind": "{kind}", "metadata": {{"name": "{name}"}}'
    return f'---\n{{{head},\n "spec": {json.dumps(spec)}}}\n'


def submit(person, verb, *texts, **extra):
    """The files are called 1.yaml, 2.yaml and so on."""
    contents = (text if isinstance(text, bytes) else text.encode() for text in texts)
    files = [
        {"name": f"{n}.yaml", "content": base64.b64encode(c).decode()} for n, c in enumerate(contents, 1)
    ]
    return person.post(f"/declarations/{verb}", files=files, **extra)


def plan(person, *texts, **extra):
    return submit(person, "plan", *texts, **extra)


def apply(person, *texts, **extra):
    return submit(person, "apply", *texts, **extra)


def changes(reply):
    return [(change["action"], change["kind"], change["name"]) for change in reply["changes"]]


def problems(person, *texts, **extra):
    with pytest.raises(Refused) as refusal:
        apply(person, *texts, **extra)
    return [
        f"{p['file']}:{p['line']}: {p['message']} {p['hint']}".strip()
        for p in refusal.value.error["problems"]
    ]


def state(lab):
    return lab.get("/declarations"), lab.get("/events"), lab.get("/hosts"), lab.get("/leases")
