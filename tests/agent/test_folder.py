"""The data folder: identity, lock, images and disks."""

import json
import shutil
import subprocess

import pytest

from moorage.agent import folder
from moorage.agent.disks import GIB, Disks
from moorage.client.retries import Retries
from moorage.core.errors import Conflict, Invalid, MoorageError, Unavailable
from moorage.hardware.presets import PRESETS
from moorage.sim.host import SimulatedHost
from tests.support.guests import BLANK, BLANK_BYTES, TOKEN, ScriptedService, desired_vm


def host(data, service, token=TOKEN, name="h1"):
    return SimulatedHost(name, PRESETS["gpu8"], data, token, http=service.http)


def test_a_join_whose_answer_was_lost_is_repeated_with_the_same_private_credential(tmp_path, monkeypatch):
    monkeypatch.setattr(Retries, "wait_after_loss", lambda *_: False)  # The agent gives up, and is run again.
    service = ScriptedService()
    service.loses_answers = True
    with pytest.raises(Unavailable):
        host(tmp_path, service)
    with pytest.raises(Invalid, match="has not joined"):
        host(tmp_path, service, token=None)
    service.loses_answers = False
    for token in (TOKEN, TOKEN, None):
        host(tmp_path, service, token)
    first, second = service.joins
    assert first == second
    assert (tmp_path / "identity.json").stat().st_mode & 0o777 == 0o600


def test_a_folder_serves_one_host_and_one_agent_at_a_time(tmp_path):
    host(tmp_path, ScriptedService())
    with pytest.raises(Conflict, match="belongs to the host 'h1'"):
        host(tmp_path, ScriptedService(), name="h2")
    with folder.occupy(tmp_path), pytest.raises(Conflict, match="Another agent"), folder.occupy(tmp_path):
        pass


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"format": 2}', "agent.newer_format"),
        ('{"format": 1, "guests": 7}', "agent.damaged_file"),
        ("[]", "agent.damaged_file"),
        ("", "agent.damaged_file"),
    ],
)
def test_a_record_that_cannot_be_read_is_refused_untouched(tmp_path, text, code):
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(MoorageError) as caught:
        host(tmp_path, ScriptedService())
    assert (caught.value.code, (tmp_path / "state.json").read_text()) == (code, text)


@pytest.mark.parametrize("content", [[b"x" * 512], [BLANK_BYTES[1:]], iter(lambda: BLANK_BYTES, None)])
def test_an_image_that_is_wrong_short_or_endless_is_not_kept(tmp_path, content):
    with pytest.raises(Conflict, match="checksum"):
        Disks(tmp_path).store_image(BLANK, content)
    assert list((tmp_path / "images").iterdir()) == []


@pytest.mark.skipif(not shutil.which("qemu-img"), reason="needs qemu-img")
@pytest.mark.parametrize("disk_gib", [1, 4097])
def test_qemu_finds_the_overlay_sound_and_can_write_to_its_end(tmp_path, disk_gib):
    disks = Disks(tmp_path)
    disks.store_image(BLANK, [BLANK_BYTES])
    vm = desired_vm(disk_gib=disk_gib)
    assert [disks.prepare(vm) for _ in range(2)] == [True, False]
    files = disks.files(vm)
    files.image.write_bytes(b"\x07" * 512)
    last = disk_gib * GIB - 512
    commands = ["read -P 7 0 512", f"write -P 9 {last} 512", f"read -P 9 {last} 512"]
    subprocess.run(["qemu-io", *(f"--cmd={command}" for command in commands), files.disk], check=True)
    subprocess.run(["qemu-img", "check", files.disk], check=True)
    info = json.loads(subprocess.check_output(["qemu-img", "info", "--output=json", files.disk]))
    assert (info["virtual-size"], info["backing-filename-format"]) == (disk_gib * GIB, "raw")


def test_room_for_disks_follows_the_filesystem_and_not_its_free_space(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)

    def room_gib(total_gib, free_gib):
        now = usage._replace(total=total_gib * GIB, free=free_gib * GIB)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: now)
        return Disks(tmp_path).room_gib()

    assert [room_gib(200, 100), room_gib(200, 30), room_gib(400, 300)] == [90, 90, 270]
