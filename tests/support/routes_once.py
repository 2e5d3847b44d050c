"""Let every lab of a process share FastAPI's analysis of the routes, which would be a third of a test's time.

FastAPI analyses a router's routes once for each inclusion. They hold nothing of a site, which they get from the
request, so the first inclusion can serve each later app. Tests with real processes run without this.
"""

from fastapi import APIRouter

_include = APIRouter.include_router
_first = {}


def _include_once(self, router, **options):
    _include(self, router, **options)
    dependencies = [each.dependency for each in (*self.dependencies, *(options.get("dependencies") or ()))]
    key = (id(router), self.prefix, options.get("prefix"), *dependencies)
    self.routes[-1] = _first.setdefault(key, self.routes[-1])


def install():
    APIRouter.include_router = _include_once
