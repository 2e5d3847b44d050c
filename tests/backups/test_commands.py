"""`moorage backup` and `moorage restore`."""

import gzip
import json
import os
import threading

import httpx2
import pytest

from moorage.client.connection import Connection
from moorage.server import admin_env
from tests.support.backups import back_up, contents, restore, stopped
from tests.support.lab import Lab, Person
from tests.support.processes import cli, eventually, free_port, serving
from tests.support.tables import tables


@pytest.mark.database("sqlite")
def test_from_a_live_service_to_a_new_folder(tmp_path):
    port, file, fleet = free_port(), tmp_path / "night.backup", tmp_path / "fleet"
    (old := tmp_path / "old").mkdir()
    (new := tmp_path / "new").mkdir()
    with serving(old, port=port) as site:
        site.simulate(f"--hardware gpu8 --data {fleet}")
        site.add_image()
        site.json("book old --gpus 2 --for 1h --image tiny")
        assert site.add_user("ada", "vision").error(["backup", file])["code"] == "access.admin_only"
        assert "not the settings, images/, tls/ or admin.env" in site.text(["backup", file])
        assert (file.stat().st_mode & 0o777, site.token.encode() in gzip.decompress(file.read_bytes())) == (
            0o600,
            False,
        )
        site.json("book new --gpus 2 --for 1h --image tiny")
        eventually(lambda: site.json("vm show new")["state"] == "running", "the VM to run")
        assert site.error(["restore", file, "--data", site.data])["code"] == "server.already_running"

        site.server.stop()
        done = site.json(["restore", file, "--data", new / "data"])
        assert (done["url"], done["kept"], done["images_without_file"]) == (site.url, None, ["tiny"])
        assert (new / "data" / "moorage.db").stat().st_mode & 0o777 == 0o600
        with serving(new, port=port) as again:
            eventually(lambda: [vm["state"] for vm in site.json("vm list")] == ["running"] * 2, "both VMs")
            assert "running (adopted)" in again.text("vm list")
            assert "Adopted after a restore: new." in again.text("doctor")
            assert again.json("vm keep new")["adopted"] is False


@pytest.mark.database("sqlite")
def test_the_administrator_can_be_reset_straight_after_a_restore(lab, tmp_path):
    data = tmp_path / "new data"
    cli(["restore", back_up(lab), "--data", data])
    reset = cli(["reset-admin", "--data", data])
    assert (reset.status, reset.out) == (0, f"To use them: source '{data / admin_env.NAME}'\n")
    values = admin_env.read(data)
    assert (values["MOORAGE_URL"], values["OS_AUTH_TYPE"]) == (lab.site.url, "password")


@pytest.mark.database("sqlite")
@pytest.mark.skipif(os.geteuid() != 0, reason="giving a folder to another user needs root")
def test_what_root_restores_belongs_to_the_owner_of_the_folder(lab, tmp_path):
    file, data, owner = back_up(lab), tmp_path / "theirs", 4321
    data.mkdir()
    os.chown(data, owner, -1)
    for _ in range(2):  # The second has a database to keep.
        cli(["restore", file, "--data", data])
    assert list(data.glob("backups/before-restore-*"))
    assert {path.stat().st_uid for path in data.rglob("*")} == {owner}


@pytest.mark.database("sqlite", "postgresql")
def test_a_backup_that_is_taken_amid_writes_restores_into_the_other_database(lab, postgres, tmp_path):
    lab.add_host("h")
    stop, booked = threading.Event(), []

    def book():
        while not stop.is_set():
            booked.append(lab.book(f"l{len(booked)}", lab.now + 3600 * len(booked), gpus=8))

    (writer := threading.Thread(target=book)).start()
    try:
        eventually(lambda: booked, "a booking")
        file = back_up(lab)
    finally:
        stop.set()
        writer.join()
    with Lab(tmp_path / "other", database=None if lab.settings.database else postgres.database()) as other:
        restore(other, file)
        admin = Person(other, lab.token)
        found = [lease["id"] for lease in admin.get("/leases")]
        assert (found, admin.get("/doctor")["ok"]) == (
            [lease["id"] for lease in booked[: len(found) or 1]],
            True,
        )
        assert admin.book("after", other.now + 10**7, gpus=1)["state"] == "pending"


@pytest.mark.database("sqlite", "postgresql")
def test_what_cannot_be_restored_is_refused_and_nothing_changes(lab):
    lab.add_host("h")
    whole = back_up(lab).read_bytes()
    lines = gzip.decompress(whole).splitlines(keepends=True)
    header = json.loads(lines[0])

    def having(rest=lines[1:], **fields):
        return gzip.compress(json.dumps({**header, **fields}).encode() + b"\n" + b"".join(rest))

    def answer(content):
        (file := lab.folder / "given").write_bytes(content)
        where = ["--database", lab.settings.database_url, "--data", lab.settings.data]
        return json.loads(cli(["restore", "--json", file, *where]).out)["error"]["code"]

    middle, before = len(whole) // 2, tables(lab)
    ownerless = [line for line in lines[1:] if not line.startswith(b'{"table":"projects"')]
    cases = {
        "empty": (b"", "backup.foreign"),
        "text": (b"hello\n", "backup.foreign"),
        "another gzip": (gzip.compress(b"{}\n"), "backup.foreign"),
        "half": (whole[:middle], "backup.damaged"),
        "a byte short": (whole[:-1], "backup.damaged"),
        "a wrong checksum": (whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:], "backup.damaged"),
        "a line short": (having(lines[1:-1]), "backup.damaged"),
        "a dangling reference": (having(ownerless, rows={**header["rows"], "projects": 0}), "backup.damaged"),
        "a newer file": (having(moorage_backup=2, rows="changed"), "backup.newer"),
        "newer tables": (having(schema="9999"), "backup.newer"),
    }
    assert answer(whole) == "database.in_use"
    with stopped(lab):
        files = contents(lab.settings.data)
        assert {name: answer(given) for name, (given, _) in cases.items()} == {
            n: c[1] for n, c in cases.items()
        }
        assert contents(lab.settings.data) == files
    assert tables(lab) == before


@pytest.mark.database("sqlite")
@pytest.mark.parametrize("start", [0, 8192], ids=["no database at all", "damaged within"])
def test_a_database_that_cannot_be_read_is_set_aside_as_it_is(lab, start):
    file, database, env = back_up(lab), lab.settings.data / "moorage.db", admin_env.read(lab.settings.data)
    with stopped(lab):
        ruin = database.read_bytes()[:start] + b"\xff" * 100_000
        database.write_bytes(ruin)
        done = json.loads(cli(["restore", "--json", file, "--data", lab.settings.data]).out)
    assert (lab.settings.data / done["kept"]).read_bytes() == ruin
    assert database.stat().st_mode & 0o777 == 0o600
    assert (lab.get("/doctor")["ok"], admin_env.read(lab.settings.data)) == (True, env)


def test_a_backup_that_fails_leaves_the_file_that_was_there(lab, tmp_path, monkeypatch):
    (folder := tmp_path / "backups").mkdir()
    whole = back_up(lab).read_bytes()
    (folder / "last").write_bytes(whole)
    (folder / "notes").write_text("mine")
    http = httpx2.MockTransport(lambda _: httpx2.Response(200, content=whole[:-10]))
    monkeypatch.setattr(
        "moorage.cli.backup.connect",
        lambda: Connection("http://127.0.0.1", "t", http=httpx2.Client(transport=http)),
    )
    before = contents(folder)
    codes = [
        json.loads(cli(["backup", "--json", folder / name]).out)["error"]["code"]
        for name in ("last", "notes", "no/such")
    ]
    assert (codes, contents(folder)) == (
        ["backup.damaged", "backup.in_the_way", "backup.cannot_write"],
        before,
    )
