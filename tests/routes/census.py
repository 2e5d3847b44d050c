"""Every route that the service has, read from the application itself."""

import re

from fastapi.routing import iter_route_contexts
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from moorage.openstack.placement import app as placement


def shape(method, path):
    """What two spellings of one route have in common."""
    return f"{method} {re.sub(r'{[^}]*}', '*', path.partition('?')[0])}"


def routes_of(app, prefix=""):
    """An application of a kind that is not known here raises, so that no route can hide in one."""
    if isinstance(app, StaticFiles):
        return {shape("GET", prefix + "/*")}
    if isinstance(app, placement.PlacementApi):
        below = {
            shape(route.method, placement.PREFIX + route.path) for _, some in app._paths for route in some
        }
        return {shape("GET", placement.PREFIX), *below}
    if not isinstance(app, Starlette):
        return routes_of(app.service if hasattr(app, "service") else app.app, prefix)
    found = set()
    for route in iter_route_contexts(app.routes):
        if isinstance(route.original_route, Mount):
            found |= routes_of(route.app, prefix + route.path)
        elif route.methods:
            # Starlette adds a HEAD to each GET, which runs the same function.
            found |= {
                shape(method, prefix + route.path)
                for method in route.methods
                if method != "HEAD" or len(route.methods) == 1
            }
        else:
            found |= routes_of(route.endpoint, prefix)
    return found
