"""Images that belong to a project, whether a member uploads them or saves a VM."""

from dataclasses import replace

import pytest

from moorage.core.capacity.capabilities import Capabilities, Capability
from moorage.core.clock import DAY
from moorage.core.errors import Conflict, Unavailable
from moorage.services.base.access import authenticate
from moorage.services.catalog import images
from moorage.services.vms import new_images
from moorage.store import vms as stored
from moorage.store.hosts import hosts
from tests.support.clients import Service
from tests.support.compute import Nova
from tests.support.disks import notices
from tests.support.lab import Refused, at
from tests.support.manifests import apply, native
from tests.support.pages import Tab
from tests.support.stacks import Heat, template

SMALL = {"cores": 1, "memory_mib": 1024, "disk_gib": 10}


@pytest.fixture
def ada(lab):
    lab.add_host("h1", mode="mixed")
    lab.add_image()
    return lab.add_user("ada", "vision")


def upload(person, name, **query):
    return person.call("PUT", f"/images/{name}", content=name.encode() * 512, params=query)


def names(person):
    return [image["name"] for image in person.get("/images")]


def refusal(call, *arguments, **options):
    with pytest.raises(Refused) as refused:
        call(*arguments, **options)
    return refused.value


def stopped(lab, person, *names, **wish):
    for name in names:
        person.book(name, image="tiny", **SMALL, **wish)
    lab.settle()
    for name in names:
        person.post(f"/vms/{name}/stop")
    lab.settle()


def outcome(person, save):
    found = person.get(f"/saves/{save['id']}")
    return found["state"], found["detail"]


def leftovers(lab):
    return [*lab.folder.glob("hosts/*/saves/*"), *lab.folder.glob("data/images/upload-*")]


def test_another_project_meets_a_members_image_nowhere(lab, ada):
    image, eve = upload(ada, "private-env"), lab.add_user("eve", "speech")
    assert (image["project"], names(ada), names(eve)) == ("vision", ["tiny", "private-env"], ["tiny"])
    Nova(lab).add_flavor("small")
    eve.book("own", image="tiny", **SMALL)
    lab.settle()
    glance = Service(eve, "/image/v2")
    for typed in (image["id"], "private-env", "private-en"):
        for refused in (
            refusal(eve.get, f"/images/{typed}"),
            refusal(eve.delete, f"/images/{typed}"),
            refusal(eve.book, "a", image=typed, **SMALL),
            refusal(eve.post, "/vms", name="a", image=typed, **SMALL),
            refusal(eve.post, "/vms/own/rebuild", image=typed),
        ):
            assert (refused.code, "private-env" in refused.error["hint"]) == ("image.not_found", False)
        assert Nova(eve).refused_boot(imageRef=typed)[0] == 400
        assert Nova(eve).act(eve.vm("own")["id"], "rebuild", {"imageRef": typed}).status_code == 400
        assert glance.send("GET", f"/images/{typed}").status_code == 404
    asked = {
        "type": "string",
        "default": "private-env",
        "constraints": [{"custom_constraint": "glance.image"}],
    }
    assert "is no glance.image" in Heat(eve).refusal("POST", template({"image": asked}))[1]
    Heat(ada).create(template({"image": asked}))
    for person, sees in ((ada, True), (eve, False)):
        listed = Service(person, "/image/v2").get("/images")
        shown = (listed, person.get("/events"), Tab.of(person).get("/book").text)
        assert ["private-env" in str(each) for each in shown] == [sees] * 3


def test_a_name_means_the_projects_own_image_and_apply_leaves_it_alone(lab, ada):
    eve = lab.add_user("eve", "speech")
    own = {person: upload(person, "env")["id"] for person in (ada, eve)}
    assert refusal(upload, ada, "tiny").code == refusal(upload, ada, "env").code == "image.name_taken"
    assert refusal(lab.get, "/images/env").code == "image.ambiguous"
    apply(lab, native("Image", "env", sha256=lab.get("/images/tiny")["sha256"]))
    assert {person: person.get("/images/env")["id"] for person in own} == own
    assert lab.get("/images/env")["project"] is None
    assert refusal(ada.delete, "/images/tiny").status == 403
    ada.delete("/images/env")
    assert (ada.get("/images/env")["project"], eve.get("/images/env")["project"]) == (None, "speech")


def test_an_administrator_uses_an_image_only_in_its_project(lab, ada):
    upload(lab, "env", project="vision")
    assert refusal(lab.book, "a", image="env", **SMALL).code == "image.not_found"
    lab.book("a", project="vision", cores=2)
    assert lab.post("/vms", name="a", image="env", lease="a", **SMALL)["project"] == "vision"
    assert lab.get("/doctor")["violations"] == []
    speech = lab.post("/projects", name="speech")
    with lab.site.store.write("test") as tx:
        stored.images.update(tx, [ada.get("/images/env")["id"]], project_id=speech["id"])
    assert [each["rule"] for each in lab.get("/doctor")["violations"]] == ["images"]


def test_images_and_disks_share_the_quota(lab, ada):
    lab.patch("/quotas/vision", disk_gib=11)
    ada.book("a", at(12), image="tiny", **SMALL)
    upload(ada, "one")
    assert refusal(upload, ada, "two").code == "quota.disk"
    assert refusal(ada.book, "b", at(12), image="tiny", cores=1, disk_gib=1).code == "quota.disk"
    assert [ada.get("/quotas/vision")[when]["disk_gib"] for when in ("now", "peak")] == [1, 11]
    ada.delete("/images/one")
    upload(ada, "two")


def test_no_more_is_read_than_the_quota_has_room_for(lab, ada):
    class Huge(bytes):
        def __len__(self):
            return 2**29

    lab.patch("/quotas/vision", disk_gib=1)
    chunks = iter([Huge(b"x")] * 5)
    with pytest.raises(Conflict, match="leave 1G"):
        new_images.add_image(lab.site, authenticate(lab.site, ada.token), "big", chunks, None)
    assert (len(list(chunks)), leftovers(lab)) == (2, [])


def test_a_colleague_starts_from_a_saved_vm_on_another_host(lab, ada):
    ada.book("train", image="tiny", **SMALL)
    assert refusal(ada.post, "/vms/train/save", image="env").code == "vm.still_running"
    lab.settle()
    ada.post("/vms/train/stop")
    save = ada.post("/vms/train/save", image="env")
    assert outcome(ada, save) == ("waiting", "The VM is shutting down.")
    assert refusal(ada.post, "/vms/train/start").code == "vm.being_saved"
    assert refusal(upload, ada, "env").code == "image.name_taken"
    lab.settle()
    image = ada.get("/images/env")
    assert (outcome(ada, save), leftovers(lab)) == (("saved", None), [])
    assert [image[key] for key in ("id", "project", "saved", "virtual_bytes")] == [
        save["id"],
        "vision",
        True,
        10 << 30,
    ]

    lab.add_host("h2")
    bob = lab.add_user("bob", "vision")
    bob.book("copy", image="env", cores=1, on=["h2"])
    ada.post("/vms/train/start")
    lab.settle()
    assert [bob.vm(name)["state"] for name in ("copy", "train")] == ["running", "running"]
    lab.jump_to(lab.now + DAY)
    assert (ada.get("/saves"), names(ada)) == ([], ["tiny", "env"])


def test_saves_take_turns_and_a_lost_host_holds_up_no_other(lab, ada):
    for host in ("h2", "h3"):
        lab.add_host(host)
    for host, vms in {"h1": "ab", "h2": "c", "h3": "d"}.items():
        stopped(lab, ada, *vms, on=[host])
    begun = [ada.post(f"/vms/{name}/save", image=name) for name in "abcd"]
    assert [save["state"] for save in begun] == ["saving", "waiting", "saving", "waiting"]
    lab.lose("h1")
    assert names(ada) == ["tiny", "c", "d"]
    assert outcome(ada, begun[0]) == ("saving", "h1 is offline.")
    lab.regain("h1")
    assert names(ada) == ["tiny", "c", "d", "a", "b"]


def test_a_save_goes_on_after_a_broken_upload_and_restarts(lab, ada, monkeypatch):
    stopped(lab, ada, "train")
    save = ada.post("/vms/train/save", image="env")

    def break_off(*_):
        yield b"QFI"
        raise Unavailable("server.unreachable", "The cable is cut.", "")

    monkeypatch.setattr(lab.hosts["h1"].agent._saves, "_chunks", break_off)
    with pytest.raises(Unavailable):
        lab.hosts["h1"].agent.step()
    lab.restart()
    lab.restart_agent("h1")
    assert (outcome(ada, save)[0], names(ada), len(leftovers(lab))) == ("saving", ["tiny"], 1)
    lab.settle()
    assert (outcome(ada, save)[0], leftovers(lab)) == ("saved", [])


MISHAPS = {
    "the host's disk is full": lambda lab, _: setattr(lab.hosts["h1"].hypervisor, "has_room", False),
    "the service's disk is full": lambda _, patch: patch.setattr(images, "LEAST_FREE_BYTES", 2**62),
    "Over quota": lambda lab, _: lab.patch("/quotas/vision", disk_gib=10),
    "started before its disk had been read": lambda lab, _: lab.book(
        "again", resume="train", project="vision"
    ),
    "erased first": lambda lab, _: lab.call("DELETE", "/vms/train", params={"purge": True}),
}


@pytest.mark.parametrize("reason", MISHAPS)
def test_a_save_that_fails_says_why_and_leaves_nothing(lab, ada, monkeypatch, reason):
    ada.book("train", image="tiny", **SMALL)
    lab.settle()
    lab.jump_to(at(11))
    save = ada.post("/vms/train/save", image="env")
    MISHAPS[reason](lab, monkeypatch)
    lab.settle()
    state, detail = outcome(ada, save)
    (notice,) = notices(ada, "vm.save_failed")
    assert (state, reason in detail, reason in notice["message"]) == ("failed", True, True)
    assert (names(ada), leftovers(lab), lab.get("/doctor")["violations"]) == (["tiny"], [], [])
    assert bool(lab.hosts["h1"].hypervisor.survey().disks) == (reason != "erased first")


def test_deleting_the_image_cancels_its_save(lab, ada):
    stopped(lab, ada, "train")
    save = ada.post("/vms/train/save", image="env")
    ada.delete("/images/env")
    ada.post("/vms/train/start")
    lab.settle()
    assert (outcome(ada, save), names(ada)) == (("failed", "ada cancelled it."), ["tiny"])


def test_an_older_agent_neither_saves_nor_starts_a_saved_image(lab, ada):
    stopped(lab, ada, "train")
    ada.post("/vms/train/save", image="env")
    lab.settle()
    with lab.site.store.write("test") as tx:
        (host,) = hosts.find(tx)
        older = Capabilities(names=(Capability.VMS, Capability.PINNING))
        hosts.save(tx, replace(host, agent=replace(host.agent, capabilities=older)))
        tx.touch(host.id)
    assert "too old" in refusal(ada.post, "/vms/train/save", image="other").message
    assert "fresh identity" in str(refusal(ada.book, "copy", image="env", **SMALL).error)


def test_a_waiting_lease_moves_at_once_when_a_deleted_image_leaves_room_in_the_quota(lab, ada):
    lab.patch("/quotas/vision", disk_gib=20)
    upload(ada, "own")
    ada.book("first", image="tiny", **SMALL)
    assert ada.book("second", "asap", image="tiny", **SMALL)["state"] == "pending"

    ada.delete("/images/own")

    assert ada.lease("second")["state"] == "active"
