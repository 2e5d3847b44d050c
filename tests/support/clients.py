"""OpenStack's side of the service: the stock clients against real processes, and plain HTTP against a `Lab`."""

import json
import shlex
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from moorage.server import admin_env
from tests.support import peers


@dataclass(frozen=True)
class Shell:
    """Runs a line, such as `openstack server list`, after only sourcing `admin.env` in the folder `data`."""

    data: Path
    env: dict = field(default_factory=dict)
    """Set after the file is sourced."""

    def as_user(self, name, password, project):
        login = {"OS_USERNAME": name, "OS_PASSWORD": password, "OS_PROJECT_NAME": project}
        return replace(self, env={**self.env, **login})

    def run(self, line):
        exports = "".join(f"export {name}={shlex.quote(str(value))}; " for name, value in self.env.items())
        script = f"source {shlex.quote(str(self.data / admin_env.NAME))}; {exports}{line}"
        # The clients keep an index of entry points in the user's cache.
        env = peers.environment({"XDG_CACHE_HOME": str(self.data.parent / "client-cache")})
        return subprocess.run(
            ["bash", "-c", script],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    def text(self, line):
        done = self.run(line)
        assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def json(self, line):
        """Blazar's create commands print a line of prose first."""
        lines = self.text(f"{line} -f json").splitlines()
        start = next(i for i, text in enumerate(lines) if text.startswith(("{", "[")))
        return json.loads("\n".join(lines[start:]))

    def error(self, line):
        done = self.run(line)
        assert done.returncode != 0, f"{line}\n{done.stdout}"
        return done.stdout + done.stderr


class Service:
    """One OpenStack service of a `Lab`, as one person: `Service(lab, "/reservation/v1").get("/leases")`."""

    def __init__(self, person, prefix, headers=None):
        self._http = lambda: person.lab.http
        self._prefix = prefix
        self._headers = {"X-Auth-Token": person.token, **(headers or {})}

    def send(self, method, route, body=None, **extra):
        """The whole reply, whatever its status."""
        return self._http().request(method, self._prefix + route, json=body, headers=self._headers, **extra)

    def call(self, method, route, body=None, **extra):
        reply = self.send(method, route, body, **extra)
        assert reply.is_success, f"{reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def get(self, route, **query):
        return self.call("GET", route, params=query)

    def post(self, route, **body):
        return self.call("POST", route, body)

    def put(self, route, **body):
        return self.call("PUT", route, body)

    def delete(self, route):
        return self.call("DELETE", route)
