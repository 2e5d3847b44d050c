"""A real libvirtd for tests, which sees private copies of /etc, /run and /var and changes nothing outside.

It runs as root in mount and network namespaces of its own, and uses no cgroup controller.
Its sockets and pid files are in a temporary folder, so any number can run at once.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.processes import eventually

PROGRAMS = ("libvirtd", "qemu-system-x86_64", "unshare")

QEMU_CONF = """
user = "root"
group = "root"
stdio_handler = "file"
cgroup_controllers = []
namespaces = []
security_driver = "none"
remember_owner = 0
"""

# libvirtd wants the account libvirt-qemu even when qemu.conf names another.
ENTER = """
set -e
for name in passwd group; do mount --bind "$1/$name" /etc/$name; done
mount --bind "$1/etc" /etc/libvirt
for name in run var/lib var/cache var/log; do mount --bind "$1/$name" /$name; done
exec libvirtd
"""


class Libvirtd:
    def __init__(self, home):
        self.home = home
        self.uri = f"qemu+unix:///system?socket={home}/run/libvirt/libvirt-sock"
        for name in ("etc", "run", "var/lib", "var/cache", "var/log"):
            (home / name).mkdir(parents=True)
        (home / "etc/qemu.conf").write_text(QEMU_CONF)
        (home / "etc/libvirtd.conf").write_text('auth_unix_rw = "none"\nauth_unix_ro = "none"\n')
        (home / "passwd").write_text("root:x:0:0::/root:/bin/sh\nlibvirt-qemu:x:64055:64055::/:/bin/false\n")
        (home / "group").write_text("root:x:0:\nkvm:x:64054:\nlibvirt-qemu:x:64055:\n")
        self._process = None

    def start(self):
        with (self.home / "libvirtd.log").open("a") as log:
            command = ["unshare", "--mount", "--net", "sh", "-c", ENTER, "sh", self.home]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(self._answers, "libvirtd")

    def stop(self):
        """Stop the daemon alone. Its guests run on."""
        if self._process:
            self._process.kill()
            self._process.wait()

    @property
    def pid(self):
        return self._process.pid

    def connect(self):
        import libvirt

        return libvirt.open(self.uri)

    def guest_pid(self, vm_id):
        return int((self.home / f"run/libvirt/qemu/moorage-{vm_id}.pid").read_text())

    def kill_guests(self):
        for pid_file in self.home.glob("run/libvirt/qemu/*.pid"):
            with suppress(OSError, ValueError):
                pid = int(pid_file.read_text())
                # A stale file's number may have gone to a process that is not ours.
                if f"guest={pid_file.stem}," in Path(f"/proc/{pid}/cmdline").read_text():
                    os.kill(pid, signal.SIGKILL)

    def _answers(self):
        import libvirt

        assert self._process.poll() is None, (self.home / "libvirtd.log").read_text()
        with suppress(libvirt.libvirtError), self.connect() as connection:
            # The first call probes QEMU, which takes seconds.
            return connection.getCapabilities()
        return None


@contextmanager
def running_libvirtd():
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")
    pytest.importorskip("libvirt")
    if os.geteuid() != 0:
        pytest.skip("a private libvirtd needs root")
    # Not under pytest's own folder: the path of a socket must be short.
    with tempfile.TemporaryDirectory(prefix="libvirtd-") as home:
        daemon = Libvirtd(Path(home))
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.stop()
            daemon.kill_guests()


@pytest.fixture(scope="session")
def libvirtd():
    with running_libvirtd() as daemon:
        yield daemon


def thread_affinities(pid):
    """The CPUs that the kernel allows each thread of a process, as (thread name, CPUs)."""
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            found.append(((task / "comm").read_text().strip(), sorted(os.sched_getaffinity(int(task.name)))))
    return found
