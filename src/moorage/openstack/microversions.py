"""Choosing the microversion in which a request is answered."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from moorage.core.errors import Invalid, MoorageError

HEADER = "openstack-api-version"


class NotAcceptable(MoorageError):
    status = 406


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True, slots=True)
class Microversions:
    service: str
    oldest: Version
    latest: Version
    legacy_header: str | None = None
    """One that holds the bare number, and counts where the standard header is silent."""

    def choose(self, headers: Mapping[str, str]) -> Version:
        asked = self._asked(headers)
        if not asked:
            return self.oldest
        if asked.lower() == "latest":
            return self.latest
        hint = f"Ask for one from {self.oldest} to {self.latest}, or for `latest`."
        if not (found := re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", asked)):
            raise Invalid("microversion.malformed", f"'{asked}' is not a microversion.", hint)
        version = Version(int(found[1]), int(found[2]))
        if not self.oldest <= version <= self.latest:
            limits = {"min_version": str(self.oldest), "max_version": str(self.latest)}
            raise NotAcceptable(
                "microversion.unsupported",
                f"The {self.service} API has no microversion {version}.",
                hint,
                limits,
            )
        return version

    def reply_headers(self, version: Version) -> dict[str, str]:
        headers = {HEADER: f"{self.service} {version}"}
        if self.legacy_header:
            headers[self.legacy_header] = str(version)
        return {**headers, "vary": ", ".join(headers)}

    def _asked(self, headers: Mapping[str, str]) -> str | None:
        """The standard header may name several services, and the last word on this one holds."""
        for entry in reversed(headers.get(HEADER, "").split(",")):
            service, _, version = entry.strip().partition(" ")
            if service.lower() == self.service and version:
                return version.strip()
        return headers.get(self.legacy_header, "").strip() if self.legacy_header else None
