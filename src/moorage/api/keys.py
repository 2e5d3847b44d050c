"""Routes for the caller's own ssh keys, and for sharing leases."""

from fastapi import APIRouter

from moorage.api.context import PAGE, After, Limit, TheCaller, TheSite
from moorage.api.idempotency import idempotent
from moorage.services import keys, sharing
from moorage.services.paging import page_of
from moorage.wire.keys import Key, NewKey, Sharing
from moorage.wire.leases import Lease

router = APIRouter(tags=["keys"])


@router.get("/keys")
def list_keys(site: TheSite, caller: TheCaller, limit: Limit = PAGE, after: After = None) -> list[Key]:
    return page_of(keys.list_keys(site, caller), limit, after)


@router.post("/keys", status_code=201)
@idempotent
def add_key(site: TheSite, caller: TheCaller, order: NewKey) -> Key:
    return keys.add_key(site, caller, order)


@router.delete("/keys/{key}", status_code=204)
def remove_key(site: TheSite, caller: TheCaller, key: str) -> None:
    keys.remove_key(site, caller, key)


@router.post("/leases/{lease}/share")
def share_lease(site: TheSite, caller: TheCaller, lease: str, order: Sharing) -> Lease:
    """Let these users see the lease, and log in to its VMs from their next boot."""
    return sharing.share(site, caller, lease, order, shared=True)


@router.post("/leases/{lease}/unshare")
def unshare_lease(site: TheSite, caller: TheCaller, lease: str, order: Sharing) -> Lease:
    return sharing.share(site, caller, lease, order, shared=False)
