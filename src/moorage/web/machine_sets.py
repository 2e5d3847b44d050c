"""Machine sets, and scaling them. They are made and edited with `moorage apply`."""

from fastapi import APIRouter, Response

from moorage.services.machine_sets import sets
from moorage.web import forms
from moorage.web.visit import Looking, Submitting, see
from moorage.wire.machine_sets import Scale

router = APIRouter(prefix="/machine-sets")


@router.get("")
def list_sets(visit: Looking) -> Response:
    return visit.render("machine_sets", sets=sets.list_sets(visit.site, visit.caller))


@router.post("/{name}/scale")
def scale_set(visit: Submitting, name: str) -> Response:
    def scale() -> Response:
        sets.scale(visit.site, visit.caller, name, forms.parse(Scale, replicas=visit.form.get("replicas")))
        return see("machine-sets", done="scaled")

    return visit.attempt(scale, list_sets)
