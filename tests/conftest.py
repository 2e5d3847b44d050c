import gc
import os
import signal
from collections import Counter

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


ON_BOTH_DATABASES = 1
"""So many of each file's tests run on PostgreSQL too: the first that take a `lab` and have only one case."""

_lab_tests = Counter()


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Run every lab and service on PostgreSQL.")


def pytest_configure(config):
    config.addinivalue_line("markers", "database(*names): run on these alone, of 'sqlite' and 'postgresql'")


def pytest_collection_finish():
    """The collector would walk all the modules and tests again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    if marker := test.get_closest_marker("database"):
        metafunc.parametrize("database", marker.args, indirect=True)
    elif "lab_folder" in metafunc.fixturenames and not test.get_closest_marker("parametrize"):
        _lab_tests[test.path] += 1
        if _lab_tests[test.path] <= ON_BOTH_DATABASES and not metafunc.config.option.postgres:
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
def lab_folder(tmp_path):
    """It tells the `lab` below from others of that name, which outlive a test and its database."""
    return tmp_path


@pytest.fixture
def lab(lab_folder):
    with Lab(lab_folder) as lab:
        yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skipped test is a failure: {report.longrepr}"
    return report
