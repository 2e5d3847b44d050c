"""Keeps each machine set at its count."""

from contextlib import suppress

from moorage.controllers.failures import logging_failure
from moorage.services.base.site import SYSTEM, Site
from moorage.services.machine_sets.upkeep import keep_up, needs_work
from moorage.store.machine_sets import count_due, sets


class _NothingToDo(Exception):
    """Undoes the write, whose revision would otherwise be news at the next tick."""


class MachineSets:
    """Brings machine sets to their counts.

    Looks for room for waiting machines when something has changed, and no oftener.
    """

    def __init__(self) -> None:
        self._tried: tuple[int, int] | None = None

    def __call__(self, site: Site) -> None:
        with site.store.read() as db:
            state, records = (db.revision, count_due(db, db.now)), sets.find(db)
        if state == self._tried:
            return
        for set_id in (record.id for record in records):
            with logging_failure(site, set_id):
                _keep_up(site, set_id)
        self._tried = state


def _keep_up(site: Site, set_id: str) -> None:
    with site.store.read() as db:
        if not any(needs_work(site, db, record) for record in sets.find(db, id=set_id)):
            return
    with suppress(_NothingToDo), site.store.write(SYSTEM) as tx:
        if not any(keep_up(site, tx, record) for record in sets.find(tx, id=set_id)):
            raise _NothingToDo
