"""Keeps each running series true to the members of its project."""

from moorage.controllers.failures import logging_failure
from moorage.services.base.site import Site
from moorage.services.series.upkeep import keep_up
from moorage.store.series import live_ids


class SeriesUpkeep:
    """Looks at the series when something has changed, and no oftener."""

    def __init__(self) -> None:
        self._tried: int | None = None

    def __call__(self, site: Site) -> None:
        with site.store.read() as db:
            if (revision := db.revision) == self._tried:
                return
            due = sorted(live_ids(db))
        for series_id in due:
            with logging_failure(site, series_id):
                keep_up(site, series_id)
        self._tried = revision
