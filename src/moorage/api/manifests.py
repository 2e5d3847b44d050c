"""Routes for declarations."""

from fastapi import APIRouter
from pydantic import JsonValue

from moorage.api.context import TheCaller, TheSite
from moorage.manifests import plans
from moorage.manifests.formats import native
from moorage.manifests.registry import KINDS
from moorage.wire.manifests import Commitment, Plan, Submission

router = APIRouter(prefix="/declarations", tags=["declarations"])


@router.post("/plan")
def plan_declarations(site: TheSite, caller: TheCaller, submission: Submission) -> Plan:
    """What the files would change. A refusal lists its `problems`, each with a file and a line."""
    return plans.preview(site, caller, submission)


@router.post("/apply")
def apply_declarations(site: TheSite, caller: TheCaller, commitment: Commitment) -> Plan:
    """Make all of the changes, or none."""
    return plans.commit(site, caller, commitment)


@router.get("")
def export_declarations(
    site: TheSite, caller: TheCaller, kind: str | None = None
) -> list[dict[str, JsonValue]]:
    """Documents that declare things as they are."""
    return plans.export(site, caller, kind)


@router.get("/schema")
def declaration_schema(kind: str | None = None) -> dict[str, JsonValue]:
    """The JSON Schema of one kind's documents, or of any."""
    return native.schema(KINDS, kind)
