"""`admin.env`: the first administrator's credentials, as lines for a shell to source."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from moorage.services.identity import ADMIN

NAME = "admin.env"


def write(folder: Path, url: str, token: str, password: str) -> None:
    values = {
        **_addresses(url),
        "MOORAGE_TOKEN": token,
        "OS_AUTH_TYPE": "password",
        "OS_USERNAME": ADMIN,
        "OS_PASSWORD": password,
        "OS_PROJECT_NAME": ADMIN,
        "OS_USER_DOMAIN_NAME": "Default",
        "OS_PROJECT_DOMAIN_NAME": "Default",
    }
    _save(folder, values)


def read(folder: Path) -> dict[str, str]:
    words = shlex.split((folder / NAME).read_text(), comments=True)
    return dict(word.partition("=")[::2] for word in words if "=" in word)


def follow(folder: Path, url: str) -> None:
    """Keep the file true when the service has moved to another address."""
    if (folder / NAME).is_file() and (values := read(folder)).get("MOORAGE_URL") != url:
        _save(folder, values | _addresses(url))


def _addresses(url: str) -> dict[str, str]:
    return {"MOORAGE_URL": url, "OS_AUTH_URL": f"{url}/identity/v3"}


def _save(folder: Path, values: Mapping[str, str]) -> None:
    scratch = folder / f"{NAME}.new"
    scratch.unlink(missing_ok=True)
    with os.fdopen(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in values.items())
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(folder / NAME)
