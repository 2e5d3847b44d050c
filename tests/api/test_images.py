import hashlib
import os
import struct

import pytest

from tests.support.lab import Refused


def qcow2(*, backing_offset=0, encryption=0, features=0):
    header = struct.pack(">4sIQIIQI", b"QFI\xfb", 3, backing_offset, 0, 16, 2**30, encryption)
    return (header.ljust(72, b"\0") + features.to_bytes(8)).ljust(4096, b"\0")


def upload(lab, name, content, **query):
    return lab.call("PUT", f"/images/{name}", content=content, params=query)


def files(lab):
    return [path.name for path in (lab.settings.data / "images").iterdir()]


@pytest.mark.parametrize(
    ("content", "query", "code"),
    [
        pytest.param(qcow2(backing_offset=512), {}, "image.not_standalone", id="backing file"),
        pytest.param(qcow2(features=4), {}, "image.not_standalone", id="external data file"),
        pytest.param(qcow2(encryption=1), {}, "image.format", id="encrypted"),
        pytest.param(qcow2()[:40], {}, "image.format", id="cut off"),
        pytest.param(b"KDMV" + bytes(600), {}, "image.format", id="another format"),
        pytest.param(b"\n<!doctype html><title>Log in</title>", {}, "image.format", id="a web page"),
        pytest.param(b'{"error": "gone"}', {}, "image.format", id="an API's answer"),
        pytest.param(b"", {}, "image.empty", id="empty"),
        pytest.param(qcow2(), {"sha256": "0" * 64}, "image.checksum", id="wrong checksum"),
    ],
)
def test_a_refused_image_leaves_nothing_behind(lab, content, query, code):
    with pytest.raises(Refused) as refusal:
        upload(lab, "bad", content, **query)
    assert (refusal.value.code, lab.get("/images"), files(lab)) == (code, [], [])


def test_a_file_stays_until_the_last_image_with_its_content_is_deleted(lab):
    sha256 = hashlib.sha256(qcow2()).hexdigest()
    image = upload(lab, "one", qcow2(), sha256=sha256.upper())
    assert (image["format"], image["virtual_bytes"], image["sha256"]) == ("qcow2", 2**30, sha256)
    upload(lab, "two", qcow2())
    lab.delete("/images/one")
    assert files(lab) == [sha256]
    lab.delete("/images/two")
    assert files(lab) == []


def test_an_image_that_a_vm_needs_is_kept(lab):
    lab.add_host("h")
    lab.add_image()
    lab.book("a", cores=1, image="tiny")
    with pytest.raises(Refused, match=r"image\.in_use"):
        lab.delete("/images/tiny")


def test_what_a_killed_service_left_of_an_upload_goes_after_a_day(lab):
    folder = lab.settings.data / "images"
    for name in ("upload-left", "upload-under-way"):
        (folder / name).mkdir(parents=True)
        (folder / name / "image").write_bytes(b"half")
    os.utime(folder / "upload-left/image", (0, 0))
    lab.add_image()
    assert [path.name for path in folder.glob("upload-*")] == ["upload-under-way"]
