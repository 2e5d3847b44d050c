"""Scripts, styles and icons. Their addresses change with their content, so a browser never asks for one twice."""

import hashlib
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_FOLDER = Path(__file__).with_name("static")
_FILES = sorted(path for path in _FOLDER.rglob("*") if path.is_file())

EDITION = "v-" + hashlib.sha256(b"".join(map(Path.read_bytes, _FILES))).hexdigest()[:12]
"""The first part of each address. It is one for all files, as scripts import each other by relative paths."""


class Assets(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=_FOLDER)

    async def get_response(self, path: str, scope: Scope) -> Response:
        """A page from before an upgrade, or from another replica, names another edition. That must not be kept."""
        edition, _, rest = path.partition("/")
        response = await super().get_response(rest if edition.startswith("v-") else path, scope)
        if edition == EDITION:
            response.headers["cache-control"] = "max-age=31536000, immutable"
        return response
