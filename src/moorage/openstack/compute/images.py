"""`/images`, which Nova passes on to Glance up to microversion 2.35. Clients without a microversion use it."""

from collections.abc import Callable
from operator import attrgetter

from fastapi import APIRouter, Response

from moorage.core.clock import iso
from moorage.core.errors import not_found
from moorage.openstack import edge
from moorage.openstack.compute.exchange import Call, Json, TheCall, only
from moorage.openstack.listing import bad_query
from moorage.services.catalog import images
from moorage.wire.images import Image

router = APIRouter(prefix="/images", dependencies=only(1, 35))


@router.get("")
def list_briefly(call: TheCall) -> Response:
    return _listed(call, lambda image: {key: _view(call, image)[key] for key in ("id", "name", "links")})


@router.get("/detail")
def list_in_detail(call: TheCall) -> Response:
    return _listed(call, lambda image: _view(call, image))


@router.get("/{image_id}")
def show(call: TheCall, image_id: str) -> Response:
    image = images.show_image(call.site, call.caller, image_id)
    if image.id != image_id:
        raise not_found("image", image_id)
    return edge.reply({"image": _view(call, image)})


def _listed(call: Call, view: Callable[[Image], Json]) -> Response:
    for name in call.query.keys() & {"server", "type", "changes-since", "minDisk", "minRam"}:
        raise bad_query(name, "left out, as only name and status filter this list")
    found = [
        image
        for image in images.list_images(call.site, call.caller, edge.UNPAGED, None, call.caller.project_id)
        if call.query.get("name", image.name) == image.name
        and call.query.get("status", "ACTIVE").upper() == "ACTIVE"
    ]
    return call.page("images", found, attrgetter("id"), view)


def _view(call: Call, image: Image) -> Json:
    return {
        "id": image.id,
        "name": image.name,
        "status": "ACTIVE",
        "progress": 100,
        "minDisk": -(-image.virtual_bytes // 2**30),
        "minRam": 0,
        "metadata": {},
        "created": iso(image.created_at),
        "updated": iso(image.created_at),
        "OS-EXT-IMG-SIZE:size": image.size_bytes,
        "links": call.links("images", image.id, "self", "bookmark"),
    }
