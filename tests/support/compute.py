"""The Compute API of a `Lab`, and a small cloud to try it on."""

from tests.support.clients import Service
from tests.support.reservations import Blazar

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f ada@laptop"


class Nova(Service):
    def __init__(self, person, minor=87):
        super().__init__(person, "/compute/v2.1", {"OpenStack-API-Version": f"compute 2.{minor}"})

    def refusal(self, method, route, body=None):
        """Its status and its message."""
        reply = self.send(method, route, body)
        assert reply.is_error, reply.text
        (fault,) = reply.json().values()
        assert fault["code"] == reply.status_code
        return reply.status_code, fault["message"]

    def add_flavor(self, name, vcpus=2, ram=2048, specs=None, **more):
        """Its id is its name."""
        self.post(
            "/flavors", flavor={"id": name, "name": name, "vcpus": vcpus, "ram": ram, "disk": 10, **more}
        )
        if specs:
            self.post(f"/flavors/{name}/os-extra_specs", extra_specs=specs)

    def boot(self, *arguments, **fields):
        return self.call("POST", "/servers", creation(*arguments, **fields))["server"]["id"]

    def refused_boot(self, *arguments, **fields):
        return self.refusal("POST", "/servers", creation(*arguments, **fields))

    def server(self, server_id):
        return self.get(f"/servers/{server_id}")["server"]

    def names(self, **query):
        return [server["name"] for server in self.get("/servers", **query)["servers"]]

    def act(self, server_id, action, argument=None):
        return self.send("POST", f"/servers/{server_id}/action", {action: argument})


def creation(name="web", flavor="small", hints=None, **fields):
    server = {"name": name, "flavorRef": flavor, "imageRef": "tiny", "networks": "auto", **fields}
    return {"server": server, "OS-SCH-HNT:scheduler_hints": hints or {}}


def small_cloud(lab):
    """The host `pool` is for leases and `open` for open-ended servers."""
    lab.add_host("pool")
    lab.add_host("open", mode="on_demand")
    lab.add_image()
    nova = Nova(lab)
    nova.add_flavor("small")
    return nova


def reservation_of(person, lease):
    (reservation,) = Blazar(person).lease(lease)["reservations"]
    return reservation["id"]
