"""`moorage credential`."""

from typing import Annotated

from typer import Argument, Option, Typer

from moorage.cli import output
from moorage.cli.output import JsonFlag, emit, local_time
from moorage.client.connection import path
from moorage.client.paging import fetch_all
from moorage.client.session import connect
from moorage.wire.identity import Credential

app = Typer()


@app.command("list")
def list_credentials(
    user: Annotated[str | None, Option("--user", metavar="USER", help="Only this user's.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List tokens, sessions, passwords, calendar addresses, join tokens and hosts' credentials."""
    with connect() as service:
        found = fetch_all(service, path("credentials"), Credential, {"user": user})
    emit(sorted(found, key=lambda each: (each.kind, each.holder or "", each.created_at or 0)), as_json, _show)


@app.command()
def revoke(
    credential: Annotated[str, Argument(metavar="ID", help="From `moorage credential list`.")],
    as_json: JsonFlag = False,
) -> None:
    """Make a credential useless, at once."""
    with connect() as service:
        service.send("DELETE", path("credentials", credential))
    output.emit_deleted("Revoked", credential, as_json)


def _show(credentials: list[Credential]) -> None:
    output.table(
        ["id", "kind", "holder", "expires", "note"],
        [
            (
                each.id,
                each.kind,
                each.holder,
                local_time(each.expires_at) if each.expires_at else "never",
                each.note,
            )
            for each in credentials
        ],
    )
