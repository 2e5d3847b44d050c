"""Profiles, and what they and hosts have in common: neither can be judged until all are in."""

from typing import Annotated

from pydantic import Field

from moorage.core.errors import Invalid, NotFound
from moorage.core.profiles import Profile
from moorage.manifests.documents import Place
from moorage.manifests.host_settings import HostSettings
from moorage.manifests.kind import Declaration, Kind, Work
from moorage.services import profiles
from moorage.services.declarations import Reader
from moorage.wire.base import Name

_STORED = Place("(already stored)")
_FIELDS_AT_FAULT = {"profile.cycle": ("base",), "profile.not_found": ("base", "profile")}


class ProfileSpec(HostSettings):
    """How hosts divide their cores and memory, and their labels."""

    base: Name | None = None
    """The profile that this one builds on."""
    where: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """Gives the profile to every host that matches this filter."""


def _current(db: Reader) -> dict[str, ProfileSpec]:
    return {
        profile.name: ProfileSpec(
            base=profile.base, where=profile.where, **dict(HostSettings.of(profile.settings))
        )
        for profile in profiles.all_profiles(db)
    }


def _put(work: Work, declared: Declaration[ProfileSpec]) -> None:
    spec = declared.spec
    profiles.put_profile(work.tx, Profile(declared.name, spec.base, spec.where, spec.settings()))


def _remove(work: Work, declared: Declaration[ProfileSpec]) -> None:
    profiles.delete_profile(work.tx, declared.name)


def settle(work: Work) -> None:
    try:
        work.hosts.extend(profiles.settle(work.site, work.tx))
    except Invalid as refusal:
        if not isinstance(problems := refusal.details.get("problems"), list):
            raise
        for problem in problems:
            kind = NotFound if problem["code"].endswith("not_found") else Invalid
            work.findings.refuse_for(
                _place(work, problem), kind(problem["code"], problem["message"], problem["hint"])
            )


def _place(work: Work, problem: dict[str, str]) -> Place:
    declared = work.declared.get((problem["kind"].capitalize(), problem["name"]))
    if declared is None:
        return _STORED
    fields = (f for f in _FIELDS_AT_FAULT.get(problem["code"], ()) if declared.document.get("spec", f))
    return declared.place("spec", next(fields, ""))


KIND = Kind("Profile", ProfileSpec, _current, _put, _remove, (settle,))
