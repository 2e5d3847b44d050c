"""The systemd units, as far as they can be checked without systemd."""

import re
import shlex
from pathlib import Path

import pytest

from moorage.cli.invocation import load

UNITS = Path(__file__).parents[2] / "examples" / "systemd"


@pytest.mark.parametrize(("unit", "command"), [("moorage", "serve"), ("moorage-agent", "agent")])
def test_a_unit_runs_a_real_command_on_the_folder_that_systemd_makes(unit, command):
    settings = dict(re.findall(r"^(\w+)=(.*)$", (UNITS / f"{unit}.service").read_text(), re.MULTILINE))
    _, name, *words = shlex.split(settings["ExecStart"])
    assert name == command
    with load(name).make_context(name, words) as parsed:
        assert Path(parsed.params["data"]) == Path("/var/lib", settings["StateDirectory"])
