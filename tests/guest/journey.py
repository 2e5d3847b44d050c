"""From a booking to ssh and back, with a real Debian guest on real libvirt: `make test-guest`.

It is slow under emulation, so its name keeps it out of the ordinary run. The guest's only network is a bridge
in libvirtd's own network namespace, which has no route out. The service and the command line run there too.
"""

import hashlib
import json
import os
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

from moorage.server import admin_env
from tests.support.keys import public_key
from tests.support.libvirtd import running_libvirtd
from tests.support.processes import MOORAGE, environment, eventually

RECIPE = Path(__file__).with_name("build-image.sh")
BRIDGE = "guests0"
NOTE = "written in the first lease"
USER_DATA = f"""\
#cloud-config
users: [{{name: helper}}]
ssh_authorized_keys: [{public_key(1)}]
write_files: [{{path: /etc/from-user-data, content: "user data ran"}}]
"""

pytestmark = pytest.mark.timeout(3600)
patiently = partial(eventually, timeout_s=600)


@pytest.fixture(scope="module")
def image():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moorage"
    file = cache / f"debian-{hashlib.sha256(RECIPE.read_bytes()).hexdigest()[:12]}.qcow2"
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        subprocess.run([RECIPE, file], check=True)
    return file


class Shell:
    """Runs programs in libvirtd's network namespace."""

    def __init__(self, libvirtd, folder):
        self._enter = ["nsenter", f"--net=/proc/{libvirtd.pid}/ns/net"]
        self._folder = folder
        self._began = time.monotonic()
        self.env = environment({"XDG_STATE_HOME": str(folder / "state")})
        self.spawned = []

    def run(self, *words):
        command = [*self._enter, *map(str, words)]
        return subprocess.run(command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def check(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done
        return done.stdout

    def moorage(self, line, *more):
        print(f"[{time.monotonic() - self._began:4.0f} s] moorage {line}", *more, flush=True)
        return self.check(*MOORAGE, *line.split(), *more)

    def json(self, line):
        return json.loads(self.check(*MOORAGE, *line.split(), "--json"))

    def spawn(self, *words):
        with (self._folder / f"{words[0]}.log").open("a") as log:
            command = [*self._enter, *MOORAGE, *map(str, words)]
            self.spawned.append(subprocess.Popen(command, env=self.env, stdout=log, stderr=log))

    def stop_all(self):
        while self.spawned:
            process = self.spawned.pop()
            process.terminate()
            process.wait()


@pytest.fixture
def libvirtd():
    with running_libvirtd() as daemon:
        yield daemon


@pytest.fixture
def shell(libvirtd, tmp_path):
    shell = Shell(libvirtd, tmp_path)
    shell.check("ip", "link", "set", "lo", "up")
    shell.check("ip", "link", "add", BRIDGE, "up", "type", "bridge")
    shell.check("ip", "address", "add", "192.0.2.1/24", "dev", BRIDGE)
    assert shell.check("ip", "route", "show", "default") == ""
    yield shell
    shell.stop_all()


def open_site(shell, libvirtd, folder, *, joining=False):
    shell.spawn("serve", "--data", folder / "data", "--listen", "127.0.0.1:8765")
    patiently((folder / "data/admin.env").exists, "the service to start")
    shell.env |= admin_env.read(folder / "data")
    patiently(lambda: shell.run(*MOORAGE, "whoami").returncode == 0, "the service to answer")
    join = ["--join", shell.json("host invite")["token"], "--name", "real"] if joining else []
    shell.spawn(
        "agent", "--data", folder / "agent", "--domain-type", "qemu", "--connect", libvirtd.uri, *join
    )
    patiently(lambda: any(host["online"] for host in shell.json("host list")), "the host to join")


def new_key(shell, file):
    shell.check("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", file.name, "-f", file)
    shell.moorage("key add", f"{file}.pub")
    return ["-i", file, "-oIdentitiesOnly=yes", "-oBatchMode=yes"]


def test_a_booked_guest_is_reached_by_ssh_and_its_disk_outlives_the_lease(image, libvirtd, shell, tmp_path):
    def ssh(key, command):
        return shell.moorage("vm ssh --timeout 20m train", *key, command)

    open_site(shell, libvirtd, tmp_path, joining=True)
    (tmp_path / "user-data").write_text(USER_DATA)
    shell.moorage("image add debian", image)
    shell.moorage(f"network add lab --bridge {BRIDGE} --subnet 192.0.2.0/24 --range 192.0.2.10-192.0.2.19")
    first_key = new_key(shell, tmp_path / "first")
    shape = "--cores 1 --memory 768M --disk 3G"
    shell.moorage(f"book train {shape} --for 1h --image debian --wait --user-data", tmp_path / "user-data")

    lscpu = ssh(first_key, "lscpu")
    print(lscpu)
    vm = shell.json("vm show train")
    seen = {name: value.strip() for name, _, value in (line.partition(":") for line in lscpu.splitlines())}
    assert [
        seen[name] for name in ("Socket(s)", "Core(s) per socket", "Thread(s) per core", "NUMA node(s)")
    ] == [
        *(str(vm["topology"][part]) for part in ("sockets", "cores", "threads")),
        str(len(vm["cells"])),
    ]
    facts = (
        "whoami; hostname; cat /etc/from-user-data; echo; lsblk -dno SIZE /dev/vda; df -BG --output=size /"
    )
    assert ssh(first_key, facts).split("\n")[:-1] == [
        "debian",
        "train",
        "user data ran",
        "  3G",
        "1G-blocks",
        "       3G",
    ]
    assert vm["address"] == "192.0.2.10"
    assert "Cloud-init" in shell.moorage("vm log train")

    # The guest runs on while all that manages it restarts.
    boot_id = ssh(first_key, "cat /proc/sys/kernel/random/boot_id")
    shell.stop_all()
    open_site(shell, libvirtd, tmp_path)
    assert ssh(first_key, f"cat /proc/sys/kernel/random/boot_id; echo {NOTE} > note") == boot_id

    second_key = new_key(shell, tmp_path / "second")
    shell.moorage("key remove first")
    shell.moorage("lease shorten train --until +70s")
    patiently(lambda: shell.json("lease show train")["state"] == "ended", "the lease to end")
    assert (shell.json("vm show train")["vcpus"], "Power down" in shell.moorage("vm log train")) == ([], True)

    shell.moorage("book again --resume train --for 1h --wait")
    note = ssh(second_key, "cat note")
    print(f"read after resuming: {note}")
    assert note == f"{NOTE}\n"
    assert shell.json("vm show train")["ports"] == vm["ports"]
    refused = shell.run(*MOORAGE, "vm", "ssh", "train", *first_key, "true")
    assert (refused.returncode, "Permission denied" in refused.stderr) == (255, True)

    shell.moorage("image add debian-uefi --firmware uefi", image)
    shell.moorage("vm rebuild train --image debian-uefi --yes --wait")
    assert ssh(second_key, "ls; ls -d /sys/firmware/efi") == "/sys/firmware/efi\n"
    shell.moorage("doctor")
