"""Templates, and the Orchestration API of a `Lab`."""

from tests.support.clients import Service
from tests.support.tables import tables

AGGREGATE, FLAVOR, KEY, SERVER = (
    f"OS::Nova::{name}" for name in ("HostAggregate", "Flavor", "KeyPair", "Server")
)
HOST, LEASE = "OS::Blazar::Host", "OS::Blazar::Lease"


def resource(type_name, **properties):
    return {"type": type_name, "properties": properties}


def template(parameters=None, outputs=None, **resources):
    return {
        "heat_template_version": "wallaby",
        "parameters": parameters,
        "resources": resources,
        "outputs": {name: {"value": value} for name, value in (outputs or {}).items()},
    }


class Heat(Service):
    """One person's stack, which is called `s`."""

    def __init__(self, person):
        super().__init__(person, "/orchestration/v1/any-project")
        self.person = person

    def create(self, written, **extra):
        return self.post("/stacks", stack_name="s", template=written, **extra)["stack"]["id"]

    def update(self, written, **extra):
        """Returns the action on each resource, as the preview foretold it."""
        foretold = self.put("/stacks/s/preview", template=written, **extra)["resource_changes"]
        self.put("/stacks/s", template=written, **extra)
        return {each["resource_name"]: action for action, rows in foretold.items() for each in rows}

    def refusal(self, method, written=None, **extra):
        """Its status and message. Nothing at all may have been written."""
        before = tables(self.person.lab)
        route = "/stacks" if method == "POST" else "/stacks/s"
        reply = self.send(method, route, {"stack_name": "s", "template": written, **extra})
        assert reply.is_client_error, reply.text
        assert tables(self.person.lab) == before
        return reply.status_code, reply.json()["error"]["message"]

    def outputs(self):
        return {
            each["output_key"]: each["output_value"] for each in self.get("/stacks/s")["stack"]["outputs"]
        }

    def drift(self):
        resources = self.person.post("/stacks/s/check")["resources"]
        return {
            each["name"]: "gone" if each["gone"] else [tuple(found.values()) for found in each["drift"]]
            for each in resources
            if each["status"] == "CHECK_FAILED"
        }
