import pytest

from tests.routes.offline import offline
from tests.routes.population import populated


@pytest.fixture(scope="session")
def on_sqlite(tmp_path_factory):
    with populated(tmp_path_factory.mktemp("routes")) as population:
        yield population


@pytest.fixture(scope="session")
def on_postgresql(tmp_path_factory, postgres):
    with populated(tmp_path_factory.mktemp("routes"), database=postgres.database()) as population:
        yield population


@pytest.fixture
def population(request, database):
    population = request.getfixturevalue(f"on_{database}")
    population.reset()
    with offline():
        yield population
