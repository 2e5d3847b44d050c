"""`moorage serve`."""

import gc
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from rich.text import Text
from typer import Option

from moorage.agent.domain_platform import DomainType
from moorage.cli.agent import show_preflight
from moorage.cli.foreground import LogFormat, LogLevel, foreground, notify_ready
from moorage.cli.output import JsonFlag, command, emit, say
from moorage.server import admin_env, recovery, tls
from moorage.server.own_agent import own_agent
from moorage.server.service import running, url_of
from moorage.server.settings import Settings

Config = Annotated[
    Path | None,
    Option(
        metavar="FILE", envvar="MOORAGE_CONFIG", help="Settings, in TOML. Options and variables override it."
    ),
]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The database, images and admin.env. Default: ./moorage-data.")
]
Database = Annotated[str | None, Option(metavar="URL", help="Default: SQLite, in the data folder.")]


def serve(
    config: Config = None,
    check: Annotated[bool, Option("--check", help="Only check the settings, and change nothing.")] = False,
    data: Data = None,
    listen: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT", help="Default: 127.0.0.1:8640. Beyond loopback, it needs TLS or a proxy."
        ),
    ] = None,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where agents and clients reach the service.")
    ] = None,
    tls_self_made: Annotated[
        bool | None,
        Option("--tls-self-made/--no-tls-self-made", help="Serve TLS with a certificate of its own making."),
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve TLS with this certificate and its chain, in PEM.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="Its key, unless that file holds it.")
    ] = None,
    behind_proxy: Annotated[
        list[str] | None,
        Option(metavar="ADDRESS", help="A proxy at this address or network does TLS. Needs --public-url."),
    ] = None,
    database: Database = None,
    rate_limit: Annotated[
        int | None, Option(metavar="N", help="Requests a minute for each caller; 0 for any. Default: 30000.")
    ] = None,
    turnover_gap: Annotated[
        str | None, Option(metavar="LENGTH", help="Kept clear between leases. Default: none.")
    ] = None,
    disk_retention: Annotated[
        str | None, Option(metavar="LENGTH", help="How long a disk outlives its lease. Default: 3d.")
    ] = None,
    gpu_order: Annotated[
        str | None,
        Option(
            metavar="MODEL,...",
            help="GPU models to give first, where none is asked for. Default: smallest first.",
        ),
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
    log_level: LogLevel = None,
    log_format: LogFormat = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the service. On a new database it writes the administrator's credentials to DIR/admin.env."""
    settings = Settings.given(
        config,
        data=data,
        listen=listen,
        public_url=public_url,
        tls_self_made=tls_self_made,
        tls_cert=tls_cert,
        tls_key=tls_key,
        behind_proxy=behind_proxy or None,
        database=database,
        rate_limit=rate_limit,
        turnover_gap=turnover_gap,
        disk_retention=disk_retention,
        gpu_order=gpu_order,
        offline_after=offline_after,
        ending_notice=ending_notice,
        no_show_grace=no_show_grace,
        log_level=log_level,
        log_format=log_format,
    )
    if check:
        url = url_of(settings, settings.address[1])
        tls.given(settings, url)
        emit({"url": url}, as_json, lambda _: say(f"The settings are sound. Moorage would serve at {url}"))
        return
    with (
        foreground(settings.log_level, settings.log_format) as stop,
        running(settings) as site,
        ExitStack() as stack,
    ):
        gc.freeze()  # The collector need never walk the modules again.
        sys.setswitchinterval(0.001)  # After each query, a request waits this long for every busy thread.
        if with_agent:
            show_preflight(stack.enter_context(own_agent(site, domain_type)).facts())
        say(f"Moorage is serving at {site.url}")
        if site.fingerprint:
            say("Users sign in with: ", command(f"moorage login {site.url} --fingerprint {site.fingerprint}"))
        say("To use it as its administrator: ", _sourcing(settings.data / admin_env.NAME))
        notify_ready()
        stop.wait()


def reset_admin(
    config: Config = None, data: Data = None, database: Database = None, as_json: JsonFlag = False
) -> None:
    """Give the user admin a new token and password, in DIR/admin.env. The old ones stop working.

    Run it on the service's machine, as the service's user. The service may go on running.
    """
    file = recovery.reset_admin(Settings.given(config, data=data, database=database))
    emit({"admin_env": file}, as_json, lambda _: say("To use them: ", _sourcing(file)))


def _sourcing(file: Path) -> Text:
    return command(f"source {shlex.quote(str(file))}")
