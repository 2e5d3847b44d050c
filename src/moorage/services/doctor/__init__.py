"""A brute-force check of the ledger, from the tables alone.

It shares no logic with the code that it checks, so one mistake cannot both spoil the ledger and hide that.
All that it takes on trust is what each host offers. Nothing is judged by lateness: what is due may not be done yet.
"""

from collections.abc import Iterable, Iterator

from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.services.doctor import (
    allocations,
    amounts,
    contention,
    disks,
    gpu_groups,
    gpu_sums,
    images,
    jobs,
    layouts,
    mounts,
    networks,
    people,
    preemptible,
    queue,
    records,
    series,
    suitability,
    units,
)
from moorage.services.doctor.snapshot import Books, read_books
from moorage.store.transactions import Reader
from moorage.wire.audit import Verdict, Violation

_HOST_RULES = {
    "capacity": amounts.overloads,
    "exclusive": amounts.shared_whole_hosts,
    "outage": amounts.unheeded_outages,
    "children": amounts.unruly_children,
    "promise": amounts.broken_promises,
    "groups": gpu_groups.broken_promises,
    "partitions": gpu_groups.wrong_partitions,
    "bindings": units.miscounted,
    "holders": units.wrong_holders,
    "layouts.disjoint": layouts.overlaps,
    "layouts.own": layouts.trespasses,
    "layouts.aligned": layouts.misalignments,
    "allocations": allocations.unbacked,
    "preemptible": preemptible.trespasses,
    "orphans": records.orphans,
    "disks": disks.endangered,
    "spread": networks.crowded_copies,
    "suitability": suitability.unsuitable_hosts,
}


def examine(site: Site, caller: Caller) -> Verdict:
    caller.require_admin("run the doctor")
    with site.store.read() as db:
        books = read_books(db)
        warnings = [*contention.warnings(db, books), *mounts.warnings(db), *networks.warnings(db)]
        warnings += (warning for page in books.pages for warning in gpu_groups.split_links(page))
        warnings += (warning for page in books.pages for warning in gpu_groups.outside_partitions(page))
        warnings += people.warnings(db)
        of_site = list(_site_violations(site, db, books))
        unheard = [host.name for host in db.fleet.values() if host.in_doubt]
    violations = [
        Violation(rule=rule, host=page.name, message=message)
        for page in books.pages
        for rule, check in _HOST_RULES.items()
        for message in dict.fromkeys(check(page))
    ]
    violations += of_site
    return Verdict(
        ok=not violations,
        hosts=sum(not page.removed for page in books.pages),
        claims=sum(len(page.claims) for page in books.pages),
        bindings=sum(len(page.bindings) for page in books.pages),
        violations=violations,
        adopted=[vm.name for page in books.pages for vm in page.vms if vm.adopted and not vm.deleted],
        unheard=unheard,
        warnings=warnings,
    )


def _site_violations(site: Site, db: Reader, books: Books) -> Iterator[Violation]:
    """Yield the violations of the rules that need more than one host's page."""

    def broken(rule: str, messages: Iterable[str], host: str | None = None) -> Iterator[Violation]:
        return (Violation(rule=rule, host=host, message=message) for message in messages)

    yield from broken("leases", records.lease_mismatches(books))
    yield from broken("preemptible", preemptible.mismatches(books))
    yield from broken("queue", queue.broken_promises(books))
    yield from broken("queue", queue.passed_over(db, books, site.policy))
    for page in books.pages:
        yield from broken("gpu_use", gpu_sums.inflated(db, page), page.name)
    yield from broken("series", series.broken_chains(db))
    yield from broken("people", people.inconsistencies(db))
    yield from broken("mounts", mounts.trespasses(db))
    yield from broken("networks", networks.violations(db))
    yield from broken("jobs", jobs.mismatches(db))
    yield from broken("images", images.misused(db))
    for name in records.open_drains(db):
        yield Violation(rule="drains", host=name, message=f"{name} is drained, and takes new work.")
    for name in records.undated_removals(db):
        yield Violation(rule="events", host=name, message=f"No event says when {name} was removed.")
