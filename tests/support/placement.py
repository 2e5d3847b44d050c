"""A small client of the Placement API, for Moorage and for the real one."""

import uuid

GPU = "CUSTOM_PCI_10DE_2330"


def uuid_for(name):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


class Placement:
    """Providers and consumers go by name. `http` is an httpx2 client, or a lab's."""

    def __init__(self, http, token, prefix="/placement"):
        self.http, self.token, self.prefix = http, token, prefix

    def send(self, method, path, body=None, version="1.39"):
        headers = {"X-Auth-Token": self.token, "OpenStack-API-Version": f"placement {version}"}
        reply = self.http.request(method, self.prefix + path, json=body, headers=headers)
        assert reply.status_code < 500, reply.text
        return reply

    def call(self, method, path, body=None, version="1.39"):
        reply = self.send(method, path, body, version)
        assert reply.is_success, f"{method} {path}: {reply.text}"
        return reply.json() if reply.content else None

    def get(self, path, version="1.39"):
        return self.call("GET", path, version=version)

    def uuids(self):
        return {each["name"]: each["uuid"] for each in self.get("/resource_providers")["resource_providers"]}

    def path(self, name):
        return f"/resource_providers/{self.uuids()[name]}"

    def read(self, name, part):
        return self.get(f"{self.path(name)}/{part}")[part]

    def write(self, name, part, value):
        path = self.path(name)
        body = {"resource_provider_generation": self.get(path)["generation"], part: value}
        return self.send("PUT", f"{path}/{part}", body)

    def edit(self, name, resource_class, **fields):
        inventories = self.read(name, "inventories")
        inventories[resource_class].update(fields)
        return self.write(name, "inventories", inventories)

    def add(self, name, parent=None, **totals):
        body = {"name": name, "uuid": uuid_for(name), "parent_provider_uuid": parent and self.uuids()[parent]}
        self.call("POST", "/resource_providers", body)
        assert self.write(name, "inventories", {rc: {"total": n} for rc, n in totals.items()}).is_success

    def order(self, consumer, held, project="p"):
        uuids = self.uuids()
        return {
            "allocations": {uuids[name]: {"resources": resources} for name, resources in held.items()},
            "consumer_generation": self.get(f"/allocations/{uuid_for(consumer)}").get("consumer_generation"),
            "consumer_type": "INSTANCE",
            "project_id": project,
            "user_id": "u",
        }

    def allocate(self, consumer, held, project="p"):
        return self.send("PUT", f"/allocations/{uuid_for(consumer)}", self.order(consumer, held, project))

    def release(self, consumer):
        self.call("DELETE", f"/allocations/{uuid_for(consumer)}")

    def candidates(self, query):
        """Each as a mapping from provider names to resources."""
        names = {value: name for name, value in self.uuids().items()}
        return [
            {names[provider]: share["resources"] for provider, share in request["allocations"].items()}
            for request in self.get(f"/allocation_candidates?{query}")["allocation_requests"]
        ]


def detail(reply):
    return reply.status_code, reply.json()["errors"][0]["detail"]
