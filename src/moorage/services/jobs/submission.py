"""Accepting a job, and booking its tasks as their turns come."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from moorage.core.capacity.capabilities import Capability
from moorage.core.clock import iso
from moorage.core.errors import Conflict, Forbidden, Invalid, MoorageError, NotFound
from moorage.core.guests.tasks import UNFINISHED
from moorage.core.ledger.quota import Use
from moorage.services.base import access, lookups
from moorage.services.base.access import Caller, find_project
from moorage.services.base.site import SYSTEM, Site
from moorage.services.catalog import networks
from moorage.services.catalog.images import find_image
from moorage.services.jobs import job_views, progress
from moorage.services.jobs.logs import Log
from moorage.services.jobs.verdicts import Finish
from moorage.services.leases import booking, offers
from moorage.services.leases.booking import NativeBooker, Plan
from moorage.services.ledger import quotas
from moorage.services.requests import request_bodies
from moorage.store.identity import users
from moorage.store.jobs import FolderRecord, JobRecord, Part, TaskRecord, folders, jobs, tasks, with_a_turn
from moorage.store.leases import LIVE, leases
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import vms
from moorage.wire.jobs import MOST_PARTS, MOST_TASKS, MOST_WAITING, Job, NewJob
from moorage.wire.leases import Booking

_NOT_IDLE = "job.not_idle"


@dataclass(frozen=True, slots=True)
class _TaskBooker:
    """Books the lease of one task as its owner would, on hosts that can run jobs."""

    site: Site
    owner: Caller
    job: JobRecord
    task: TaskRecord
    before: Callable[[Writer], None]
    """Runs first in the write."""

    def plan(self, db: Reader) -> Plan | None:
        plan = self._native(self._lease_name(db)).plan(db)
        if plan and plan.lease.preemptible and (plan.waits or plan.lease.start > db.now):
            raise _not_now(db, plan)
        return plan and replace(plan, lease=replace(plan.lease, reruns=False))

    def commit(self, tx: Writer, plan: Plan) -> None:
        self.before(tx)
        self._native(plan.lease.name).commit(tx, plan)
        parts = tuple(
            Part(vm.id, Log.of(self.site, self.job, self.task.index, rank).end)
            for rank, vm in enumerate(vms.find(tx, lease_id=plan.lease.id))
        )
        if len(parts) < self.job.part_count:
            raise Conflict("job.no_vm", "A host could not start a VM in the room that it gave.", "Try again.")
        tasks.save(tx, replace(self.task, lease_id=plan.lease.id, parts=parts))

    def refusal(self, db: Reader) -> MoorageError:
        """Return the booking's refusal without its offers, whose commands would book a lease and run nothing."""
        error = self._native(self._lease_name(db)).refusal(db)
        if error.details.get("offers"):
            error.details["offers"], error.hint = [], "Ask for less, or for a shorter time."
        return error

    def _native(self, name: str) -> NativeBooker:
        order = Booking.model_validate_json(self.job.booking).model_copy(update={"name": name})
        return NativeBooker(self.site, self.owner, order, needs=(Capability.JOBS,))

    def _lease_name(self, db: Reader) -> str:
        stem = self.job.name[:230] + (f".{self.task.index}" if self.job.task_count > 1 else "")
        taken = offers.is_taken(db, self.job.project_id, stem, self.job.part_count)
        return f"{stem}.{self.task.id[:6]}-{self.task.attempt}" if taken else stem


def _not_now(db: Reader, plan: Plan) -> Conflict:
    """Return why a preemptible task cannot start now. It takes no lease until it can, or its time would run."""
    allowance = quotas.allowance_of(db, plan.lease.project_id, user_id=plan.lease.user_id)
    uses = {key: Use.of(claim) for key, claim in plan.draft.claims.items()}
    if allowance and (excess := allowance.excess_of(uses)):
        return quotas.refused(allowance, excess)
    later = f", from {iso(plan.lease.start)} on" if plan.lease.start > db.now else ""
    return Conflict(
        _NOT_IDLE, f"It waits for idle hardware{later}. A preemptible task is promised no start.", ""
    )


def submit(site: Site, caller: Caller, order: NewJob) -> Job:
    """Accept a job, and book its first task. What could never run is refused as a booking would be."""
    caller = access.switched(site, caller, order.project)
    caller.require_member("run a job")
    with site.store.read() as db:
        job, warnings = _new_job(site, db, caller, order), _warnings(db, order)
        _require_free_name(db, job)
    records = [TaskRecord(site.new_id(), job.id, index) for index in range(order.array)]

    def add(tx: Writer) -> None:
        _require_free_name(tx, job)
        jobs.add(tx, job)
        tasks.add(tx, *records)
        if order.folder is not None:
            folders.add(tx, FolderRecord(job.id, order.folder))
        tx.record("job.submitted", job.name, f"Job {job.name} was submitted.", job.project_id, job_id=job.id)

    def reply(tx: Writer) -> Job:
        return job_views.view(tx, job.id).model_copy(update={"warnings": warnings})

    first = _TaskBooker(site, caller, job, records[0], add)
    try:
        return booking.place(site, caller.name, _Replying(first, reply))
    except Conflict as error:
        if not (order.preemptible and _will_pass(site, job, error)):
            raise
        with site.store.write(caller.name) as tx:
            add(tx)
            jobs.update(tx, [job.id], obstacle=_obstacle(error))
            return reply(tx)


@dataclass(frozen=True, slots=True)
class _Replying:
    booker: _TaskBooker
    reply: Callable[[Writer], Job]

    def plan(self, db: Reader) -> Plan | None:
        return self.booker.plan(db)

    def commit(self, tx: Writer, plan: Plan) -> Job:
        self.booker.commit(tx, plan)
        return self.reply(tx)

    def refusal(self, db: Reader) -> MoorageError:
        return self.booker.refusal(db)


def _new_job(site: Site, db: Reader, caller: Caller, order: NewJob) -> JobRecord:
    part_count = order.hosts or order.count or 1
    if part_count > MOST_PARTS or order.array * part_count > MOST_TASKS:
        raise Invalid(
            "job.too_large",
            f"A task has at most {MOST_PARTS} VMs, and all tasks of a job together at most {MOST_TASKS:,}.",
            "Split it into several jobs.",
        )
    project = find_project(db, caller, order.project)
    fields = order.model_dump(include=set(Booking.model_fields), exclude_defaults=True)
    fields |= {"start": "asap", "project": project.id, "image": find_image(db, project.id, order.image).id}
    return JobRecord(
        site.new_id(),
        order.name,
        project.id,
        caller.user_id,
        Booking(**fields).model_dump_json(exclude_defaults=True),
        tuple(order.command),
        order.environment,
        order.folder is not None,
        order.array,
        part_count,
        order.at_once,
        db.now,
    )


def _warnings(db: Reader, order: NewJob) -> list[str]:
    found = request_bodies.warnings_of(db, order, order)
    on_a_network = (
        order.networks or order.private_network or any(network.is_default for network in networks.every(db))
    )
    if (order.hosts or order.count or 1) > 1 and not on_a_network:
        found.append(
            "The job is on none of the site's networks, so its VMs reach each other only if they share a host."
        )
    return found


def _require_free_name(db: Reader, job: JobRecord) -> None:
    if jobs.first(db, name=job.name, project_id=job.project_id, state=UNFINISHED):
        raise lookups.taken("job", job.name, "Choose another name, or cancel the job that has it.")


def _will_pass(site: Site, job: JobRecord, error: Conflict) -> bool:
    """Tell whether what refused a preemptible task ends when other work does."""
    if not error.code.startswith("quota.preemptible"):
        return error.code in (_NOT_IDLE, "capacity.busy")
    with site.store.read() as db:
        return leases.first(db, project_id=job.project_id, state=LIVE, preemptible=True) is not None


def _obstacle(error: Conflict) -> str:
    return error.message if error.code == _NOT_IDLE else f"It cannot be booked yet. {error.message}"


class _Overtaken(Exception):
    """Undoes the booking of a task that was cancelled, or booked by another replica, since it was planned."""


def book_next(site: Site, job_id: str) -> bool:
    """Book a job's next task if it has a turn, and return whether one was booked.

    A conflict may pass, so the task waits and says why. Any other refusal is final, and fails all that wait.
    """
    with site.store.read() as db:
        if not with_a_turn(db, MOST_WAITING, job_id):
            return False
        job, task = jobs.get(db, job_id), tasks.first(db, job_id=job_id, state="waiting", lease_id=None)
    assert task, "a job with a turn has a task without a lease"

    def claim_the_turn(tx: Writer) -> None:
        if tasks.get(tx, task.id) != task or not with_a_turn(tx, MOST_WAITING, job_id):
            raise _Overtaken
        jobs.update(tx, [job_id], obstacle=None)

    with suppress(_Overtaken):
        try:
            with site.store.read() as db:
                booker = _TaskBooker(site, _owner_of(db, job), job, task, claim_the_turn)
                if job.obstacle and not _has_room(db, booker):
                    return False  # It has said why already, which costs far more than a plan.
            booking.place(site, SYSTEM, booker)
            return True
        except Conflict as error:
            _wait(site, job, _obstacle(error))
        except (Invalid, Forbidden, NotFound) as error:
            _give_up(site, job_id, error)
    return False


def _has_room(db: Reader, booker: _TaskBooker) -> bool:
    try:
        return booker.plan(db) is not None
    except Conflict:
        return False


def _owner_of(db: Reader, job: JobRecord) -> Caller:
    user = users.get(db, job.user_id)
    if not user.may_enter(db.now):
        raise Forbidden("job.owner_gone", f"Its owner {user.name} is locked out.", "")
    owner = Caller.of(db, user)
    owner = owner if owner.is_admin else access.acting_in(db, owner, job.project_id)
    owner.require_member("run a job")
    return owner


def _wait(site: Site, job: JobRecord, obstacle: str) -> None:
    if obstacle != job.obstacle:
        with site.store.write(SYSTEM) as tx:
            for fresh in jobs.find(tx, id=job.id, state=UNFINISHED):
                jobs.save(tx, replace(fresh, obstacle=obstacle))


def _give_up(site: Site, job_id: str, error: MoorageError) -> None:
    with site.store.write(SYSTEM) as tx:
        if left := tasks.find(tx, job_id=job_id, state="waiting", lease_id=None):
            progress.finish(site, tx, left, Finish("failed", f"It could not be booked. {error.message}"))
            progress.update_job(tx, jobs.get(tx, job_id))
