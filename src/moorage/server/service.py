"""Putting the service together, and running it."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import uvicorn
from fastapi import FastAPI

from moorage.api.app import create_app
from moorage.controllers.roster import roster
from moorage.core.clock import Clock
from moorage.core.errors import Invalid, Unavailable
from moorage.openstack.compute import app as nova
from moorage.openstack.identity import app as keystone
from moorage.openstack.image import app as glance
from moorage.openstack.network import app as neutron
from moorage.openstack.orchestration import app as heat
from moorage.openstack.placement import app as placement
from moorage.openstack.reservation import app as blazar
from moorage.server import admin_env
from moorage.server.settings import Settings
from moorage.server.ticker import ticking
from moorage.services import identity
from moorage.services.site import Site
from moorage.store.database import Store
from moorage.web import app as web

SHUTDOWN_S = 3


def open_site(settings: Settings, url: str, clock: Clock = time.time) -> Site:
    """A new database gets its tables, its administrator and `admin.env`."""
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        store = Store(settings.database_url, clock)
        site = Site(store, settings.data, url, settings.policy, url_is_public=bool(settings.public_url))
        identity.found_site(site, partial(admin_env.write, settings.data, url))
        admin_env.follow(settings.data, url)
    except OSError as error:
        raise Invalid(
            "settings.data",
            f"Cannot use the data folder {settings.data}: {error.strerror}.",
            "Give another with --data.",
        ) from error
    return site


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
    return app


@contextmanager
def running(settings: Settings) -> Iterator[Site]:
    """Serve on threads of its own until the block is left."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(*settings.address))
        site = open_site(settings, (settings.public_url or _url_of(listener)).rstrip("/"))
        stack.enter_context(closing(site.store))
        app = compose(site)
        stack.enter_context(ticking(site, roster()))
        stack.enter_context(_serving(app, listener))
        stack.callback(app.state.doorbells.close)
        yield site


@contextmanager
def _serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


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


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
