"""Choosing where notices go.

The service calls whatever URL it is given, so only administrators give URLs. Anyone else has one mail
address, which is reached through the site's own mail server.
"""

from collections.abc import Sequence

from moorage.core.clock import MINUTE, length_text
from moorage.core.errors import Conflict, Invalid, NotFound, Throttled
from moorage.services.base import event_log
from moorage.services.base.access import Caller, find_project, find_user
from moorage.services.base.site import Site
from moorage.services.notices import sender
from moorage.store import events, notices
from moorage.store.identity import projects, users
from moorage.store.notices import DestinationRecord, destinations
from moorage.store.transactions import Reader, Writer
from moorage.wire.audit import Event
from moorage.wire.notices import Destination, NewDestination

MOST_TESTS = 5
TESTS_PERIOD_S = 10 * MINUTE
"""A member's address is not verified, so tests must be no way to flood a stranger's mailbox."""


def add_destination(site: Site, caller: Caller, order: NewDestination) -> Destination:
    """Add a destination for notices. A user's new mail address takes the place of the old one."""
    caller.require_whole_account("choose where notices go")
    target = order.target.strip()
    _require_allowed(site, caller, order, target)
    with site.store.write(caller.name) as tx:
        project_id = None if order.project is None else find_project(tx, caller, order.project).id
        user_id = None if order.site or project_id else find_user(tx, caller, order.user or caller.user_id).id
        replaced = None
        for old in destinations.find(tx, project_id=project_id, user_id=user_id):
            if old.target == target:
                return _views(tx, [old])[0]
            if user_id and sender.is_mail_address(target) and sender.is_mail_address(old.target):
                _remove(tx, old)
                replaced = old.target
        new = DestinationRecord(site.new_id(), target, project_id, user_id)
        destinations.add(tx, new)
        tx.record("notice.added", new.id, f"Notices now go to {sender.shown(target)}.")
        return _views(tx, [new])[0].model_copy(update={"replaced": replaced})


def list_destinations(site: Site, caller: Caller) -> list[Destination]:
    with site.store.read() as db:
        return _views(db, destinations.find(db, **_scope(caller)))


def remove_destination(site: Site, caller: Caller, destination_id: str) -> None:
    caller.require_whole_account("choose where notices go")
    with site.store.write(caller.name) as tx:
        _remove(tx, _find(tx, caller, destination_id))


def try_destination(site: Site, caller: Caller, destination_id: str) -> None:
    with site.store.write(caller.name) as tx:
        target = _find(tx, caller, destination_id).target
        if not caller.is_admin:
            _require_few_tests(tx, caller)
        tx.record("notice.tested", destination_id, f"A test to {sender.shown(target)} was asked for.")
    body = f"{caller.name} asked for this test. Notices from {site.url} arrive here."
    if not sender.send(target, site.policy.mail_url, "A test from Moorage", body):
        raise Conflict(
            "notice.undelivered",
            f"The test to {sender.shown(target)} was refused, or its server could not be reached.",
            "Check the address and its credentials, and that the service's machine can reach it.",
        )


def list_notices(site: Site, caller: Caller, limit: int, before: int | None) -> list[Event]:
    """List the latest notices about the caller's own leases and VMs, whether or not they were sent anywhere."""
    with site.store.read() as db:
        return event_log.views(
            db, caller, notices.latest_for(db, caller.user_id, limit, before, **caller.token_scope)
        )


def _require_few_tests(db: Reader, caller: Caller) -> None:
    last = events.latest(db, MOST_TESTS, None, "notice.tested", actor=caller.name)
    if len(last) == MOST_TESTS and (wait_s := last[0].time + TESTS_PERIOD_S - db.now) > 0:
        raise Throttled(
            "notice.throttled",
            f"You have sent {MOST_TESTS} tests within {length_text(TESTS_PERIOD_S)}, so this one was not sent.",
            f"Try again in {length_text(wait_s)}.",
            {"retry_after_s": wait_s},
        )


def _require_allowed(site: Site, caller: Caller, order: NewDestination, target: str) -> None:
    if order.site + (order.project is not None) + (order.user is not None) > 1:
        raise Invalid(
            "notice.audience",
            "A destination is for the site, a project or a user, and not for several.",
            "Give one of --site, --project and --user.",
        )
    if order.site or order.project is not None or order.user not in (None, caller.name, caller.user_id):
        caller.require_admin("choose where others' notices go")
    if sender.is_mail_address(target):
        if not site.policy.mail_url:
            raise Conflict(
                "notice.no_mail",
                "This site has no mail server to send through.",
                "An administrator can start the service with MOORAGE_MAIL_URL.",
            )
        return
    caller.require_admin("send notices to anything but a mail address")
    if not sender.is_url(target):
        raise Invalid(
            "notice.target",
            "That is neither a mail address nor a URL that notices can be sent to.",
            "Give name@example.org, a webhook's https:// address, or an Apprise URL such as slack://….",
        )


def _scope(caller: Caller) -> dict[str, str]:
    return {} if caller.is_admin else {"user_id": caller.user_id}


def _find(db: Reader, caller: Caller, destination_id: str) -> DestinationRecord:
    """What was typed is not repeated, as it may be the URL itself."""
    if found := destinations.first(db, id=destination_id, **_scope(caller)):
        return found
    raise NotFound("notice.not_found", "No destination has that id.", "`moorage notice list` shows the ids.")


def _remove(tx: Writer, destination: DestinationRecord) -> None:
    destinations.delete(tx, id=destination.id)
    tx.record(
        "notice.removed", destination.id, f"Notices no longer go to {sender.shown(destination.target)}."
    )


def _views(db: Reader, found: Sequence[DestinationRecord]) -> list[Destination]:
    waiting = notices.waiting(db)
    return [
        Destination(
            id=each.id,
            target=sender.shown(each.target),
            project=each.project_id and projects.get(db, each.project_id).name,
            user=each.user_id and users.get(db, each.user_id).name,
            waiting=waiting.get(each.id, 0),
        )
        for each in found
    ]
