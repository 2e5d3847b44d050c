"""Requests that schemathesis makes up from `/openapi.json`, aimed at things that exist."""

import re
from functools import partial
from random import Random
from urllib.parse import quote, urlencode

import schemathesis
from hypothesis import given
from schemathesis import GenerationMode
from schemathesis.core import NOT_SET

from tests.routes import native
from tests.routes.census import shape
from tests.routes.offline import offline
from tests.routes.trial import Trial
from tests.support.fuzzing import SCALE, SEED, fuzzed


def test_no_request_that_the_schema_suggests_breaks_anything(on_sqlite, on_postgresql):
    """One test for both databases, as making the requests up costs more than sending them."""
    random = Random(SEED)
    trials = {population: Trial(population, random) for population in (on_sqlite, on_postgresql)}
    with offline():
        for population in trials:
            population.reset()
        schema = schemathesis.openapi.from_dict(on_sqlite.lab.http.get("/openapi.json").json())
        operations = [each.ok() for each in schema.get_all_operations()]
        for operation in random.sample(operations, len(operations) // 2) if SCALE == 1 else operations:
            try_out(operation, trials, random)
    for trial in trials.values():
        trial.conclude()


def try_out(operation, trials, random):
    route = shape(operation.method.upper(), operation.path)
    valid = [each for each in native.REQUESTS if shape(each.method, each.path) == route]
    if not (operation.body or operation.query or operation.path_parameters):
        return
    cases = operation.as_strategy()
    if operation.body or operation.query:
        cases |= operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)

    @fuzzed(3 if operation.body else 1)
    @given(cases)
    def attempt(case):
        asked = random.choice(valid)
        for population, trial in trials.items():
            parts = (asked.rule.rightful, asked.method, *aimed(population, case, asked, random))
            trial.attempt(parts[1:], partial(population.send, *parts))

    attempt()


def aimed(population, case, asked, random):
    """Its path and body. Most of a made-up request names nothing, so most are laid over a valid one."""
    path, body = population.filled([asked.path.partition("?")[0], asked.body])
    if random.random() < 0.2:
        made_up = case.path_parameters or {}
        path = re.sub(r"{(\w+)}", lambda name: quote(str(made_up.get(name[1], "")), safe="%"), case.path)
    if isinstance(body, dict) and isinstance(case.body, dict) and random.random() < 0.7:
        body |= random.sample(list(case.body.items()), min(len(case.body), 2))
    elif case.body is not NOT_SET:
        body = getattr(case.body, "data", case.body)
    query = {name: value for name, value in (case.query or {}).items() if name != "wait"}  # It would.
    return f"{path}?{urlencode(query, doseq=True, errors='surrogatepass')}", body
