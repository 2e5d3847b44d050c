"""How a host joins, and how its agent proves which host it is."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from moorage.core.capacity.topology import Machine
from moorage.core.errors import Invalid, Unauthenticated
from moorage.core.ledger.host import Mode
from moorage.core.text import counted
from moorage.hardware.roles import with_roles
from moorage.services.base import lookups, secrets
from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.services.profiles import definitions
from moorage.store.hosts import AgentRecord, CheckRecord, Doubt, HostRecord, hosts, logins, next_host_id
from moorage.store.identity import InvitationRecord, invitations
from moorage.store.transactions import Writer
from moorage.wire.agent import Facts, Join, Joined, JoinToken
from moorage.wire.hosts import Invitation, NewInvitation


@dataclass(frozen=True, slots=True)
class Agent:
    """A caller that has proved to be one host."""

    host_id: int
    name: str
    latest: tuple[str, int] | None = None
    """The epoch and revision of its desired state, as they were when it was proved. None for a host in doubt."""
    asked_at: float = 0
    """Just before that, by `time.monotonic`."""

    def knows_latest(self, epoch: str | None, revision: int) -> bool:
        return self.latest is not None and self.latest[0] == epoch and self.latest[1] <= revision


def invite(site: Site, caller: Caller, order: NewInvitation) -> Invitation:
    caller.require_admin("invite a host")
    secret = secrets.new_secret()
    with site.store.write(caller.name) as tx:
        record = InvitationRecord(
            site.new_id(), secrets.digest(secret), Mode(order.mode), order.uses, tx.now + order.valid_s
        )
        invitations.add(tx, record)
        tx.record(
            "host.invited",
            record.id,
            f"An invitation was made for {counted(order.uses, 'host')} in mode {order.mode}.",
        )
    token = JoinToken(url=site.url, secret=secret, fingerprint=site.fingerprint)
    return Invitation(token=token.encode(), expires_at=record.expires_at)


def require_known_invitation(site: Site, secret: str | None) -> str:
    """Check a join token before any body is read, and return its id.

    A spent invitation passes, as a join may be a repeat.
    """
    with site.store.read() as db:
        invitation = invitations.first(db, secret_hash=secrets.digest(secret or ""))
    if invitation is None:
        raise _no_entry("was revoked, or is not one of this service's")
    return invitation.id


def join(site: Site, invitation_id: str, request: Join) -> Joined:
    require_possible(request.facts.machine)
    credential_hash = secrets.digest(request.credential)
    with site.store.write(request.name) as tx:
        if known := hosts.first(tx, credential_hash=credential_hash):
            return Joined(name=known.name)
        invitation = invitations.first(tx, id=invitation_id)
        if invitation is None or invitation.expires_at <= tx.now:
            raise _no_entry("has expired" if invitation else "was revoked")
        # A host that shows its present credential is no newcomer, and takes up none of the uses.
        if request.replaces and (known := hosts.first(tx, credential_hash=secrets.digest(request.replaces))):
            return _rejoin(tx, known, credential_hash)
        if not invitation.uses_left:
            raise _no_entry("has been used up")
        namesake = hosts.first(tx, name=request.name, removed=False)
        if namesake and namesake.credential_hash:
            remedy = (
                "Give another with --name, or reuse that host's --data folder. To take its place, "
                f"first run `moorage credential revoke host:{request.name}`."
            )
            raise lookups.taken("host", request.name, remedy)
        invitations.save(tx, replace(invitation, uses_left=invitation.uses_left - 1))
        if namesake:
            return _rejoin(tx, namesake, credential_hash)
        facts = request.facts
        host = HostRecord(
            next_host_id(tx),
            request.name,
            credential_hash,
            invitation.mode,
            with_roles(facts.machine),
            agent_record(facts),
            {},
            tx.now,
            tx.revision,
            # It has served another database, or a later state of this one, and may have VMs from then.
            doubt=Doubt() if request.replaces else None,
        )
        hosts.add(tx, host)
        tx.touch(host.id)
        kind = "Simulated host" if facts.simulated else "Host"
        tx.record("host.joined", host.name, f"{kind} {host.name} joined in mode {host.mode}.")
        definitions.welcome(site, tx, host.id)
    site.heartbeats[host.id] = tx.now
    return Joined(name=host.name)


def _rejoin(tx: Writer, host: HostRecord, credential_hash: str) -> Joined:
    """It keeps its mode, its properties and its leases."""
    hosts.update(tx, [host.id], credential_hash=credential_hash)
    tx.record("host.rejoined", host.name, f"Host {host.name} joined again, with a new credential.")
    return Joined(name=host.name)


def authenticate_host(site: Site, credential: str | None) -> Agent:
    """Return the agent that a credential belongs to, and count the call as its host's heartbeat."""
    agent = authenticate_hosts(site, [credential]).get(credential)
    if agent is None:
        raise Unauthenticated(
            "auth.unknown_host",
            "The service does not know this host: it was removed, its credential was revoked, or "
            "the database is another one.",
            "Run `moorage host invite`, and start the agent with --join.",
        )
    return agent


def authenticate_hosts(site: Site, credentials: Collection[str | None]) -> dict[str | None, Agent]:
    """Do the work of `authenticate_host` for many credentials in one query. Unknown ones are left out."""
    asked_at, by_hash = time.monotonic(), {secrets.digest(each or ""): each for each in credentials}
    with site.store.read() as db:
        found, epoch = logins.find(db, credential_hash=list(by_hash)), db.epoch
    site.heartbeats.update((host.id, db.now) for host in found)
    return {
        by_hash[host.credential_hash]: Agent(
            host.id, host.name, None if host.doubt else (epoch, host.revision), asked_at
        )
        for host in found
    }


@contextmanager
def kept_waiting(site: Site, agent: Agent) -> Iterator[None]:
    """Count a host as heard for as long as the service is slow to answer its poll."""
    site.kept_waiting.add(agent.host_id)
    try:
        yield
    finally:
        site.kept_waiting.discard(agent.host_id)


def require_possible(machine: Machine) -> None:
    """Refuse a description that no real machine has.

    Every write reads the whole fleet, so one host whose description cannot be used would stop them all.
    """
    if flaw := next(machine.flaws(), None):
        raise Invalid(
            "host.impossible",
            f"The host's hardware, as its agent describes it, has {flaw}.",
            "Compare `moorage inspect` with the machine, and report the difference.",
        )


def agent_record(facts: Facts) -> AgentRecord:
    checks = tuple(CheckRecord(check.name, check.ok, check.detail, check.remedy) for check in facts.preflight)
    return AgentRecord(
        facts.agent_version,
        facts.simulated,
        facts.read_only,
        facts.runs_vms,
        facts.passes_devices,
        checks,
        facts.pins,
        facts.capabilities,
        facts.stuck,
    )


def _no_entry(why: str) -> Unauthenticated:
    return Unauthenticated(
        "join.refused", f"The join token {why}.", "Get a new one with `moorage host invite`."
    )
