import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import pytest

from moorage.cli import book, output
from moorage.cli.commands import COMMANDS
from moorage.cli.image_source import chunks_of
from moorage.cli.invocation import load
from tests.support.processes import MOORAGE, Outcome, cli, environment, free_port


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_listed_and_explains_itself(name):
    assert f"\n  {name} " in cli("--help").out
    for verb in ["", *getattr(load(name), "commands", ())]:
        outcome = cli(f"{name} {verb} --help")
        assert (outcome.status, outcome.err) == (0, "")
        assert outcome.out.startswith(f"Usage: moorage {name} {verb}")


def test_delete_and_remove_stand_for_each_other():
    assert cli("host delete --help") == cli("host remove --help")
    assert cli("image remove --help") == cli("image delete --help")
    assert cli("lease delete x").status == 2


@pytest.mark.parametrize(
    ("line", "rest", "as_json"),
    [
        pytest.param("vm ssh train lsblk --json", "ssh train lsblk --json", False, id="the guest's"),
        pytest.param(
            "--project p vm ssh --timeout 1m --direct train -v ip --json a",
            "ssh --timeout 1m --direct train -v ip --json a",
            False,
            id="the guest's, after options",
        ),
        pytest.param("--json vm ssh train lsblk --json", "ssh train lsblk --json", True, id="one for each"),
        pytest.param(
            "vm ssh --timeout 1m --json train ls", "ssh --timeout 1m train ls", True, id="before the VM"
        ),
        pytest.param("vm ssh train --json", "ssh train", True, id="without a command"),
        pytest.param(
            "vm ssh train -- lsblk --json", "ssh train -- lsblk --json", False, id="after two dashes"
        ),
        pytest.param("vm delete ssh train --json", "delete ssh train", True, id="another verb"),
    ],
)
def test_the_json_flag_is_not_taken_from_a_guests_command(line, rest, as_json):
    with mock.patch("moorage.cli.invocation.invoke", return_value=0) as invoke:
        cli(line)
    invoke.assert_called_once_with("vm", rest.split(), as_json)


@pytest.mark.parametrize("line", ["vm move train", "vm move train --to b --cancel"])
def test_a_move_without_one_aim_is_wrong_usage(line):
    assert cli(line).status == 2


def test_the_example_prints_its_usage_without_an_image():
    example = Path(__file__).parents[2] / "examples" / "book.py"
    done = subprocess.run([sys.executable, example], env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Usage: python examples/book.py IMAGE\n")


def test_the_version_is_the_packages():
    assert cli("--version") == Outcome(0, f"moorage {version('moorage')}\n", "")


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"typer", "rich", "pydantic", "httpx2"}),
        ("lease list", {"fastapi", "sqlalchemy", "uvicorn", "moorage.services", "moorage.hardware"}),
        ("lease list", {"moorage.wire.vms", "moorage.wire.agent", "moorage.core.ledger"}),
        ("lease list", {"whenever", "moorage.cli.request", "moorage.wire.identity"}),
    ],
)
def test_a_command_loads_only_what_it_needs(line, unwanted):
    script = f"import sys; from moorage.cli.main import run; run({line.split()}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "moorage.cli.main" in loaded
    assert loaded & unwanted == set()


@pytest.mark.parametrize(
    ("line", "status", "code", "words"),
    [
        ("bok", 2, "usage", "Did you mean 'book'?"),
        ("--gpus 1", 2, "usage", "--gpus"),
        ("lease", 2, "usage", "Choose one of: list, show"),
        ("lease lst", 2, "usage", "Did you mean 'list'?"),
        ("lease show", 2, "usage", "LEASE"),
        ("lease extend x", 2, "usage", "--by"),
        ("host set h", 2, "usage", "nothing to change"),
        ("host set h --property rack", 2, "usage", "KEY=VALUE"),
        ("book x --gpu 1 --for 1h", 2, "usage", "--gpus"),
        ("book x --gpus many --for 1h", 2, "usage", "not a number of GPUs"),
        ("book x --align rack --for 1h", 2, "usage", "socket"),
        ("book x --gpus 1", 2, "usage", "One of --for and --end is needed"),
        ("book x --gpus -1 --for 1h", 1, "request.invalid", "--gpus should be greater than or equal to 0."),
        ("book x --cores 0 --for 1h", 1, "request.invalid", "--cores should be greater than or equal to 1."),
        ("book a/b --gpus 1 --for 1h", 1, "request.invalid", "a name has no '/'"),
        ("book x --memory 200 --for 1h", 1, "size.invalid", "200G"),
        ("book x --gpus 1 --for -1h", 1, "length.invalid", "more than zero"),
        ("book x --start 2100-01-02 --end 2100-01-01", 1, "window.invalid", "is not after the start"),
        ("host set h --property 'a b=c'", 1, "request.invalid", "A property's key is"),
        ("book x --for 1h" + " --network a" * 9, 1, "request.invalid", "--network is not valid"),
        ("machineset scale s 99999999", 1, "request.invalid", "The number of machines should be less"),
        ("apply -f - --parameter size", 2, "usage", "'size' is not KEY=VALUE."),
        ("vm create v --image i --count 2", 2, "usage", "No such option: --count"),
        ("lease list", 1, "session.missing", "moorage login"),
    ],
)
def test_a_failure_is_one_message_and_with_json_one_document(line, status, code, words):
    plain, before, after = cli(line), cli(f"--json {line}"), cli(f"{line} --json")
    error = json.loads(after.out)["error"]
    assert before == after == Outcome(status, after.out, "")
    assert (error["code"], set(error)) == (code, {"code", "message", "hint"})
    assert plain == Outcome(status, "", f"Error: {error['message']}\n{error['hint']}\n")
    assert words in plain.err


def test_a_service_that_is_down_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    outcome = cli("lease list", {"MOORAGE_URL": url, "MOORAGE_TOKEN": "t"})
    assert outcome.status == 1
    assert outcome.err.startswith(f"Error: Cannot reach Moorage at {url}")


def test_a_fault_of_our_own_shows_no_traceback_unless_asked(monkeypatch):
    monkeypatch.setattr(book, "connect", lambda: 1 / 0)
    outcome = cli("find --gpus 1 --for 1h --json")
    assert (outcome.status, json.loads(outcome.out)["error"]["code"], outcome.err) == (1, "internal", "")
    with pytest.raises(ZeroDivisionError):
        cli("find --gpus 1 --for 1h", {"MOORAGE_DEBUG": "1"})


@pytest.mark.parametrize("line", ["--help", "book --help", "bok --json"])
def test_a_closed_pipe_is_quiet(line):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*MOORAGE, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_table_keeps_markup_drops_escapes_and_aligns_wide_characters(capsys):
    long = "x" * 300
    output.table(["name", "note"], [("[red]a[/]", long), ("\x1b[2J\n", None), ("模型", 0)])
    assert capsys.readouterr().out.splitlines() == [
        "NAME       NOTE",
        f"[red]a[/]  {long}",
        "�[2J�      -",
        "模型       0",
    ]


def test_a_terminal_gets_our_colours_and_none_of_the_users(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "10"})
    output.say(output.bold("Lease"), " [red]one two three[/] \x1b[2J")
    assert capsys.readouterr().out == "\x1b[1mLease\x1b[0m [red]one two three[/] �[2J\n"


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_is_shown_how_far_an_upload_is(capsys, monkeypatch, tmp_path, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "100"})
    (tmp_path / "disk").write_bytes(bytes(3 * 2**20))
    with chunks_of(str(tmp_path / "disk")) as chunks:
        assert sum(map(len, chunks)) == 3 * 2**20
    shown = capsys.readouterr().err
    assert "3.0/3.0 MiB" in shown if terminal else shown == ""


def test_a_process_that_builds_its_models_late_prints_the_same(lab):
    def printed(line):
        done = subprocess.run(
            [*MOORAGE, *line.split()], env=environment(lab.env), capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    lease = printed("--json book late --gpus 1 --start +1d --for 1h")
    assert printed("lease list --json") == lab.json("lease list") == [lease]
