"""Setting quotas, and showing them with their use."""

from dataclasses import asdict
from functools import partial

from moorage.core.clock import FOREVER, Window
from moorage.core.errors import Conflict
from moorage.core.ledger.quota import HELD, Load, Quota, Use, hours
from moorage.services.base.access import Caller, acting_in, find_project, find_user, open_projects
from moorage.services.base.paging import page_of
from moorage.services.base.site import Site
from moorage.services.ledger.quotas import uses_of
from moorage.store.gpu_weights import weights_of
from moorage.store.identity import ProjectRecord, UserRecord, memberships, projects
from moorage.store.networks import reserved_ports
from moorage.store.quotas import (
    EVERYONE,
    SITE,
    LimitRecord,
    UserLimitRecord,
    limits,
    quota_of,
    user_limits,
    user_quota_of,
)
from moorage.store.transactions import Reader, Writer
from moorage.wire import quotas as wire

Limits = dict[str, int | None]


def set_quota(site: Site, caller: Caller, project: str | None, change: wire.QuotaChange) -> wire.Quota:
    """Change the quota of a project, or without one that of the site."""
    caller.require_admin("set a quota")
    with site.store.write(caller.name) as tx:
        owner = None if project is None else find_project(tx, caller, project)
        apply_change(tx, owner, change)
        return _view(tx, owner)


def apply_change(tx: Writer, project: ProjectRecord | None, change: wire.QuotaChange) -> bool:
    """Write changed limits, and return whether any changed. A lower quota only stops growth."""
    owner = project.id if project else SITE
    old = own_limits(tx, project)
    new = _changed(old, change, inherits=project is not None)
    if new == old:
        return False
    tx.eased_limits = True
    limits.delete(tx, project_id=owner)
    limits.add(tx, *(LimitRecord(owner, name, value) for name, value in new.items()))
    subject = project.name if project else "the site"
    tx.record("quota.set", subject, f"The quota of {subject} was changed.", owner or None, old=old, new=new)
    return True


def _changed(old: Limits, change: wire.QuotaChange, *, inherits: bool) -> Limits:
    """Return the limits after a change. Where nothing is inherited, there is nothing to be exempt from."""
    new = dict(old)
    for name, value in change.model_dump(exclude_none=True).items():
        if value == "site" or (value == "none" and not inherits):
            new.pop(name, None)
        else:
            new[name] = None if value == "none" else value
    return new


def set_user_quota(
    site: Site, caller: Caller, project: str, user: str | None, change: wire.QuotaChange
) -> wire.Quota:
    """Change the limits of one user in a project, or without one those of each user."""
    with site.store.write(caller.name) as tx:
        caller = acting_in(tx, caller, project)
        caller.require_manager("set limits for users")
        owner, person = _find(tx, caller, user)
        apply_user_change(tx, owner, person, change)
        return _user_view(tx, owner, person)


def apply_user_change(
    tx: Writer, project: ProjectRecord, user: UserRecord | None, change: wire.QuotaChange
) -> None:
    user_id = user.id if user else EVERYONE
    old = own_user_limits(tx, project.id, user_id)
    new = _changed(old, change, inherits=user is not None)
    if new != old:
        tx.eased_limits = True
        user_limits.delete(tx, project_id=project.id, user_id=user_id)
        user_limits.add(
            tx, *(UserLimitRecord(project.id, user_id, name, value) for name, value in new.items())
        )
        message = f"The quota of {user.name if user else 'each user'} in {project.name} was changed."
        tx.record("quota.set", project.name, message, project.id, old=old, new=new, user=user and user.name)


def own_user_limits(db: Reader, project_id: str, user_id: str = EVERYONE) -> Limits:
    return {row.name: row.value for row in user_limits.find(db, project_id=project_id, user_id=user_id)}


def user_limits_by_project(db: Reader) -> dict[str, Limits]:
    return {project.name: own for project in projects.find(db) if (own := own_user_limits(db, project.id))}


def show_user_quota(site: Site, caller: Caller, project: str, user: str | None) -> wire.Quota:
    with site.store.read() as db:
        return _user_view(db, *_find(db, acting_in(db, caller, project), user))


def _find(db: Reader, caller: Caller, user: str | None) -> tuple[ProjectRecord, UserRecord | None]:
    project, person = find_project(db, caller, None), None if user is None else find_user(db, caller, user)
    if person and not memberships.first(db, user_id=person.id, project_id=project.id):
        hint = "Admit them first, with `moorage user join`."
        raise Conflict("user.not_member", f"{person.name} is not a member of {project.name}.", hint)
    return project, person


def own_limits(db: Reader, project: ProjectRecord | None) -> Limits:
    return {row.name: row.value for row in limits.find(db, project_id=project.id if project else SITE)}


def show_quota(site: Site, caller: Caller, project: str | None) -> wire.Quota:
    with site.store.read() as db:
        return _view(db, None if project is None else find_project(db, acting_in(db, caller, project), None))


def list_quotas(site: Site, caller: Caller, limit: int, after: str | None) -> list[wire.Quota]:
    with site.store.read() as db:
        return [_view(db, project) for project in page_of(open_projects(db, caller), limit, after, "name")]


def _view(db: Reader, project: ProjectRecord | None) -> wire.Quota:
    quota, own = quota_of(db, project.id if project else SITE), list(own_limits(db, project))
    view = wire.Quota(project=project.name if project else None, own=own, **asdict(quota))
    return _with_use(db, view, project.id, None) if project else view


def _user_view(db: Reader, project: ProjectRecord, user: UserRecord | None) -> wire.Quota:
    user_id = user.id if user else EVERYONE
    quota = user_quota_of(db, project.id, user_id) or Quota(period_s=quota_of(db, project.id).period_s)
    own = list(own_user_limits(db, project.id, user_id))
    view = wire.Quota(
        project=project.name, per_user=True, user=user.name if user else None, own=own, **asdict(quota)
    )
    return _with_use(db, view, project.id, user.id) if user else view


def _with_use(db: Reader, quota: wire.Quota, project_id: str, user_id: str | None) -> wire.Quota:
    since = db.now - quota.period_s
    uses = uses_of(db, project_id, Window(since, FOREVER), user_id).values()
    loads: dict[str, Load] = {what: Load(uses, what) for what in HELD}
    weighted = Load(uses, partial(Use.weight, weights=weights_of(db)))
    ports = len(reserved_ports.find(db, project_id=project_id, **({"user_id": user_id} if user_id else {})))
    now = wire.Use(
        ports=ports,
        gpu_hours=hours(weighted.seconds(since, quota.period_s)),
        **{what: load.at(db.now) for what, load in loads.items()},
    )
    peak = wire.Use(
        ports=ports,
        gpu_hours=hours(weighted.peak_seconds(since, quota.period_s)),
        **{what: load.peak(db.now) for what, load in loads.items()},
    )
    return quota.model_copy(update={"now": now, "peak": peak})
