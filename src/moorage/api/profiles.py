"""Routes for profiles. They are written through `apply`."""

from fastapi import APIRouter

from moorage.api.context import TheCaller, TheSite
from moorage.services import hardware_changes, profiles
from moorage.wire import profiles as wire

router = APIRouter(tags=["profiles"])


@router.get("/profiles")
def list_profiles(site: TheSite, caller: TheCaller) -> list[wire.Profile]:
    return profiles.list_profiles(site, caller)


@router.get("/profiles/{profile}")
def show_profile(site: TheSite, caller: TheCaller, profile: str) -> wire.Profile:
    return profiles.show_profile(site, caller, profile)


@router.post("/hosts/{host}/accept")
def accept_host(site: TheSite, caller: TheCaller, host: str, order: wire.Acceptance) -> wire.Accepted:
    """Take a host that is held for review as it now is, and move or degrade what no longer fits."""
    return hardware_changes.accept(site, caller, host, order)
