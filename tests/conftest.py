import os
import signal

import pytest
from hypothesis import Phase, settings

from tests.support import databases
from tests.support.lab import Lab
from tests.support.postgres import running_postgres

# Shrinking a failure of a whole lab takes minutes. To have it, pass --hypothesis-profile=default.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


ON_BOTH_DATABASES = ("services",)
"""In these folders of `tests`, each test that takes a `lab` runs on SQLite and on PostgreSQL."""


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Run every lab and service on PostgreSQL.")


def pytest_configure(config):
    config.addinivalue_line("markers", "database(*names): run on these alone, of 'sqlite' and 'postgresql'")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    twice = "lab" in metafunc.fixturenames and test.path.parent.name in ON_BOTH_DATABASES
    if marker := test.get_closest_marker("database"):
        metafunc.parametrize("database", marker.args, indirect=True)
    elif twice and not metafunc.config.option.postgres:
        metafunc.parametrize("database", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="session", autouse=True)
def usual_database(request):
    with databases.using(request.getfixturevalue("postgres") if request.config.option.postgres else None):
        yield "postgresql" if request.config.option.postgres else "sqlite"


@pytest.fixture(autouse=True)
def database(request, usual_database):
    name = getattr(request, "param", usual_database)
    with databases.using(request.getfixturevalue("postgres") if name == "postgresql" else None):
        yield name


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skipped test is a failure: {report.longrepr}"
    return report
