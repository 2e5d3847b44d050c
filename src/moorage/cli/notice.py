"""`moorage notice`."""

from typing import Annotated

from typer import Argument, Option, Typer

from moorage.cli import output, prompts
from moorage.cli.bodies import order
from moorage.cli.output import JsonFlag, bold, emit, say, table
from moorage.client.connection import path
from moorage.client.paging import fetch_all, fetch_latest
from moorage.client.session import connect
from moorage.wire.audit import Event
from moorage.wire.notices import Destination, Feed, NewDestination

app = Typer()

IdArgument = Annotated[str, Argument(metavar="ID", help="From `moorage notice list`.")]


@app.command()
def add(
    target: Annotated[
        str, Argument(metavar="ADDRESS|URL", help="Only administrators give URLs. `-` reads standard input.")
    ],
    site: Annotated[bool, Option("--site", help="Every notice.")] = False,
    project: Annotated[str | None, Option("--project", metavar="PROJECT", help="A project's.")] = None,
    user: Annotated[str | None, Option("--user", metavar="USER", help="A user's. Default: yours.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Send notices to a mail address, a webhook or a chat service."""
    wanted = order(
        NewDestination, target=prompts.secret(target, "URL"), site=site, project=project, user=user
    )
    with connect() as service:
        emit(service.call("POST", path("destinations"), wanted, Destination), as_json, _show_added)


@app.command("list")
def list_destinations(as_json: JsonFlag = False) -> None:
    """List where notices go, without the secrets in URLs."""
    with connect() as service:
        emit(fetch_all(service, path("destinations"), Destination), as_json, _show_destinations)


@app.command()
def remove(destination: IdArgument, as_json: JsonFlag = False) -> None:
    """Stop sending to a destination, and drop what waits for it."""
    with connect() as service:
        service.send("DELETE", path("destinations", destination))
    output.emit_deleted("Removed destination", destination, as_json)


@app.command("test")
def try_destination(destination: IdArgument, as_json: JsonFlag = False) -> None:
    """Send a test message now."""
    with connect() as service:
        service.send("POST", path("destinations", destination, "test"))
    emit({"sent": destination}, as_json, lambda _: say("The test was accepted."))


@app.command()
def read(
    limit: Annotated[int, Option(metavar="N", min=1, help="How many of the newest.")] = 30,
    as_json: JsonFlag = False,
) -> None:
    """Show the notices about your own leases and VMs. The newest comes last."""
    with connect() as service:
        emit(fetch_latest(service, path("notices"), limit), as_json, _show_notices)


@app.command()
def calendar(
    revoke: Annotated[bool, Option("--revoke", help="End the old address, and make no new one.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Get a secret address of your leases, for a calendar program. Any earlier one stops working."""
    with connect() as service:
        if revoke:
            service.send("DELETE", path("me", "calendar"))
            output.emit_deleted("Revoked your", "calendar", as_json)
        else:
            emit(service.call("POST", path("me", "calendar"), None, Feed), as_json, _show_feed)


def _audience(destination: Destination) -> str:
    if destination.user:
        return f"user {destination.user}"
    return f"project {destination.project}" if destination.project else "the whole site"


def _show_added(destination: Destination) -> None:
    say(f"Notices for {_audience(destination)} go to ", bold(destination.target))
    if destination.replaced:
        say(f"It replaces {destination.replaced}, as a user has one mail address.")
    say("Try it: ", output.command(f"moorage notice test {destination.id}"))


def _show_destinations(found: list[Destination]) -> None:
    table(
        ["id", "for", "to", "waiting"],
        [(row.id, _audience(row), row.target, row.waiting) for row in found],
        empty="Notices go nowhere. `moorage notice add` gives them a destination.",
    )


def _show_notices(found: list[Event]) -> None:
    table(
        ["time", "notice"],
        [(output.local_time(row.time), output.in_local_time(row.message)) for row in found],
        empty="No notices.",
    )


def _show_feed(feed: Feed) -> None:
    output.note(
        "Subscribe to this address. Whoever has it can read your leases, and it is shown only this once:"
    )
    say(feed.url)
