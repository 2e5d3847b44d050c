"""Who is a member of which project, and with which role."""

from collections.abc import Mapping
from dataclasses import replace

from moorage.core.errors import Conflict, Forbidden, not_found
from moorage.services.base.access import Caller, acting_in, find_project, find_user
from moorage.services.base.site import Site
from moorage.services.identity import ssh_keys
from moorage.services.identity.user_views import view
from moorage.store.identity import MembershipRecord, ProjectRecord, UserRecord, memberships, projects, users
from moorage.store.identity import tokens as token_rows
from moorage.store.rows import Db
from moorage.store.transactions import Writer
from moorage.wire import identity as wire


def join(site: Site, caller: Caller, name: str, project_name: str, order: wire.NewMembership) -> wire.User:
    """Admit a user to a project, or change their role there."""
    with site.store.write(caller.name) as tx:
        caller = acting_in(tx, caller, project_name)
        caller.require_manager("admit a user to a project")
        if order.default:
            caller.require_admin("change a user's default project")
        user, project = find_newcomer(tx, caller, name), find_project(tx, caller, None)
        known = memberships.first(tx, user_id=user.id, project_id=project.id)
        user = put(tx, user, project, order.role or (known.role if known else "member"))
        return view(tx, caller, make_default(tx, user, project) if order.default else user)


def leave(site: Site, caller: Caller, name: str, project_name: str) -> wire.User:
    """Take a user out of a project. What they own there stays with the project."""
    with site.store.write(caller.name) as tx:
        caller = acting_in(tx, caller, project_name)
        caller.require_manager("take a user out of a project")
        user, project = find_user(tx, caller, name), find_project(tx, caller, None)
        require_manageable(caller, user)
        if [each.project_id for each in memberships.find(tx, user_id=user.id)] == [project.id]:
            raise Conflict(
                "user.last_project",
                f"{project.name} is the only project of {user.name}.",
                "Let them join another one first, or use `moorage user offboard`.",
            )
        return view(tx, caller, remove(tx, user, project))


def find_newcomer(db: Db, caller: Caller, name_or_id: str) -> UserRecord:
    """Find a user of any project. None is suggested to a manager, who may not list those of other projects."""
    if caller.is_admin:
        return find_user(db, caller, name_or_id)
    user = users.first(db, id=name_or_id) or users.first(db, name=name_or_id)
    if user is None:
        raise not_found("user", name_or_id)
    require_manageable(caller, user)
    return user


def require_manageable(caller: Caller, user: UserRecord) -> None:
    if user.is_admin and not caller.is_admin:
        raise Forbidden(
            "access.admin_only",
            f"{user.name} is an administrator, whom only another administrator may change.",
            "Ask one to do it for you.",
        )


def put(tx: Writer, user: UserRecord, project: ProjectRecord, role: wire.ProjectRole) -> UserRecord:
    """Give a user this role in a project, and return the user. Their first project becomes the default."""
    had = {each.project_id: each.role for each in memberships.find(tx, user_id=user.id)}
    if had.get(project.id) == role:
        return user
    memberships.delete(tx, user_id=user.id, project_id=project.id)
    memberships.add(tx, MembershipRecord(user.id, project.id, role))
    kind, verb = ("user.changed", "is now in") if project.id in had else ("user.joined", "joined")
    message = f"{user.name} {verb} {project.name} as {role}."
    tx.record(kind, user.name, message, project.id, role=role, enabled=user.enabled)
    ssh_keys.tell_hosts_of(tx, user.id)
    return user if had else make_default(tx, user, project)


def remove(tx: Writer, user: UserRecord, project: ProjectRecord) -> UserRecord:
    """End a membership and the tokens that are limited to it, and return the user, whose default may be another."""
    if not memberships.first(tx, user_id=user.id, project_id=project.id):
        return user
    memberships.delete(tx, user_id=user.id, project_id=project.id)
    tx.eased_limits = True  # Their limits no longer hold for the leases that they keep or hand over.
    token_rows.delete(tx, user_id=user.id, project_id=project.id)
    tx.record("user.left", user.name, f"{user.name} left {project.name}.", project.id)
    ssh_keys.tell_hosts_of(tx, user.id)
    if user.project_id == project.id and (other := memberships.first(tx, user_id=user.id)):
        user = replace(user, project_id=other.project_id)
        users.save(tx, user)
    return user


def replace_all(tx: Writer, user: UserRecord, wanted: Mapping[ProjectRecord, wire.ProjectRole]) -> UserRecord:
    """Give a user exactly these memberships, and return the user."""
    for project, role in wanted.items():
        user = put(tx, user, project, role)
    for project in projects.find(tx, id=[each.project_id for each in memberships.find(tx, user_id=user.id)]):
        if project not in wanted:
            user = remove(tx, user, project)
    return user


def make_default(tx: Writer, user: UserRecord, project: ProjectRecord) -> UserRecord:
    if user.project_id != project.id:
        user = replace(user, project_id=project.id)
        users.save(tx, user)
        tx.record(
            "user.changed", user.name, f"The default project of {user.name} is {project.name}.", project.id
        )
    return user
