"""Routes for agents. `moorage.wire.agent` describes the protocol."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse

from moorage.api.authentication import Proved, for_a_poll
from moorage.api.context import TheSite
from moorage.api.images import BYTES, SHA256
from moorage.api.long_poll import MOST_WAIT_S
from moorage.core.errors import Unavailable
from moorage.services.agents import desired, enrolment, gpu_reports, reports
from moorage.services.agents.enrolment import Agent
from moorage.services.catalog import images
from moorage.services.jobs import task_reports
from moorage.services.recovery import adoption
from moorage.services.vms import consoles, saving
from moorage.uploads import chunks_of
from moorage.wire.agent import (
    ConsoleTail,
    DesiredState,
    Join,
    Joined,
    Recollection,
    Report,
    SaveFailure,
)
from moorage.wire.gpu_use import GpuReport
from moorage.wire.jobs import TaskReport

router = APIRouter(prefix="/agent", tags=["agents"])


TheAgent = Annotated[Agent, Depends(Proved(enrolment.authenticate_host))]
TheInvitation = Annotated[str, Depends(Proved(enrolment.require_known_invitation))]


@router.post("/join")
def join(site: TheSite, invitation_id: TheInvitation, request: Join) -> Joined:
    return enrolment.join(site, invitation_id, request)


@router.get("/desired", response_model=DesiredState, responses={204: {"description": "Nothing is newer."}})
async def poll(
    site: TheSite,
    agent: TheAgent,
    request: Request,
    epoch: str | None = None,
    revision: int = 0,
    wait: Annotated[float, Query(ge=0, le=MOST_WAIT_S)] = 0,
) -> DesiredState | Response:
    # `HeldPolls` has done the waiting.
    if request.app.state.waiters.closed:
        raise Unavailable("server.stopping", "The service is shutting down.", "Try again shortly.")
    if not wait and agent.knows_latest(epoch, revision):
        return Response(status_code=204)
    with enrolment.kept_waiting(site, agent):
        state = await for_a_poll(request.scope, desired.desired_state, site, agent, epoch, revision)
    return state or Response(status_code=204)


@router.post("/recollection", status_code=204)
def recollect(site: TheSite, agent: TheAgent, recollection: Recollection) -> None:
    adoption.adopt(site, agent, recollection)


@router.post("/report", status_code=204)
def report(site: TheSite, agent: TheAgent, seen: Report) -> None:
    reports.apply_report(site, agent, seen)


@router.post("/gpu-use", status_code=204)
def report_gpu_use(site: TheSite, agent: TheAgent, measured: GpuReport) -> None:
    gpu_reports.apply_report(site, agent, measured)


@router.put("/tasks/{vm}", status_code=204)
def report_task(site: TheSite, agent: TheAgent, vm: str, news: TaskReport) -> None:
    task_reports.apply_report(site, agent, vm, news)


@router.get("/tasks/{vm}/folder", response_class=Response)
def fetch_job_folder(site: TheSite, agent: TheAgent, vm: str) -> Response:
    return Response(task_reports.folder_for(site, agent, vm), media_type="application/gzip")


@router.put("/consoles/{vm}", status_code=204)
def relay_console(site: TheSite, agent: TheAgent, vm: str, tail: ConsoleTail) -> None:
    consoles.store_tail(site, agent, vm, tail)


@router.get("/images/{sha256}", response_class=FileResponse)
def fetch_image(site: TheSite, agent: TheAgent, sha256: str) -> FileResponse:
    return FileResponse(images.image_file(site, sha256), media_type="application/octet-stream")


@router.put("/saves/{save}", status_code=204, openapi_extra=BYTES)
def upload_saved_disk(
    site: TheSite, agent: TheAgent, request: Request, save: str, sha256: Annotated[str, Query(pattern=SHA256)]
) -> None:
    saving.receive(site, agent, save, chunks_of(request), sha256)


@router.post("/saves/{save}/failure", status_code=204)
def give_up_save(site: TheSite, agent: TheAgent, save: str, failure: SaveFailure) -> None:
    saving.give_up(site, agent, save, failure.reason)
