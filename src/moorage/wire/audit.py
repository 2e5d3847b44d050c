"""The event log, and the doctor's verdict."""

from moorage.wire.base import Reply, Time


class Event(Reply):
    id: int
    time: Time
    kind: str
    """`noun.verb`, such as `lease.booked`."""
    subject: str
    actor: str
    project: str | None
    message: str
    data: dict[str, object]


class Violation(Reply):
    rule: str
    host: str | None
    message: str


class Verdict(Reply):
    ok: bool
    hosts: int
    claims: int
    bindings: int
    violations: list[Violation]
