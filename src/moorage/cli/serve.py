"""`moorage serve`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from moorage.agent.domain_xml import DomainType
from moorage.cli.agent import show_preflight
from moorage.cli.foreground import foreground
from moorage.cli.output import command, note
from moorage.server import admin_env
from moorage.server.own_agent import own_agent
from moorage.server.service import running
from moorage.server.settings import Settings


def serve(
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="The database, images and admin.env. Default: ./moorage-data."),
    ] = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="Default: 127.0.0.1:8640.")] = None,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where agents and clients reach the service.")
    ] = None,
    database: Annotated[
        str | None, Option(metavar="URL", help="Default: SQLite, in the data folder.")
    ] = None,
    turnover_gap: Annotated[
        str | None, Option(metavar="LENGTH", help="Kept clear between leases. Default: none.")
    ] = None,
    disk_retention: Annotated[
        str | None, Option(metavar="LENGTH", help="How long a disk outlives its lease. Default: 3d.")
    ] = None,
    offline_after: Annotated[
        str | None, Option(metavar="LENGTH", help="Silence after which a host is offline. Default: 30s.")
    ] = None,
    with_agent: Annotated[
        bool, Option("--with-agent", help="Also enrol this machine, and run its agent.")
    ] = False,
    domain_type: Annotated[DomainType, Option(help="For --with-agent: qemu where KVM is missing.")] = "kvm",
    ending_notice: Annotated[
        str | None, Option(metavar="LENGTH", help="Warn this long before a lease ends. Default: 1h.")
    ] = None,
    no_show_grace: Annotated[
        str | None,
        Option(metavar="LENGTH", help="Release a lease that gets no VM in this time. Default: never."),
    ] = None,
) -> None:
    """Run the service. On a new database it writes the administrator's credentials to DIR/admin.env."""
    settings = Settings.given(
        data=data,
        listen=listen,
        public_url=public_url,
        database=database,
        turnover_gap=turnover_gap,
        disk_retention=disk_retention,
        offline_after=offline_after,
        ending_notice=ending_notice,
        no_show_grace=no_show_grace,
    )
    with foreground() as stop, running(settings) as site, ExitStack() as stack:
        if with_agent:
            show_preflight(stack.enter_context(own_agent(site, domain_type)).facts())
        note(f"Moorage is serving at {site.url}")
        note("To use it as its administrator: ", command(f"source {settings.data / admin_env.NAME}"))
        stop.wait()
