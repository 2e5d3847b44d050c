"""Every change is logged in its own transaction, and a refused one changes nothing."""

import json

import pytest

from moorage.core.clock import iso
from moorage.store import events
from tests.support.lab import at
from tests.support.tables import tables

CHANGES = [
    ("POST", "/projects", {"name": "p"}, "project.added"),
    ("POST", "/users", {"name": "u", "project": "p"}, "user.added"),
    ("PATCH", "/users/u", {"role": "reader"}, "user.changed"),
    ("POST", "/tokens", {"user": "u"}, "token.issued"),
    ("POST", "/invitations", {}, "host.invited"),
    ("PATCH", "/hosts/h", {"properties": {"rack": "r1"}}, "host.changed"),
    ("POST", "/leases", {"name": "a", "gpus": 1, "length_s": 3600}, "lease.booked"),
    ("PATCH", "/leases/a", {"longer_by_s": 60}, "lease.extended"),
    ("POST", "/vms", {"name": "v", "lease": "a", "image": "tiny"}, "vm.created"),
    ("POST", "/vms/v/stop", None, "vm.stop_asked"),
    ("POST", "/vms/v/start", None, "vm.start_asked"),
    ("POST", "/vms/v/reboot", None, "vm.reboot_asked"),
    ("DELETE", "/vms/v", None, "vm.deleted"),
    ("POST", "/leases/a/release", None, "lease.released"),
    ("POST", "/hosts/h/fence", None, "host.fenced"),
    ("DELETE", "/hosts/h", None, "host.removed"),
    ("DELETE", "/images/tiny", None, "image.deleted"),
]


def test_a_change_and_its_event_are_written_together_or_not_at_all(lab, monkeypatch):
    def fail(*_):
        raise OSError("the log cannot be written")

    lab.add_host("h")
    lab.add_image()
    for method, route, body, kind in CHANGES:
        before, last = tables(lab), lab.get("/events", limit=1)[0]["id"]
        with monkeypatch.context() as patched:
            patched.setattr(events, "append", fail)
            with pytest.raises(OSError, match="the log"):
                lab.call(method, route, body)
        assert tables(lab) == before, kind

        lab.call(method, route, body)
        assert [event["actor"] for event in lab.get("/events", kind=kind) if event["id"] > last] == [
            "admin"
        ], kind


def booking(**fields):
    return "POST", "/leases", {"name": "b", "gpus": 1, "length_s": 3600, **fields}


BAD_INPUT = {
    "an end before the start": booking(start=iso(at(12)), end=iso(at(11)), length_s=None),
    "both an end and a length": booking(end=iso(at(12))),
    "no end": booking(length_s=None),
    "a start in the past": booking(start=iso(at(1))),
    "a time without a zone": booking(start="2027-03-04T09:00:00"),
    "a window past the end of time": booking(start="9999-12-31T23:59:00Z"),
    "a time before the calendar": booking(start="0001-01-01T00:00:00+14:00"),
    "a negative size": booking(memory_mib=-1),
    "a misspelt field": booking(gpu=1),
    "an unknown host": booking(on=["nowhere"]),
    "an unknown image": booking(image="nothing"),
    "a broken filter": booking(where="rack = = ("),
    "a filter that is no text": booking(where="name=\ud800"),
    "a name in use": booking(name="a"),
    "a name with a control character": booking(name="a\0"),
    "a shape and whole hosts": booking(hosts=1),
    "a lease cut to nothing": ("PATCH", "/leases/a", {"shorter_by_s": 7200}),
    "a new name with an impossible end": ("PATCH", "/leases/a", {"name": "c", "end": iso(at(1))}),
    "a lease moved past the end of time": ("PATCH", "/leases/later", {"start": "9999-12-31T23:59:00Z"}),
    "a VM too large for its lease": ("POST", "/vms", {"name": "v", "lease": "a", "image": "tiny", "gpus": 2}),
    "a VM in a lease to come": ("POST", "/vms", {"name": "v", "lease": "later", "image": "tiny"}),
    "a disk too large": ("POST", "/vms", {"name": "v", "lease": "a", "image": "tiny", "disk_gib": 9999}),
    "an open-ended VM on a reservable host": ("POST", "/vms", {"name": "v", "image": "tiny", "cores": 1}),
    "a discovered property": ("PATCH", "/hosts/h", {"properties": {"gpu_count": "9"}}),
    "removing a booked host": ("DELETE", "/hosts/h", None),
    "a host id too large for the database": ("GET", f"/hosts/{10**30}", None),
    "a host id in other digits": ("GET", "/hosts/²", None),
    "a password that is no text": ("POST", "/login", {"user": "admin", "password": "\ud800"}),
    "demoting the last administrator": ("PATCH", "/users/admin", {"role": "member"}),
    "a user in an unknown project": ("POST", "/users", {"name": "u", "project": "nowhere"}),
}


def test_bad_input_gets_a_message_and_a_hint_and_changes_nothing(lab, subtests):
    lab.add_host("h")
    lab.add_image()
    lab.book("a", gpus=1)
    lab.book("later", iso(at(12)), gpus=1)
    headers = {"Authorization": f"Bearer {lab.token}", "Content-Type": "application/json"}
    for case, (method, route, body) in BAD_INPUT.items():
        with subtests.test(case):
            before = tables(lab)
            answer = lab.http.request(method, f"/v1{route}", content=json.dumps(body), headers=headers)
            assert answer.is_client_error, answer.text
            assert all(answer.json()["error"][field] for field in ("code", "message", "hint"))
            assert tables(lab) == before
