"""Damaged files of every format that `apply` reads, carried as far as they get."""

import base64
import json
import re
from functools import partial
from pathlib import Path
from random import Random

import pytest
from hypothesis import given

from tests.routes.trial import Trial
from tests.support.fuzzing import ODD_NUMBERS, ODD_TEXTS, SCALE, SEED, damaged, fuzzed

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())
OPTIONS = {"nova.conf": {"on": ["home"]}, "stack.yaml": {"stack": "new"}}


def submit(population, verb, name, text):
    file = {"name": name, "content": base64.b64encode(text.encode(errors="surrogatepass")).decode()}
    body = {"files": [file], "options": OPTIONS.get(name, {})}
    return population.send("admin", "POST", f"/v1/declarations/{verb}", body)


def apply(population, name, text):
    """Once it is applied, neither it nor an export has anything left to change."""
    reply = submit(population, "apply", name, text)
    if reply.is_success:
        exported = population.send("admin", "GET", "/v1/declarations").json()
        export = "\n---\n".join(json.dumps(each, ensure_ascii=False) for each in exported)
        for again in (
            submit(population, "plan", name, text),
            submit(population, "plan", "export.yaml", export),
        ):
            assert again.json().get("changes") == [], again.text
    return reply


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_damaged_file_is_applied_for_good_or_refused_whole(population, sample):
    assert (reply := apply(population, sample.name, sample.read_text())).is_success, reply.text
    population.reset()
    trial = Trial(population, random := Random(SEED))

    def attempt(text):
        new_lines = [line for line in text.splitlines() if line not in sample.read_text()]
        trial.attempt(new_lines, partial(apply, population, sample.name, text))

    fuzzed(5)(given(damaged(sample.read_text()))(attempt))()
    for _ in range(6 * SCALE):
        attempt(with_another_value(sample.read_text(), random))
    trial.conclude(least_accepted=0)


def with_another_value(text, random):
    """Its syntax stays sound, so that it gets further. A number keeps its unit."""
    old = random.choice(list(re.finditer(r'(?<!kind)(?<!Version): ("[^"]*"|[^\s,{}\[\]]+)', text)))
    if number := re.fullmatch(r"\d+([A-Za-z]*)", old[1]):
        new = f"{random.choice(ODD_NUMBERS)}{number[1]}"
    else:
        new = json.dumps(random.choice(ODD_TEXTS))
    return text[: old.start(1)] + new + text[old.end(1) :]
