import gc
import os
import signal

import pytest
from hypothesis import Phase, settings

from tests.support import databases, shortcuts
from tests.support.lab import Lab
from tests.support.postgres import running_postgres

# Shrinking a failure of a whole lab takes minutes. To have it, pass --hypothesis-profile=default.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")

# A background job ignores SIGINT, and under nohup SIGHUP. The programs that tests end so would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

shortcuts.install()

_sampled_files = set()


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
    elif not metafunc.config.option.postgres and _runs_on_both(test, metafunc.fixturenames):
        metafunc.parametrize("database", ["sqlite", "postgresql"], indirect=True)


def pytest_collection_modifyitems(items):
    """Of a scenario with several cases, only the first runs on PostgreSQL too. `--postgres` runs them all there."""
    seen, kept = set(), []
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if params.get("database") == "postgresql" and not item.get_closest_marker("database"):
            if (test := (item.path, item.originalname)) in seen:
                continue
            seen.add(test)
        kept.append(item)
    items[:] = kept


def _runs_on_both(test, fixtures):
    """The scenarios, but for the slow property tests. Of any other file, the first simple test of a `lab`."""
    if test.path.parent.name == "scenarios":
        return "tmp_path" in fixtures
    if "lab_folder" not in fixtures or test.get_closest_marker("parametrize") or test.path in _sampled_files:
        return False
    _sampled_files.add(test.path)
    return True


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
