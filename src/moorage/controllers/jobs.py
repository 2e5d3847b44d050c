"""Moves tasks on, and books those whose turn has come."""

from functools import partial

from moorage.controllers.batches import in_batches
from moorage.controllers.failures import logging_failure
from moorage.services.base.site import Site
from moorage.services.jobs import progress, submission
from moorage.store.jobs import under_way, with_a_turn
from moorage.wire.jobs import MOST_WAITING

LOOK_S = 10
"""How often tasks are judged again while nothing is written."""
ROUNDS = 50
"""The most tasks of one job that are booked in a tick."""


class Jobs:
    """Looks at the tasks when something has changed or some time has passed, and no oftener."""

    def __init__(self) -> None:
        self._seen: tuple[int, int] | None = None

    def __call__(self, site: Site) -> None:
        with site.store.read() as db:
            if (state := (db.revision, db.now // LOOK_S)) == self._seen:
                return
            due = [situation.task.id for situation, _ in progress.verdicts(db, under_way(db))]
        in_batches(site, due, partial(progress.advance, site))
        with site.store.read() as db:
            job_ids = with_a_turn(db, MOST_WAITING)
        # A task of each job in turn, so that an old sweep does not take all room before a newer one gets any.
        for _ in range(ROUNDS):
            job_ids = [job_id for job_id in job_ids if _book_next(site, job_id)]
        self._seen = state


def _book_next(site: Site, job_id: str) -> bool:
    with logging_failure(site, job_id):
        return submission.book_next(site, job_id)
    return False
