"""The free pool, its properties and its allocations."""

import pytest

from tests.support.reservations import Blazar, hosts


@pytest.fixture
def blazar(lab):
    lab.add_host("h1", mode="on_demand")
    lab.add_host("h2", mode="mixed", rack="r2")
    return Blazar(lab)


def pool_of(blazar):
    return [host["hypervisor_hostname"] for host in blazar.get("/os-hosts")["hosts"]]


def test_enrolling_makes_a_host_reservable_and_deleting_undoes_it(lab, blazar):
    assert pool_of(blazar) == ["h2"]
    reply = blazar.send("POST", "/os-hosts", {"name": "h1", "gpu": True})
    host = reply.json()["host"]
    assert (reply.status_code, host["id"], host["vcpus"], host["gpu"], host["gpu_count"]) == (
        201,
        "1",
        64,
        "True",
        "8",
    )
    assert (pool_of(blazar), lab.get("/hosts/h1")["mode"]) == (["h1", "h2"], "reservable")
    assert blazar.get("/os-hosts/1") == {"host": host}
    blazar.delete("/os-hosts/1")
    assert (pool_of(blazar), lab.get("/hosts/h1")["mode"]) == (["h2"], "on_demand")


def test_a_host_that_joined_in_the_pool_can_be_added_once_and_keeps_its_mode(lab, blazar):
    assert blazar.post("/os-hosts", name="h2", gpu="True")["host"]["gpu"] == "True"
    assert lab.get("/hosts/h2")["mode"] == "mixed"
    status, message = blazar.refusal("POST", "/os-hosts", {"name": "h2"})
    assert (status, message.split(".")[0]) == (409, "h2 is in the pool already")
    lab.patch("/hosts/h2", mode="on_demand")
    blazar.post("/os-hosts", name="h2")
    assert pool_of(blazar) == ["h2"]


def test_extras_are_the_native_properties_and_null_removes_one(lab, blazar):
    host = blazar.put("/os-hosts/2", ssd="yes", rack=None)["host"]
    native = lab.get("/hosts/h2")["properties"]
    assert [(seen.get("ssd"), seen.get("rack")) for seen in (host, native)] == [("yes", None)] * 2


@pytest.mark.parametrize(
    ("method", "route", "body", "status", "words"),
    [
        ("POST", "/os-hosts", {"name": "h11"}, 404, "Did you mean 'h1'?"),
        ("POST", "/os-hosts", {}, 400, "name: Field required"),
        ("GET", "/os-hosts/1", None, 404, "The pool has no host"),
        ("GET", "/os-hosts/%00", None, 400, "NUL"),
        ("PUT", "/os-hosts/2", {"vcpus": "2"}, 400, "cannot be set"),
        ("PUT", "/os-hosts/2", {"gpu_count": "2"}, 400, "cannot be set"),
        ("PUT", "/os-hosts/2", {"a b": "2"}, 400, "should match pattern"),
        ("PATCH", "/os-hosts/properties/rak", {"private": True}, 404, "Did you mean 'rack'?"),
        ("PATCH", "/os-hosts/properties/rack", {}, 400, "private: Field required"),
    ],
)
def test_a_refusal_names_its_cause(blazar, method, route, body, status, words):
    found, message = blazar.refusal(method, route, body)
    assert (found, words in message) == (status, True), message


def test_a_host_with_a_server_cannot_be_enrolled(lab, blazar):
    lab.add_image()
    lab.post("/vms", name="v", image="tiny", cores=1, on=["h1"])
    assert blazar.refusal("POST", "/os-hosts", {"name": "h1"})[0] == 409


def test_a_booked_host_keeps_its_place_and_what_it_was_chosen_by(lab, blazar):
    lease = blazar.book(hosts(resource_properties='["=", "$rack", "r2"]'), start="2027-03-01 12:00")
    assert blazar.refusal("DELETE", "/os-hosts/2")[0] == 409
    assert blazar.refusal("PUT", "/os-hosts/2", {"rack": "r9"})[0] == 409
    assert blazar.get("/os-hosts/2")["host"]["rack"] == "r2"
    blazar.post("/os-hosts", name="h1", rack="r2")
    blazar.put("/os-hosts/2", rack="r9")
    assert blazar.homes(lease) == ["h1"]


def test_a_private_property_is_seen_by_administrators_alone(lab, blazar):
    ada = Blazar(lab.add_user("ada", "p"))
    both = '["and", ["=", "$rack", "r2"], [">", "$vcpus", "2"]]'
    lease = ada.book(hosts(resource_properties=both))
    blazar.call("PATCH", "/os-hosts/properties/rack", {"private": True})
    detail = blazar.get("/os-hosts/properties", detail="True")["resource_properties"]
    assert {"property": "rack", "private": True, "values": ["r2"]} in detail
    routes = ("/os-hosts/properties?all=True&detail=True", "/os-hosts", "/os-hosts/2", "/leases")
    assert [route for route in routes if "rack" in str(ada.call("GET", route))] == []
    assert ada.lease(lease)["reservations"][0]["resource_properties"] == '[">", "$vcpus", "2"]'
    assert blazar.lease(lease)["reservations"][0]["resource_properties"] == both

    amendment = {"id": lease["reservations"][0]["id"], "resource_properties": both}
    for status, message in (
        ada.refused_booking(hosts(hypervisor_properties='["=", "$rack", "r2"]')),
        ada.refusal("PUT", f"/leases/{lease['id']}", {"reservations": [amendment]}),
    ):
        assert (status, message.split(".")[0]) == (400, "No host has a property 'rack'")


def test_a_member_changes_no_host_and_sees_no_allocation(lab, blazar):
    ada = Blazar(lab.add_user("ada", "p"))
    calls = [
        ("POST", "/os-hosts", {"name": "h1"}),
        ("PUT", "/os-hosts/2", {"a": "b"}),
        ("DELETE", "/os-hosts/2"),
        ("PATCH", "/os-hosts/properties/rack", {"private": True}),
        ("GET", "/os-hosts/allocations"),
        ("GET", "/os-hosts/2/allocation"),
    ]
    assert {ada.refusal(*call)[0] for call in calls} == {403}
    assert lab.http.get("/reservation/v1/os-hosts").json()["error_code"] == 401


def test_allocations_list_every_host_of_the_pool(blazar):
    lease = blazar.book(hosts())
    blazar.post("/os-hosts", name="h1")
    dates = {key: lease[key] for key in ("start_date", "end_date")}
    held = {"id": lease["reservations"][0]["id"], "lease_id": lease["id"], **dates}
    assert blazar.get("/os-hosts/allocations")["allocations"] == [
        {"resource_id": "1", "reservations": []},
        {"resource_id": "2", "reservations": [held]},
    ]
    assert blazar.get("/os-hosts/2/allocation", lease_id=lease["id"])["allocation"]["reservations"] == [held]
    assert blazar.get("/os-hosts/2/allocation", reservation_id="other")["allocation"]["reservations"] == []
