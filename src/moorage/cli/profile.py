"""`moorage profile`, and how a host's standing with its profiles is shown."""

from collections import Counter
from typing import Annotated

from typer import Argument, Option, Typer

from moorage.cli import output
from moorage.cli.output import JsonFlag, bold, emit, say
from moorage.cli.prompts import YesFlag, confirm
from moorage.client.connection import path
from moorage.client.paging import fetch_all
from moorage.client.session import connect
from moorage.core.allotment import CpuFunction, page_size_text
from moorage.core.cpulist import format_cpulist
from moorage.core.profiles import Part, Settings
from moorage.core.rollout import Stage
from moorage.core.words import counted, listed
from moorage.wire.hosts import HostDetail
from moorage.wire.profiles import Acceptance, Accepted, HostPlan, Profile, Sync

app = Typer()

_LETTERS = dict(zip(CpuFunction, "PVSI.", strict=True))


@app.command("list")
def list_profiles(as_json: JsonFlag = False) -> None:
    """List profiles, and how their hosts stand."""
    with connect() as service:
        emit(fetch_all(service, path("profiles"), Profile, key="name"), as_json, _show_profiles)


@app.command()
def show(profile: Annotated[str, Argument(metavar="PROFILE")], as_json: JsonFlag = False) -> None:
    """Show a profile with all that it inherits, and its hosts."""
    with connect() as service:
        emit(service.get(path("profiles", profile), Profile), as_json, _show_profile)


def accept(
    host: Annotated[str, Argument(metavar="HOST", help="Its name or id.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only show which leases it would hit.")] = False,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Accept a host that came back with other NUMA nodes."""
    if not dry_run:
        confirm(f"Take {host} as it now is? Leases that no longer fit will move, or be degraded.", yes)
    with connect() as service:
        accepted = service.call("POST", path("hosts", host, "accept"), Acceptance(dry_run=dry_run), Accepted)

    def show_accepted(accepted: Accepted) -> None:
        nodes = counted(len(accepted.nodes), "NUMA node")
        say("Would accept " if dry_run else "Accepted ", bold(accepted.host), f" with {nodes}.")
        rows = [
            (hit.lease, f"moves to {hit.moved_to}" if hit.moved_to else "degraded", hit.reason)
            for hit in accepted.affected
        ]
        output.table(["lease", "outcome", "why"], rows, empty="No lease is hit.")

    emit(accepted, as_json, show_accepted)


def _show_profiles(profiles: list[Profile]) -> None:
    output.table(
        ["name", "base", "where", "hosts"],
        [(profile.name, profile.base, profile.where, _tally(profile)) for profile in profiles],
        empty="No profiles. `moorage apply -f FILE` defines them.",
    )


def _tally(profile: Profile) -> str | None:
    tally = Counter(_words(stage) for stage in profile.hosts.values())
    tally["not enrolled"] = len(profile.awaited)
    return ", ".join(f"{count} {words}" for words, count in tally.items() if count) or None


def _show_profile(profile: Profile) -> None:
    settings = profile.merged
    say("Profile ", bold(profile.name))
    output.fields(
        {
            "Base": profile.base,
            "Where": profile.where,
            "Labels": ", ".join(f"{key}={value}" for key, value in sorted(settings.labels.items())) or None,
            "State": {True: "locked", False: "unlocked", None: None}[settings.locked],
            "Switched off": listed([part.value for part in Part if not settings.manages(part)]) or None,
            **{f"Node {node}": shares for node, shares in _node_shares(settings).items()},
        }
    )
    say()
    rows = [(host, _words(stage)) for host, stage in profile.hosts.items()]
    rows += [(host, "not enrolled") for host in profile.awaited]
    output.table(["host", "state"], rows, empty="It reaches no host.", indent=2)


def _node_shares(settings: Settings) -> dict[int, str]:
    processors, memory = settings.processors or {}, settings.memory or {}
    return {
        node: ", ".join(
            [f"{use} {counted(cores, 'core')}" for use, cores in processors.get(node, {}).items()]
            + [f"{p.function} {p.count} pages of {page_size_text(p.size_kib)}" for p in memory.get(node, ())]
        )
        for node in sorted({*processors, *memory})
    }


def show_plan(plan: HostPlan) -> None:
    say(bold(plan.host), f": {plan.summary}")
    rows = [
        (use, format_cpulist(plan.before[use]) or None, format_cpulist(cpus) or None)
        for use, cpus in plan.after.items()
        if cpus or plan.before[use]
    ]
    if plan.before != plan.after:
        output.table(["cpus", "before", "after"], rows, indent=2)
    for line in plan.pages:
        say("  ", line)


def show_sync(sync: Sync) -> None:
    if sync.profiles or sync.stage is not Stage.IN_SYNC:
        say()
        output.fields({"Profiles": ", ".join(sync.profiles) or None, "Sync": sync.summary})
    for note in sync.notes:
        say("  ", output.dim(note))
    if sync.differences:
        say()
        output.table(
            ["differs", "is", "wanted"], [(d.what, d.have, d.want) for d in sync.differences], indent=2
        )


def show_cpu_map(host: HostDetail) -> None:
    """A letter for each physical core, in the order of their first CPUs."""
    use_of = {cpu: CpuFunction(use) for use, cpus in host.cpus.items() for cpu in cpus}
    rows = []
    for node in host.machine.nodes:
        if cores := host.machine.cores_on(node.id):
            letters = "".join(_LETTERS[use_of[core.cpus[0]]] for core in cores)
            eights = " ".join(letters[first : first + 8] for first in range(0, len(letters), 8))
            rows.append((node.id, eights, format_cpulist(cpu for core in cores for cpu in core.cpus)))
    say()
    output.table(["numa node", "cores", "cpus"], rows, indent=2)
    say("  ", output.dim("  ".join(f"{letter} {use}" for use, letter in _LETTERS.items() if host.cpus[use])))


def _words(stage: Stage) -> str:
    return stage.replace("_", " ")
