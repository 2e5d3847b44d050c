"""A real PostgreSQL for tests: unprivileged, in a temporary folder, on a socket of its own and no port.

def test_something(postgres):
    url = postgres.database()

The fixture's server is shared by a whole run. A test that stops one takes its own from `running_postgres`.
"""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from moorage.store.database import Store
from tests.support.processes import eventually

USER = "moorage"

# Without fsync, what is committed still outlasts a crash of the server, though not one of the machine.
SETTINGS = {
    "listen_addresses": "",
    "fsync": "off",
    "full_page_writes": "off",
    "shared_buffers": "32MB",
    "max_connections": "200",
    "dynamic_shared_memory_type": "mmap",
}


class Postgres:
    def __init__(self, programs, home):
        self.home = home
        self._programs = programs
        self._process = None
        self._numbers = itertools.count(1)
        self._has_template = False
        self._account = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
        # A locale that sorts unlike SQLite, as most servers' does.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        assert self._run("initdb", "--username=postgres", "--auth=trust", "--no-sync", *locale).wait() == 0, (
            self.log
        )

    @property
    def log(self):
        return (self.home / "log").read_text()

    def start(self):
        settings = {**SETTINGS, "unix_socket_directories": self.home}
        self._process = self._run("postgres", *(f"--{name}={value}" for name, value in settings.items()))
        eventually(self._answers, "PostgreSQL")

    def stop(self, *, crash=False):
        """With `crash` it writes nothing more, and must recover at its next start."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def url(self, name, user=USER):
        return f"postgresql://{user}@/{name}?host={self.home}&port=5432"

    def database(self, *, empty=False):
        """The URL of a new one, owned by a user without special rights. Unless `empty`, it has the tables."""
        if not (empty or self._has_template):
            self.administer(f"CREATE DATABASE tables OWNER {USER}")
            Store(self.url("tables"), time.time).close()
            self.administer("DELETE FROM revision", database="tables")
            self._has_template = True
        name = f"lab{next(self._numbers)}"
        self.administer(f"CREATE DATABASE {name} OWNER {USER} TEMPLATE {'template0' if empty else 'tables'}")
        return self.url(name)

    def drop(self, url):
        self.administer(f"DROP DATABASE {psycopg.conninfo.conninfo_to_dict(url)['dbname']} WITH (FORCE)")

    def administer(self, statement, database="postgres"):
        with psycopg.connect(self.url(database, "postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *options):
        with (self.home / "log").open("a") as log:
            command = [self._programs / program, "-D", self.home / "data", *options]
            return subprocess.Popen(
                command, cwd=self.home, env={"LC_ALL": "C"}, stdout=log, stderr=log, **self._account
            )

    def _answers(self):
        assert self._process.poll() is None, self.log
        with suppress(psycopg.OperationalError):
            return self.administer("SELECT 1")
        return None


@contextmanager
def running_postgres():
    # Debian keeps the server's programs off the path.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("needs PostgreSQL's server programs")
    # Not under pytest's own folder, which only its owner may enter. And the path of a socket must be short.
    with tempfile.TemporaryDirectory(prefix="postgres-", dir="/tmp") as home:
        server = Postgres(Path(initdb).resolve().parent, Path(home))
        try:
            server.start()
            server.administer(f"CREATE ROLE {USER} LOGIN")
            yield server
        finally:
            server.stop(crash=True)
