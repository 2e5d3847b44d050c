"""The commands, in this process, on a `Lab`."""

import hashlib
import io
import json
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from moorage.cli import apply, main, prompts
from moorage.client.connection import Connection
from tests.support.lab import URL, Lab, at
from tests.support.manifests import changes, native, state

EXAMPLE = Path(__file__).parents[2] / "examples" / "lab.yaml"


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture
def run(lab, monkeypatch, capsys):
    monkeypatch.setattr(Connection, "close", lambda _: None)
    monkeypatch.setattr(apply, "connect", lambda: Connection(URL, lab.token, http=lab.http))

    def run(line, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status = main.run(line.split())
        return status, "".join(capsys.readouterr())

    return run


def test_diff_shows_each_hosts_cpus_and_verdict(lab, run):
    lab.add_host("h1")
    lab.add_host("h2")
    text = native("Profile", "p", where="gpu_count>=1", cpus={0: {"shared": 1}})
    assert run("diff -f -", text) == (
        0,
        """\
+ Profile p
    cpus.0.shared  1
    where          gpu_count>=1

h1 and h2: Applies now.
  CPUS         BEFORE                  AFTER
  platform     0,16,32,48              0,16,32,48
  shared       -                       1,33
  application  1-15,17-31,33-47,49-63  2-15,17-31,34-47,49-63

Plan: 1 to create.
""",
    )
    assert run("diff --exit-code -f -", text)[0] == apply.DIFFERS


def test_a_folder_applies_and_its_export_changes_nothing(lab, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("declared")
    shutil.copy(EXAMPLE, folder)
    lab.add_host("sim-1")
    assert run(f"apply -f {folder} --dry-run")[0] == 0
    lab.add_host("sim-2", version="1.10", empty="", nothing="null", word="é: #no")
    assert len(json.loads(run(f"apply -f {folder} --json")[1])["changes"]) == 5
    assert run("apply -f -", run("export")[1]) == (0, "Nothing to change.\n")


def test_a_script_needs_yes_to_degrade_a_lease(lab, run):
    lab.add_host("h1", rack="r1")
    lab.book("train", at(9, day=1), gpus=1, where="rack=r1")
    text, before = native("Host", "h1", properties={}), state(lab)
    status, said = run("apply -f -", text)
    assert (status, state(lab)) == (1, before)
    assert "~ Host h1" in said
    assert said.endswith(
        "This plan would degrade lease 'train'.\nNothing was changed. Add --yes to go ahead.\n"
    )
    assert run("apply -f - --yes", text)[0] == 0
    assert lab.lease("train")["degraded"]


def test_a_script_deletes_what_it_names_without_yes(run):
    text = native("Project", "p")
    run("apply -f -", text)
    done = json.loads(run("delete -f - --json", text)[1])
    assert (done["committed"], changes(done)) == (True, [("delete", "Project", "p")])


@pytest.mark.parametrize(("answer", "projects"), [("y\n", ["admin", "p"]), ("n\n", ["admin"])])
def test_a_person_is_asked(lab, run, monkeypatch, tmp_path, answer, projects):
    monkeypatch.setattr(prompts, "interactive", lambda: True)
    (tmp_path / "p.yaml").write_text(native("Project", "p"))
    run(f"apply -f {tmp_path}/p.yaml", answer)
    assert sorted(project["name"] for project in lab.get("/projects")) == projects


def test_an_image_is_found_beside_its_document_and_checked(lab, run, tmp_path):
    sha256 = hashlib.sha256(bytes(4096)).hexdigest()
    (tmp_path / "image.yaml").write_text(native("Image", "tiny", sha256=sha256, path="tiny.raw"))
    (tmp_path / "tiny.raw").write_bytes(bytes(512))
    assert json.loads(run(f"apply -f {tmp_path}/image.yaml --json")[1])["error"]["code"] == "image.checksum"
    (tmp_path / "tiny.raw").write_bytes(bytes(4096))
    assert run(f"apply -f {tmp_path}/image.yaml")[0] == 0
    assert lab.get("/images/tiny")["sha256"] == sha256


def test_an_image_is_fetched_from_its_url_once(lab, run, tmp_path):
    (tmp_path / "tiny.raw").write_bytes(bytes(4096))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/tiny.raw"
        text = native("Image", "tiny", sha256=hashlib.sha256(bytes(4096)).hexdigest(), url=url)
        assert run("apply -f -", text)[0] == 0
    assert lab.get("/images/tiny")["size_bytes"] == 4096
    assert run("apply -f -", text) == (0, "Nothing to change.\n")


def test_an_endless_file_is_refused_at_the_limit(run):
    assert json.loads(run("apply -f /dev/zero --json")[1])["error"]["code"] == "manifest.too_large"
