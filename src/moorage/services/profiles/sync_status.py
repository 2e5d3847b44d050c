"""Saying how a host stands with its profiles."""

from collections.abc import Iterable
from dataclasses import replace

from moorage.core.capacity.partition import Partition
from moorage.core.capacity.pools import Pool, Resource
from moorage.core.clock import FOREVER, iso
from moorage.core.ledger.claims import Claim
from moorage.core.ledger.host import Host
from moorage.core.profiles import renumbering, rollout, targets
from moorage.core.profiles.rollout import RolloutState, Stage
from moorage.core.text import counted, listed
from moorage.services.base.access import Caller
from moorage.services.base.owners import owner_of
from moorage.store.hosts import HostRecord
from moorage.store.profiles import hosts_at, standings
from moorage.store.transactions import Reader
from moorage.store.vms import vms
from moorage.wire import profiles as wire


def out_of_sync(db: Reader) -> set[int]:
    return set(hosts_at(db, *(stage for stage in Stage if stage is not Stage.IN_SYNC)))


def status(db: Reader, caller: Caller, host: Host, record: HostRecord) -> wire.Sync:
    standing = standings.first(db, host_id=host.id) or RolloutState(host.id)
    return describe(db, host, record, standing, naming=caller.is_admin)


def as_used(db: Reader, host: Host) -> Host:
    """Return the host with its emulators' use of shared cores added to its claims.

    An emulator on shared cores claims none, yet a change of profile cannot take them from it.
    """
    if not (host.claims and host.inventory.shared_cores):
        return host
    seats = {claim.id: claim for claim in host.claims}
    for vm in vms.find(db, host_id=host.id):
        if vm.layout and vm.seat_id in seats:
            used = (
                c for c in host.inventory.shared_cores if not set(c.cpus).isdisjoint(vm.layout.emulator_cpus)
            )
            floating = {Pool(Resource.SHARED_VCPUS, core.node): 1 for core in used}
            seat = seats[vm.seat_id]
            seats[seat.id] = replace(seat, amounts={**floating, **seat.amounts})
    return replace(host, claims=tuple(seats.values()))


def wanted_division(host: Host, record: HostRecord, standing: RolloutState) -> Partition:
    if standing.needless or any(targets.misfits(host.inventory.machine, standing.settings)):
        return record.division
    return targets.goal(host, record.division, standing.settings, standing.originals)


def describe(
    db: Reader, host: Host, record: HostRecord, standing: RolloutState, *, naming: bool = True
) -> wire.Sync:
    """Say how a host stands with its profiles. Without `naming`, leases are counted and not named."""
    host = as_used(db, host)
    stage = Stage.HELD if record.arrived else standing.stage
    wanted, answer = wanted_division(host, record, standing), standing.answer
    differences = list(rollout.differences(host.inventory, record.division, wanted))
    if answer and stage in (Stage.FAILED, Stage.NEEDS_REBOOT):
        differences = list(rollout.unmet(standing.order, answer))
    problems = [fault.message for fault in targets.misfits(host.inventory.machine, standing.settings)]
    arguments = list(answer.kernel_arguments) if answer else []
    cpus = targets.divided(host.inventory, wanted).cpus if standing.settings.processors else {}
    if not arguments and (isolation := rollout.boot_isolation(host.inventory.machine, cpus)):
        arguments = [isolation]

    claims, until = _in_question(db, host, stage)
    names = list(dict.fromkeys(name_of(db, claim) for claim in claims))
    view = wire.Sync(
        stage=stage,
        summary="",
        profiles=list(standing.profiles),
        differences=[wire.Difference(what=d.what, have=d.have, want=d.want) for d in differences],
        problems=[*problems, *(answer.failures if answer else ())],
        notes=list(answer.notes) if answer else [],
        leases=names if naming else [],
        until=until,
        kernel_arguments=arguments,
    )
    whom = listed(names) if naming and names else counted(len(names), "lease")
    return view.model_copy(update={"summary": _summary(view, host, record, whom)})


def _in_question(db: Reader, host: Host, stage: Stage) -> tuple[Iterable[Claim], int | None]:
    if stage is Stage.HELD:
        return [claim for claim in host.claims if claim.occupies], None
    if stage is Stage.WAITING and (
        found := targets.hindrance(host, host.inventory.partition.ceilings, db.now)
    ):
        return found.claims, None if found.until == FOREVER else found.until
    return (), None


def _summary(view: wire.Sync, host: Host, record: HostRecord, whom: str) -> str:
    if record.arrived:
        now, was = (len(renumbering.node_ids(machine)) for machine in (record.arrived, record.machine))
        return (
            f"Held for review: it came back with {counted(now, 'NUMA node')}, and had {was}. This holds up "
            f"{whom}. Put the host back as it was, or run `moorage host accept {host.name}`."
        )
    problems = "; ".join(problem.removesuffix(".") for problem in view.problems)
    return {
        Stage.WAITING: f"Waits for {whom}" + (f" until {iso(view.until)}." if view.until else " to end."),
        Stage.QUEUED: "Applies when the host is back." if host.down else "Waits for its turn in the rollout.",
        Stage.APPLYING: "Its agent has been told, and has not answered yet.",
        Stage.NEEDS_REBOOT: f"Needs a reboot with the kernel arguments {' '.join(view.kernel_arguments)}",
        Stage.FAILED: f"Its agent could not apply the profile{': ' if problems else ''}{problems}.",
        Stage.UNFIT: f"Its profile does not fit, so it stays as it is: {problems}.",
        Stage.READ_ONLY: "Its agent is read-only, so its CPUs and memory are never changed.",
    }.get(view.stage, "In sync.")


def name_of(db: Reader, claim: Claim) -> str:
    owner = owner_of(db, claim)
    return owner.name if owner else claim.id
