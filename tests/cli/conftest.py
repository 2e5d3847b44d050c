import time

import pytest
import whenever

from tests.support.processes import eventually, serving


@pytest.fixture
def set_zone():
    """Change TZ, which the C library and whenever each read only once."""

    def reread():
        time.tzset()
        whenever.reset_system_tz()

    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), reread())
    reread()


@pytest.fixture(scope="session")
def _lab(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("lab")) as site:
        site.simulate("--hardware gpu8 --count 2 --mode mixed", hosts=2)
        site.add_image("tiny")
        yield site


@pytest.fixture
def lab(_lab):
    """A service with the mixed gpu8 hosts sim-1 and sim-2 and the image `tiny`, and with nothing booked."""
    yield _lab
    for vm in _lab.json("vm list"):
        _lab.json(["vm", "delete", vm["id"]])
    for lease in _lab.json("lease list"):
        _lab.run(["lease", "release", lease["id"]])
    eventually(
        lambda: (
            all(host["cores"]["free"] == host["cores"]["offered"] for host in _lab.json("host list"))
            and not _lab.json("lease list")
        ),
        "the hosts to be empty",
    )
    assert _lab.json("doctor")["violations"] == []
