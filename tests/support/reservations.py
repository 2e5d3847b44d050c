"""The Reservation API of a `Lab`, with bodies as Blazar's client sends them."""

from tests.support.clients import Service


def hosts(least=1, most=None, **fields):
    filters = {"hypervisor_properties": "", "resource_properties": ""}
    return {"resource_type": "physical:host", "min": least, "max": most or least, **filters, **fields}


def instances(amount=1, **fields):
    size = {"vcpus": 4, "memory_mb": 4096, "disk_gb": 10}
    return {"resource_type": "virtual:instance", "amount": amount, "affinity": "None", **size, **fields}


def of_flavor(flavor_id, amount=1):
    return {"resource_type": "flavor:instance", "flavor_id": flavor_id, "amount": amount, "affinity": "None"}


class Blazar(Service):
    def __init__(self, person):
        super().__init__(person, "/reservation/v1")
        self._person = person

    def book(self, *reservations, **fields):
        return self.call("POST", "/leases", _lease(reservations, **fields))["lease"]

    def refused_booking(self, *reservations, **fields):
        return self.refusal("POST", "/leases", _lease(reservations, **fields))

    def lease(self, lease):
        return self.get(f"/leases/{lease['id']}")["lease"]

    def update(self, lease, **fields):
        return self.put(f"/leases/{lease['id']}", **fields)["lease"]

    def refusal(self, method, route, body=None):
        reply = self.send(method, route, body)
        assert reply.is_client_error, reply.text
        return reply.status_code, reply.json()["error_message"]

    def homes(self, lease):
        """The host of each copy, as the native API has it."""
        return sorted(placement["host"] for placement in self._person.lease(lease["id"])["placements"])


def _lease(reservations, name="l", start="now", end="2027-03-01 15:00", **fields):
    body = {"name": name, "start_date": start, "end_date": end, "reservations": list(reservations)}
    return {**body, "events": [], "before_end_date": None, **fields}
