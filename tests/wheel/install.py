"""Install Moorage as a user would, far from the checkout, and run the demo. `make test-wheel` runs this.

It needs a package index. PYTHON names the interpreter to install for.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from moorage.server import admin_env
from tests.support.processes import environment, eventually, free_port

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(900)


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    """By way of the source archive, so that it is checked too."""
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git(_):
    return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.mark.parametrize("package", [wheel, git])
def test_the_demo_runs_from_an_installation(tmp_path, package):
    home, scripts = tmp_path / "home", tmp_path / "venv" / "bin"
    home.mkdir()
    run(os.environ.get("PYTHON", sys.executable), "-m", "venv", "--without-pip", scripts.parent)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        scripts / "python",
        "install",
        "--no-compile",
        package(tmp_path),
    )

    (installed,) = scripts.parent.glob("lib/*/site-packages/moorage")
    files = run("git", "ls-files", cwd=ROOT / "src" / "moorage").splitlines()
    assert [file for file in files if not (installed / file).is_file()] == []

    elsewhere = {"cwd": home, "env": environment({"PYTHONPATH": ""})}
    out, log = tmp_path / "demo.json", tmp_path / "demo.log"
    line = [scripts / "moorage", "demo", "--json", "--listen", f"127.0.0.1:{free_port()}"]
    with out.open("w") as stdout, log.open("w") as stderr:
        demo = subprocess.Popen(line, stdout=stdout, stderr=stderr, **elsewhere)
    try:
        eventually(lambda: demo.poll() is not None or out.read_text().endswith("}\n"), "the demo", 300)
        assert demo.poll() is None, out.read_text() + log.read_text()
        shown, admin = json.loads(out.read_text()), admin_env.read(home / "moorage-demo")
        assert shown["vm"]["state"] == "running"
        visit(shown["url"], admin, [file for file in files if file.startswith("web/static/")])
        elsewhere["env"] |= admin
        assert json.loads(run(scripts / "moorage", "doctor", "--json", **elsewhere))["ok"]
        assert "is running" in run(
            scripts / "python", ROOT / "examples" / "book.py", "placeholder", **elsewhere
        )
    finally:
        demo.terminate()
        status = demo.wait(60)
    assert (status, log.read_text().splitlines()[1:]) == (0, [])


def visit(url, admin, static_files):
    with httpx2.Client(base_url=url, trust_env=False) as browser:
        for file in static_files:
            assert (
                browser.get(file.replace("web/", "/ui/", 1)).content
                == (ROOT / "src/moorage" / file).read_bytes()
            )
        proof = re.search(r'name="proof" value="(\w+)"', browser.get("/ui/login").text)[1]
        browser.post("/ui/login", data={"proof": proof, "token": admin["MOORAGE_TOKEN"]})
        assert "demo" in browser.get("/ui/leases").raise_for_status().text
