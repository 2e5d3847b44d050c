"""Who this host is, and how it comes to be known to the service."""

import hashlib
import secrets
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx2
from pydantic import TypeAdapter, ValidationError

from moorage.agent import folder
from moorage.client.connection import Connection, path
from moorage.core.errors import Conflict, Invalid
from moorage.wire.agent import Facts, Join, Joined, JoinToken
from moorage.wire.base import HostName

_FILE = "identity.json"
_HOST_NAME: TypeAdapter[str] = TypeAdapter(HostName)


@dataclass(frozen=True, slots=True)
class Membership:
    url: str
    name: str
    invitation_sha256: str


@dataclass(frozen=True, slots=True)
class Identity:
    owner: str
    """Marks this agent's domains. It outlasts any change of service."""
    credential: str = field(repr=False)
    membership: Membership | None = None


def identity_in(data: Path) -> Identity:
    """The folder's identity. A new one is on disk before anyone hears of it, so a join can be repeated."""
    identity = folder.load(data / _FILE, Identity)
    if identity is None:
        identity = Identity(owner=str(uuid.uuid4()), credential=secrets.token_urlsafe(32))
        folder.save(data / _FILE, identity)
    return identity


def joined_to(data: Path) -> str | None:
    """The address of the service that the folder's host has joined."""
    identity = folder.load(data / _FILE, Identity)
    return identity.membership.url if identity and identity.membership else None


def check_host_name(name: str) -> str:
    try:
        return _HOST_NAME.validate_python(name)
    except ValidationError:
        raise Invalid(
            "host.bad_name",
            f"{name!r} cannot be a host's name.",
            "Use up to 253 letters, digits, '.', '_' and '-', beginning with a letter or a digit.",
        ) from None


def enrol(
    data: Path, name: str, token: JoinToken | None, facts: Facts, http: httpx2.Client | None = None
) -> Connection:
    """Connect as this host, joining first if the token is one that it has not yet used."""
    identity = identity_in(data)
    member = identity.membership
    if member and member.name != name:
        raise Conflict(
            "agent.other_name",
            f"{data} belongs to the host '{member.name}', not to '{name}'.",
            "Leave out --name, or give the other host its own --data folder.",
        )
    if token and (member is None or member.invitation_sha256 != _digest(token)):
        join = Join(name=check_host_name(name), credential=identity.credential, facts=facts)
        Connection(token.url, token.secret, http=http).call("POST", path("agent", "join"), join, Joined)
        member = Membership(token.url, name, _digest(token))
        folder.save(data / _FILE, replace(identity, membership=member))
    if member is None:
        raise Invalid(
            "agent.not_joined",
            f"The host in {data} has not joined a service yet.",
            "Run `moorage host invite`, and give its token with --join.",
        )
    # The loop tries again by itself, and must know at once that it is out of touch.
    return Connection(member.url, identity.credential, patience_s=0, http=http)


def _digest(token: JoinToken) -> str:
    return hashlib.sha256(token.encode().encode()).hexdigest()
