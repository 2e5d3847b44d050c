"""Putting the service together, and running it."""

import logging
import socket
import threading
from asyncio import sslproto
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

import structlog
import uvicorn
from fastapi import FastAPI

from moorage.api.app import create_app
from moorage.client.open_files import allow_many_files
from moorage.controllers.registry import controllers
from moorage.core.clock import Clock
from moorage.core.errors import Invalid, Unavailable
from moorage.openstack.compute import app as nova
from moorage.openstack.identity import app as keystone
from moorage.openstack.image import app as glance
from moorage.openstack.network import app as neutron
from moorage.openstack.orchestration import app as heat
from moorage.openstack.placement import app as placement
from moorage.openstack.reservation import app as blazar
from moorage.server import admin_env, installation, limits, observing, tls
from moorage.server.admission import Admission
from moorage.server.connections import Connection
from moorage.server.settings import Settings
from moorage.server.ticker import ticking
from moorage.server.websockets import BoundedWebSocket
from moorage.services.base.site import Site
from moorage.services.identity import accounts
from moorage.services.ledger import backdating, queue
from moorage.store.database import Store
from moorage.web import app as web
from moorage.wire import streams

SHUTDOWN_S = 3


def open_site(settings: Settings, url: str, clock: Clock | None = None, authority: str | None = None) -> Site:
    """Open the site. A new database gets its tables, administrator and `admin.env`; an older one is upgraded."""
    with _in_data_folder(settings):
        installation.upgrade(settings)
        if not (settings.database or settings.sqlite_file.exists()):
            settings.sqlite_file.touch(0o600)  # The folder may have been there, and open to all.
        store = Store(settings.database_url, clock)
        public = bool(settings.public_url)
        site = Site(store, settings.data, url, settings.policy, url_is_public=public, authority=authority)
        store.on_clock_back.append(partial(backdating.follow_clock_back, site))
        store.before_commit.append(partial(queue.offer_freed_room, site))
        accounts.found_site(site, partial(admin_env.write, site))
        admin_env.follow(site)
    return site


@contextmanager
def _in_data_folder(settings: Settings) -> Iterator[None]:
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise Invalid(
            "settings.data",
            f"Cannot use the data folder {settings.data}: {error.strerror}.",
            "Give another with --data.",
        ) from error


def compose(site: Site) -> FastAPI:
    app = create_app(site)
    keystone.mount(app, site)
    blazar.mount(app, site)
    nova.mount(app, site)
    glance.mount(app, site)
    neutron.mount(app, site)
    placement.mount(app, site)
    heat.mount(app, site)
    web.mount(app, site)
    app.add_middleware(Admission, site.policy, app.state.refusers)
    observing.install(app, site)
    return app


@contextmanager
def running(settings: Settings) -> Iterator[Site]:
    """Serve on threads of its own until the block is left."""
    allow_many_files()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(*settings.address))
        url = url_of(settings, listener.getsockname()[1])
        with _in_data_folder(settings):
            stack.enter_context(installation.occupying(settings, serving=True))
            secured = tls.prepare(settings, url)
        # Behind a proxy, clients meet the proxy's certificate.
        authority = secured.authority if secured and not settings.behind_proxy else None
        site = open_site(settings, url, authority=authority)
        certificate = secured.certificate if secured else None
        site = replace(site, replica=replace(site.replica, url=settings.replica_url, certificate=certificate))
        stack.enter_context(closing(site.store))
        with site.store.read() as db:
            # A large one takes seconds. Left to the first write, it would be read under the lock that replicas share.
            structlog.get_logger().debug("fleet.read", hosts=len(db.fleet))
        app = compose(site)
        stack.enter_context(ticking(site, controllers()))
        stack.enter_context(_serving(app, listener, secured, settings.behind_proxy))
        stack.callback(app.state.waiters.close)
        yield site


@contextmanager
def _serving(
    app: FastAPI, listener: socket.socket, secured: tls.Tls | None = None, proxies: Sequence[str] = ()
) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        http=Connection,
        log_config=None,
        access_log=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=SHUTDOWN_S,
        ssl_context_factory=(lambda *_: secured.context) if secured else None,
        proxy_headers=bool(proxies),
        forwarded_allow_ips=list(proxies),
        server_header=False,
        ws=BoundedWebSocket,
        ws_max_size=streams.MOST_MESSAGE_BYTES,
        ws_ping_interval=streams.PING_S,
        ws_ping_timeout=streams.SILENCE_S,
        ws_per_message_deflate=False,
        # Well over the stated limits, which are answered in each API's own form.
        h11_max_incomplete_event_size=4 * (limits.MOST_URL_BYTES + limits.MOST_HEADER_BYTES),
    )
    # asyncio gives each TLS connection a buffer of this size. Its own 256 KiB would be a GiB for 2,000 agents.
    sslproto.SSLProtocol.max_size = 32 * limits.KIB
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _is_news(record: logging.LogRecord) -> bool:
    """An idle TLS client does not answer a goodbye, which uvicorn takes for an error of every shutdown."""
    return not record.getMessage().startswith("Cancel 0 running task")


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise Unavailable(
            "server.cannot_listen",
            f"Cannot listen on {host}:{port}: {reason}.",
            "Stop what uses that port, or give another with --listen.",
        ) from error
    # Connections inherit this. Without it, a reply's head and body wait on each other for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(settings: Settings, port: int) -> str:
    """Return the URL that clients are sent to."""
    host = settings.address[0]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    scheme = "https" if settings.has_tls else "http"
    return settings.public_url or f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
