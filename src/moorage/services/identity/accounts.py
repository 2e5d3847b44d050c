"""Projects and users."""

from collections.abc import Callable
from dataclasses import replace

from moorage.core.clock import Instant, iso
from moorage.core.errors import Conflict, Forbidden, Unauthenticated
from moorage.core.text import listed
from moorage.services.base import lookups, secrets
from moorage.services.base.access import THE_SERVICE, Caller, find_project, find_user, switched
from moorage.services.base.site import SYSTEM, Site
from moorage.services.identity import logins, memberships, ssh_keys, tokens, user_views
from moorage.store import identity
from moorage.store.identity import MembershipRecord, ProjectRecord, UserRecord, projects, users
from moorage.store.identity import memberships as membership_rows
from moorage.store.identity import tokens as token_rows
from moorage.store.jobs import jobs
from moorage.store.leases import leases
from moorage.store.machine_sets import sets
from moorage.store.mounts import mounts
from moorage.store.networks import networks, reserved_ports
from moorage.store.notices import DestinationRecord, destinations
from moorage.store.quotas import user_limits
from moorage.store.sign_ons import sign_ons
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import images, vms
from moorage.wire import identity as wire

ADMIN = "admin"
_ADMIN_ENV = "admin.env"


def found_site(site: Site, hand_over: Callable[[str, str], None]) -> None:
    """Give a new database its administrator, whose token and password go to `hand_over` before the commit.

    So a crash can leave a file without an account, which the next start replaces, but never the reverse.
    """
    with site.store.read() as db:
        if users.first(db):
            return
    password = secrets.new_secret()
    password_hash = secrets.hash_password(password)
    with site.store.write(SYSTEM) as tx:
        if users.first(tx):
            return
        project = ProjectRecord(site.new_id(), ADMIN)
        user = UserRecord(site.new_id(), ADMIN, project.id, "admin", password_hash)
        projects.add(tx, project)
        users.add(tx, user)
        membership_rows.add(tx, MembershipRecord(user.id, project.id, "member"))
        tx.record("user.added", ADMIN, "The first administrator was made.", project.id)
        hand_over(tokens.issue(site, tx, user, _ADMIN_ENV, None).token, password)


def reset_admin(site: Site, hand_over: Callable[[str, str], None]) -> None:
    """Give the first administrator a new password and token, for whoever holds the database.

    What was lost may have been found, so it stops working.
    """
    password = secrets.new_secret()
    password_hash = secrets.hash_password(password)
    with site.store.write(SYSTEM) as tx:
        user = replace(
            find_user(tx, THE_SERVICE, ADMIN),
            site_role="admin",
            enabled=True,
            expires_at=None,
            expired=False,
            password_hash=password_hash,
        )
        users.save(tx, user)
        ssh_keys.tell_hosts_of(tx, user.id)
        tokens.end_sessions(tx, user.id)
        token_rows.delete(tx, user_id=user.id, note=_ADMIN_ENV)
        tx.record("user.reset", ADMIN, "The first administrator was reset from the service's machine.")
        hand_over(tokens.issue(site, tx, user, _ADMIN_ENV, None).token, password)


def add_project(site: Site, caller: Caller, order: wire.NewProject) -> wire.Project:
    caller.require_admin("add a project")
    with site.store.write(caller.name) as tx:
        project = create_project(site, tx, order.name)
    return _project_view(project)


def change_project(site: Site, caller: Caller, name: str, change: wire.ProjectChange) -> wire.Project:
    caller.require_admin("change a project")
    with site.store.write(caller.name) as tx:
        return _project_view(set_weight(tx, find_project(tx, caller, name), change.weight))


def set_weight(tx: Writer, project: ProjectRecord, weight: int) -> ProjectRecord:
    """Give a project its weight in the queue. No promised start changes by that."""
    if weight != project.weight:
        projects.update(tx, [project.id], weight=weight)
        message = f"The weight of project {project.name} is now {weight}."
        tx.record("project.changed", project.name, message, project.id, old=project.weight, new=weight)
    return replace(project, weight=weight)


def _project_view(project: ProjectRecord) -> wire.Project:
    return wire.Project(id=project.id, name=project.name, weight=project.weight)


def create_project(site: Site, tx: Writer, name: str) -> ProjectRecord:
    if projects.first(tx, name=name):
        raise lookups.taken("project", name)
    project = ProjectRecord(site.new_id(), name)
    projects.add(tx, project)
    tx.record("project.added", project.name, f"Project {project.name} was added.", project.id)
    return project


def remove_project(tx: Writer, project: ProjectRecord) -> None:
    """Delete a project that owns nothing. Past leases keep a project too, as its usage is summed from them."""
    owned: dict[str, Callable[..., object]] = {
        "users": lambda db, **where: users.first(db, **where) or membership_rows.first(db, **where),
        "leases, past or present": leases.first,
        "jobs": jobs.first,
        "VMs": vms.first,
        "machine sets": sets.first,
        "images": images.first,
        "ports": reserved_ports.first,
    }
    if kept := [what for what, first in owned.items() if first(tx, project_id=project.id)]:
        raise Conflict(
            "project.in_use",
            f"Project {project.name} has {listed(kept)}.",
            "Only a project that was never used can be deleted.",
        )
    if named := [mount.name for mount in mounts.find(tx) if project.id in mount.project_ids]:
        raise Conflict(
            "project.in_use",
            f"Project {project.name} is named by mount {listed(named)}.",
            "Remove the mount first, or take the project out of it with `moorage apply`.",
        )
    if named := [network.name for network in networks.find(tx) if project.id in network.project_ids]:
        raise Conflict(
            "project.in_use",
            f"Project {project.name} is named by network {listed(named)}.",
            "Delete the network first, or take the project out of it with `moorage network set`.",
        )
    user_limits.delete(tx, project_id=project.id)
    projects.delete(tx, id=project.id)
    tx.record("project.deleted", project.name, f"Project {project.name} was deleted.")


def list_projects(site: Site, caller: Caller, limit: int, after: str | None) -> list[wire.Project]:
    with site.store.read() as db:
        found = projects.page(db, limit, after, **({} if caller.is_admin else {"id": set(caller.roles)}))
    return [_project_view(project) for project in found]


def add_user(site: Site, caller: Caller, order: wire.NewUser) -> wire.User:
    """Add a user. A manager may add one to their project, but gives no password, which would open any later one too."""
    if order.password or order.role == "admin":
        caller.require_admin("add an administrator, or give a user a password")
    caller = switched(site, caller, order.project)
    caller.require_manager("add a user")
    password_hash = secrets.hash_password(order.password) if order.password else None
    with site.store.write(caller.name) as tx:
        user = create_user(
            site, tx, order.name, find_project(tx, caller, order.project), order.role, password_hash
        )
        return user_views.view(
            tx, caller, set_expiry(tx, set_mail(site, tx, user, order.mail), order.expires_at)
        )


def create_user(
    site: Site,
    tx: Writer,
    name: str,
    project: ProjectRecord,
    role: wire.Role,
    password_hash: str | None = None,
) -> UserRecord:
    """Add a user with their first membership. An administrator is a plain member of their project."""
    if users.first(tx, name=name) or name == SYSTEM:
        raise lookups.taken("user", name)
    user = UserRecord(site.new_id(), name, project.id, "admin" if role == "admin" else "user", password_hash)
    users.add(tx, user)
    membership_rows.add(tx, MembershipRecord(user.id, project.id, "member" if role == "admin" else role))
    tx.record("user.added", user.name, f"{user.name} joined {project.name} as {role}.", project.id)
    return user


def set_mail(site: Site, tx: Writer, user: UserRecord, mail: str | None) -> UserRecord:
    """Give a user a mail address, to which their notices then go, or take it away."""
    if mail == user.mail:
        return user
    known = destinations.find(tx, user_id=user.id)
    destinations.delete(tx, id=[each.id for each in known if wire.MAIL_ADDRESS.fullmatch(each.target)])
    if mail:
        destinations.add(tx, DestinationRecord(site.new_id(), mail, None, user.id))
    users.update(tx, [user.id], mail=mail)
    tx.record(
        "user.changed",
        user.name,
        f"{user.name} has {'a new' if mail else 'no'} mail address.",
        user.project_id,
    )
    return replace(user, mail=mail)


def set_expiry(tx: Writer, user: UserRecord, expires_at: Instant | None) -> UserRecord:
    if expires_at == user.expires_at:
        return user
    user = replace(user, expires_at=expires_at, expired=expires_at is not None and expires_at <= tx.now)
    users.save(tx, user)
    ssh_keys.tell_hosts_of(tx, user.id)
    when = "does not expire" if expires_at is None else f"expires at {iso(expires_at)}"
    tx.record("user.changed", user.name, f"The account of {user.name} {when}.", user.project_id)
    return user


def due_to_expire(db: Reader) -> list[str]:
    return [user.id for user in identity.due_to_expire(db, db.now)]


def expire(tx: Writer, user_id: str) -> None:
    """Take the keys of a user whose date has passed out of their VMs. Their tokens stopped working by the clock."""
    for user in users.find(tx, id=user_id, expired=False):
        if user.expires_at is not None and user.expires_at <= tx.now:
            users.update(tx, [user.id], expired=True)
            ssh_keys.tell_hosts_of(tx, user.id)
            tx.record("user.expired", user.name, f"The account of {user.name} has expired.", user.project_id)


def set_standing(tx: Writer, old: UserRecord, *, admin: bool, enabled: bool) -> UserRecord:
    """Say whether a user is an administrator, and whether they are let in. Call `require_an_admin` afterwards."""
    new = replace(old, site_role="admin" if admin else "user", enabled=enabled)
    if new != old:
        users.save(tx, new)
        ssh_keys.tell_hosts_of(tx, new.id)
        role = Caller.of(tx, new).role
        clauses = {
            "was let in again" if enabled else "was locked out": enabled != old.enabled,
            f"now has the role {role}": admin != old.is_admin,
        }
        message = f"{new.name} {' and '.join(clause for clause, holds in clauses.items() if holds)}."
        tx.record("user.changed", new.name, message, new.project_id, role=role, enabled=enabled)
    return new


def require_an_admin(db: Reader, name: str) -> None:
    """Refuse a change to this user that has left the site without a lasting administrator."""
    if not users.first(db, site_role="admin", enabled=True, expires_at=None):
        raise Conflict("user.last_admin", f"{name} is the last administrator.", "Make another one first.")


def change_user(
    site: Site, caller: Caller, name: str, change: wire.UserChange, address: str, token: str | None
) -> wire.User:
    """Change a user's role in their default project, their password, address or expiry, or lock them out.

    A new password ends the user's sessions, but for `token`, with which it is asked for from `address`.
    """
    caller.require_whole_account("change an account")
    checked_hash = _prove_old_password(site, caller, name, change, address)
    password_hash = secrets.hash_password(change.password) if change.password else None
    with site.store.write(caller.name) as tx:
        user = find_user(tx, caller, name)
        if user.id != caller.user_id or change.model_dump(
            exclude_none=True, exclude={"password", "old_password"}
        ):
            caller.require_admin("change a role, or another user")
        if password_hash and user.id == caller.user_id and user.password_hash != checked_hash:
            raise _old_password("The old password is wrong.")
        if password_hash:
            if user.vouched_until is not None:
                user = _made_local(tx, caller, user)
            user = replace(user, password_hash=password_hash)
            users.save(tx, user)
            tokens.end_sessions(tx, user.id, but=token)
            tx.record("user.changed", user.name, f"{user.name} has a new password.", user.project_id)
        if change.role and change.role != "admin":
            user = memberships.put(tx, user, projects.get(tx, user.project_id), change.role)
        if change.mail is not None:
            user = set_mail(site, tx, user, None if change.mail == "none" else change.mail)
        if change.expires_at is not None:
            user = set_expiry(tx, user, None if change.expires_at == "never" else change.expires_at)
        admin = user.is_admin if change.role is None else change.role == "admin"
        user = set_standing(
            tx, user, admin=admin, enabled=user.enabled if change.enabled is None else change.enabled
        )
        require_an_admin(tx, user.name)
        return user_views.view(tx, caller, user)


def _made_local(tx: Writer, caller: Caller, user: UserRecord) -> UserRecord:
    """Take an account from the provider. Its user may not, or they could outstay the provider's word."""
    if user.id == caller.user_id:
        message = "An account of single sign-on has no password."
        raise Forbidden("user.signed_on", message, "For scripts and OpenStack's clients, make a token.")
    sign_ons.delete(tx, user_id=user.id)
    return replace(user, vouched_until=None)


def _prove_old_password(
    site: Site, caller: Caller, name: str, change: wire.UserChange, address: str
) -> str | None:
    """The hash that it matched. A wrong one counts as a failed login, or this would be a way to guess."""
    with site.store.read() as db:
        user = find_user(db, caller, name)
    if not (change.password and user.password_hash and user.id == caller.user_id):
        return None
    if change.old_password is None:
        raise _old_password("To change your own password, give the old one too.")
    try:
        return logins.prove(site, user.name, change.old_password, address).password_hash
    except Unauthenticated:
        raise _old_password("The old password is wrong.") from None


def _old_password(message: str) -> Forbidden:
    return Forbidden(
        "user.old_password",
        message,
        "If you have forgotten it, ask an administrator to set a new one.",
    )
