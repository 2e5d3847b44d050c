"""What `host test` asks a guest about its hardware, and how the answer is held against what was promised."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moorage.core.capacity.gpu_models import AMD, NVIDIA
from moorage.core.capacity.topology import Device
from moorage.core.cpulist import format_cpulist
from moorage.core.guests.commands import Script
from moorage.core.guests.layout import Cell, CpuTopology

# It waits for cloud-init, because user data may be what installs the GPUs' driver.
PROBE = Script(
    "hardware",
    """\
cloud-init status --wait > /dev/null 2>&1
cd /sys
for cpu in devices/system/cpu/cpu[0-9]*; do
    read -r socket < "$cpu/topology/physical_package_id" && read -r core < "$cpu/topology/core_id" || continue
    node=$(echo "$cpu"/node[0-9]*)
    echo "cpu ${cpu##*/cpu} $socket $core ${node##*/node}"
done
awk '/MemTotal/ {print "memory", $2, $4}' devices/system/node/node[0-9]*/meminfo
echo "crash $(cat kernel/kexec_crash_size 2> /dev/null)"
for device in bus/pci/devices/*; do
    echo pci "${device##*/}" $(cat "$device/vendor" "$device/device" "$device/numa_node")
done
ask() {
    command -v "$1" > /dev/null || return
    echo "tool $1"
    "$@" 2>&1 | sed "s/^/$1 /"
}
ask nvidia-smi -L
ask amd-smi list || ask rocm-smi --showid
true
""",
)

GPU_TOOLS = {NVIDIA: ("nvidia-smi",), AMD: ("amd-smi", "rocm-smi")}
"""By PCI vendor."""

_KERNEL_SHARE, _KERNEL_MIB = 0.04, 160
"""The most of a node that a guest's firmware and kernel keep, and so leave out of MemTotal."""
_NUMBER = "([0-9]{1,15})"


@dataclass(frozen=True, slots=True)
class HostCheck:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True, slots=True)
class Promise:
    topology: CpuTopology
    cells: Sequence[Cell]
    devices: Sequence[Device]


def judge(promise: Promise, answer: str) -> list[HostCheck]:
    """Compare a guest's answer to `PROBE` with what it was promised."""
    return [
        _cpus(promise.topology, answer),
        _nodes(promise.cells, answer),
        _memory(promise.cells, answer),
        *_devices(promise, answer),
        *_tools(promise.devices, answer),
    ]


def untested_gpus(promise: Promise, answer: str) -> list[Device]:
    """Return the GPUs for which the guest has no vendor's tool."""
    return [gpu for gpu in promise.devices if gpu.gpu and not _tool_for(gpu.vendor_id, answer)]


def _rows(answer: str, kind: str, columns: int) -> list[tuple[int, ...]]:
    pattern = f"^{kind}{f' {_NUMBER}' * columns}$"
    return [tuple(map(int, found.groups())) for found in re.finditer(pattern, answer, re.MULTILINE)]


def _compared(name: str, promised: str, seen: str, *, passed: bool) -> HostCheck:
    return HostCheck(name, passed, seen if passed else f"promised {promised}, but the guest has {seen}")


def _cpus(topology: CpuTopology, answer: str) -> HostCheck:
    cpus = _rows(answer, "cpu", 4)
    seen = (len(cpus), len({cpu[1:3] for cpu in cpus}), len({cpu[1] for cpu in cpus}))
    promised = (topology.vcpus, topology.sockets * topology.cores, topology.sockets)
    words = "vCPUs: {}, cores: {}, sockets: {}".format
    return _compared("cpus", words(*promised), words(*seen), passed=seen == promised)


def _nodes(cells: Sequence[Cell], answer: str) -> HostCheck:
    def words(nodes: dict[int, list[int]]) -> str:
        return "; ".join(f"vCPUs {format_cpulist(nodes[n])} on node {n}" for n in sorted(nodes)) or "no node"

    seen: dict[int, list[int]] = {}
    for cpu, _, _, node in sorted(_rows(answer, "cpu", 4)):
        seen.setdefault(node, []).append(cpu)
    promised = {node: sorted(cell.vcpus) for node, cell in enumerate(cells) if cell.vcpus}
    return _compared("numa", words(promised), words(seen), passed=seen == promised)


def _memory(cells: Sequence[Cell], answer: str) -> HostCheck:
    def words(nodes: dict[int, int]) -> str:
        return "; ".join(f"{nodes[n]} MiB on node {n}" for n in sorted(nodes)) or "none"

    seen = {node: kib >> 10 for node, kib in _rows(answer, "memory", 2)}
    promised = {node: cell.memory_mib for node, cell in enumerate(cells)}
    kept_mib = _KERNEL_MIB + sum(size >> 20 for (size,) in _rows(answer, "crash", 1))
    passed = seen.keys() == promised.keys() and all(
        mib * (1 - _KERNEL_SHARE) - kept_mib <= seen[node] <= mib for node, mib in promised.items()
    )
    return _compared("memory", words(promised), words(seen), passed=passed)


def _devices(promise: Promise, answer: str) -> Iterator[HostCheck]:
    """Match each device with one of the guest's by its PCI ids and node, as a guest sees no host address."""
    found = re.findall(r"^pci ([0-9a-f:.]{12}) 0x(\w{4}) 0x(\w{4}) (-?[0-9]{1,4})$", answer, re.MULTILINE)
    spare = {address: (f"{vendor}:{product}", int(node)) for address, vendor, product, node in found}
    guest_node = {cell.host_node: node for node, cell in enumerate(promise.cells)}
    ids = {device: f"{device.vendor_id}:{device.product_id}" for device in promise.devices}
    nodes = {device: None if device.node is None else guest_node.get(device.node) for device in ids}

    def take(device: Device, node: int | None) -> tuple[str, int] | None:
        alike = (at for at, seen in spare.items() if seen[0] == ids[device] and node in (None, seen[1]))
        return (address, spare.pop(address)[1]) if (address := next(alike, None)) else None

    # Those on their promised node go first, so that a device which is missing or misplaced takes no other's match.
    placed = {device: take(device, node) for device, node in nodes.items() if node is not None}
    for device, node in nodes.items():
        name, what = f"device {device.address}", device.model or ids[device]
        if not (match := placed.get(device) or take(device, None)):
            yield HostCheck(name, False, f"the guest does not see this {what}")
        else:
            seen = f"{what} at {match[0]} on {f'node {match[1]}' if match[1] >= 0 else 'no node'}"
            yield _compared(name, f"node {node}", seen, passed=node in (None, match[1]))


def _tool_for(vendor_id: str | None, answer: str) -> str | None:
    return next((tool for tool in GPU_TOOLS.get(vendor_id or "", ()) if f"\ntool {tool}\n" in answer), None)


def _tools(devices: Sequence[Device], answer: str) -> Iterator[HostCheck]:
    for vendor_id in GPU_TOOLS:
        promised = sum(device.gpu and device.vendor_id == vendor_id for device in devices)
        if promised and (tool := _tool_for(vendor_id, answer)):
            # The tools begin a GPU's lines with "GPU 0:", "GPU: 0" or "GPU[0]".
            seen = len(set(re.findall(rf"^{tool} GPU(?: |: |\[)([0-9]+)", answer, re.MULTILINE)))
            said = re.search(f"^{tool} (.{{1,200}})", answer, re.MULTILINE)
            why = f": {said[1]}" if said and not seen else ""
            yield HostCheck(tool, seen == promised, f"it sees {seen} of {promised} GPUs{why}")
