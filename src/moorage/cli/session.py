"""Which service the command line talks to, and as whom."""

import os
import tempfile
from pathlib import Path

from pydantic import BaseModel, ValidationError

from moorage.client.connection import Connection
from moorage.core.errors import Invalid, Unauthenticated


class Session(BaseModel):
    url: str
    token: str
    issued: bool = False
    """`login` made this token, so `logout` revokes it. One that was pasted in may be in use elsewhere."""


def connect() -> Connection:
    session = current()
    return Connection(session.url, session.token)


def current() -> Session:
    """The environment's session, or the saved one. A saved token goes only to the service that gave it."""
    url, token = os.environ.get("MOORAGE_URL"), os.environ.get("MOORAGE_TOKEN")
    if url and token:
        return Session(url=service_url(url), token=checked_token(token))
    login = saved()
    if login and (not url or service_url(url) == login.url):
        return Session(url=login.url, token=checked_token(token or login.token))
    missing = "MOORAGE_TOKEN" if url else "MOORAGE_URL" if token else "MOORAGE_URL and MOORAGE_TOKEN"
    raise Unauthenticated(
        "session.missing",
        f"You are not signed in to {url or 'any service'}.",
        f"Run `moorage login {url or 'URL'}`, or set {missing}: the service's admin.env does that.",
    )


def service_url(text: str) -> str:
    text = text.strip()
    return (text if "://" in text else f"http://{text}").rstrip("/")


def checked_token(text: str) -> str:
    """The HTTP client would quote a bad header, secret and all, in its error."""
    token = text.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise Invalid(
            "token.malformed",
            "The token is empty, or holds characters that no token has.",
            "Copy it again, or get a new one with `moorage token add`.",
        )
    return token


def session_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "moorage" / "session.json"


def saved() -> Session | None:
    try:
        return Session.model_validate_json(session_file().read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise Invalid(
            "session.damaged",
            f"The saved login in {session_file()} is damaged.",
            "Run `moorage login URL` again.",
        ) from None


def save(session: Session) -> None:
    file = session_file()
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A temporary file has mode 600 from its first byte, and the rename is all or nothing.
    with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:
        draft.write(session.model_dump_json())
    Path(draft.name).replace(file)
