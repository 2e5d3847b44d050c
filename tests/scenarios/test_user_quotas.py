"""Limits for each user of a project, and for one."""

import pytest

from moorage.core.clock import HOUR, iso
from tests.support.compute import Nova
from tests.support.lab import Refused, at
from tests.support.manifests import apply, changes, native, plan
from tests.support.reservations import Blazar, instances
from tests.support.stacks import SERVER, Heat, resource, template


@pytest.fixture
def people(lab):
    lab.add_image()
    lab.add_host("a", mode="mixed")
    return [
        lab.add_user(name, "course", role)
        for name, role in (("ada", "contributor"), ("bob", "member"), ("tess", "manager"))
    ]


def refusal(call, *arguments, **body):
    with pytest.raises(Refused) as caught:
        call(*arguments, **body)
    return caught.value


def test_each_user_has_the_limit_to_themselves_and_the_projects_holds_too(lab, people):
    ada, bob, tess = people
    lab.patch("/quotas/course", gpus=5)
    tess.patch("/quotas/course/per-user", gpus=2)
    ada.book("a", gpus=2)
    bob.book("b", gpus=2)
    refused = refusal(ada.book, "more", gpus=1)
    assert (refused.code, refused.error["offers"][0]["start"]) == ("quota.gpus", iso(at(10)))
    assert "the account of ada in project course may hold 2 GPUs" in refused.message
    assert ada.book("next", "earliest", gpus=1)["start"] == iso(at(10))
    assert refusal(bob.patch, "/leases/next", start=iso(at(9, 30))).code == "quota.gpus"

    tess.patch("/quotas/course/per-user?user=ada", gpus="none")
    ada.book("more", gpus=1)
    assert "Over quota: project course may hold 5" in refusal(ada.book, "still-more", gpus=1).message
    shown = ada.get("/quotas/course/per-user", user="ada")
    assert (shown["gpus"], shown["own"], shown["now"]["gpus"]) == (None, ["gpus"], 3)
    assert tess.patch("/quotas/course/per-user?user=ada", gpus="site")["gpus"] == 2


def test_no_way_to_book_gets_round_a_users_limits(lab, people):
    ada, bob, tess = people
    tess.patch("/quotas/course/per-user", cores=4, gpu_hours=2, max_length_s=3 * HOUR, disk_gib=21)
    ada.post("/vms", name="open", image="tiny", cores=3, disk_gib=20)
    assert refusal(ada.post, "/vms", name="second", image="tiny", cores=2, disk_gib=1).code == "quota.cores"
    assert refusal(ada.book, "long", cores=1, length_s=4 * HOUR).code == "quota.max_length"
    ada.book("gpu", gpus=1, cores=1, length_s=2 * HOUR)
    assert refusal(ada.patch, "/leases/gpu", longer_by_s=60).code == "quota.gpu_hours"
    with pytest.raises(Exception, match="account of ada"):
        Blazar(ada).book(instances(vcpus=10, memory_mb=1024))
    ada.call("PUT", "/images/one", content=b"1" * 512)
    assert refusal(ada.call, "PUT", "/images/two", content=b"2" * 512).code == "quota.disk"
    bob.call("PUT", "/images/two", content=b"2" * 512)


def test_the_servers_of_a_stack_count_together_for_their_user(lab, people):
    ada, _, tess = people
    Nova(lab).add_flavor("small")
    tess.patch("/quotas/course/per-user", cores=2)
    server = resource(SERVER, flavor="small", image="tiny")
    _, message = Heat(ada).refusal("POST", template(**dict.fromkeys("abc", server)))
    assert "the account of ada in project course may hold 2" in message
    Heat(ada).create(template(a=server))


def test_a_series_and_a_job_name_the_user_whose_limit_holds_them_up(lab, people):
    ada, _, tess = people
    tess.patch("/quotas/course/per-user", gpu_hours=1, preemptible_gpus=1)
    weekly = {"start": iso(at(12)), "length_s": HOUR, "repeat": "weekly", "until": "2027-03-09"}
    (reason,) = refusal(ada.post, "/series", name="lab", gpus=1, time_zone="UTC", **weekly).error["reasons"]
    assert "Over quota: the account of ada in project course" in reason["message"]
    job = {"command": ["true"], "image": "tiny", "length_s": HOUR, "preemptible": True}
    refused = refusal(ada.post, "/jobs", name="j", gpus=2, **job)
    assert (refused.code, "the account of ada" in refused.message) == ("quota.preemptible_gpus", True)


def test_hours_of_a_vm_that_is_gone_still_count_for_its_user(lab, people):
    ada, _, _ = people
    ada.post("/vms", name="open", image="tiny", gpus=1)
    lab.settle()
    lab.jump_to(at(12))
    ada.delete("/vms/open?purge=true")
    lab.settle()
    assert ada.get("/quotas/course/per-user", user="ada")["now"]["gpu_hours"] == pytest.approx(3, abs=0.05)
    assert ada.get("/quotas/course/per-user", user="bob")["now"]["gpu_hours"] == 0


def test_limits_for_each_user_are_declared(lab, people):
    document = native("UserQuota", "course", gpus=1)
    assert (changes(apply(lab, document)), changes(plan(lab, document))) == (
        [("create", "UserQuota", "course")],
        [],
    )
    assert refusal(people[0].book, "two", gpus=2).code == "quota.gpus"
    apply(lab, document, delete=True)
    people[0].book("two", gpus=2)
