import signal

import pytest

from tests.support.processes import cli, serving


def test_hosts_resume_with_their_vms_and_either_signal_ends_them_cleanly(tmp_path):
    with serving(tmp_path) as site:
        line = ["--hardware", "gpu8", "--count", "2", "--data", tmp_path / "fleet"]
        sim = site.simulate(line, hosts=2)
        assert [(host["name"], host["simulated"]) for host in site.json("host list")] == [
            ("sim-1", True),
            ("sim-2", True),
        ]
        site.add_image("tiny")
        site.json("book job --gpus 1 --image tiny --for 1h")
        sim.until(lambda: site.json("vm show job")["state"] == "running", "the start")
        sim.popen.send_signal(signal.SIGINT)
        assert sim.popen.wait(20) == 0

        site.json("lease release job")
        assert site.json("lease show job")["state"] == "ending"
        sim = site.spawn(["sim", *line])
        sim.until(lambda: site.json("lease show job")["state"] == "ended", "the stop")
        assert sim.stop() == 0
        assert "shutdown" in sim.log.read_text()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--name a --name a", 2, "given twice"),
        ("--name a --count 2", 2, "already names every host"),
        ("--name ../a", 1, "cannot be a host's name"),
        ("--join nonsense", 1, "not a join token"),
        ("", 1, "not signed in"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, options, status, message):
    outcome = cli(f"sim --hardware gpu8 --data {tmp_path}/fleet {options}")
    assert (outcome.status, list(tmp_path.iterdir())) == (status, [])
    assert message in outcome.err
