"""libvirt's domain XML: written from a layout, and read back for what a domain holds. No I/O."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from moorage.agent.disks import VmFiles
from moorage.agent.hypervisor import Holding
from moorage.core.cpulist import format_cpulist, parse_cpulist
from moorage.core.layout import Layout, Passthrough
from moorage.wire.agent import DesiredVm

DomainType = Literal["kvm", "qemu"]

NAMESPACE = "urn:moorage:domain:1"
LEAST_MMIO_GIB = 32
"""What QEMU gives 64-bit BARs when it is not told."""

_MOST_XAPIC_VCPUS = 255
_PCI_BUSES = 256
_PCI_FUNCTIONS = 8

ElementTree.register_namespace("moorage", NAMESPACE)


@dataclass(frozen=True, slots=True)
class Platform:
    """What the XML depends on besides the layout."""

    domain_type: DomainType = "kvm"
    amd: bool = False
    mmio_gib: int = LEAST_MMIO_GIB
    partition: str | None = None
    """The cgroup to start in, as libvirt names it, where that is not the default."""


@dataclass(frozen=True, slots=True)
class Mark:
    """The metadata by which an agent knows its own domains."""

    owner: str
    vm_id: str
    boot: int


@dataclass(frozen=True, slots=True)
class Description:
    name: str
    mark: Mark | None
    holding: Holding


def domain_uuid(owner: str, vm_id: str) -> str:
    return str(uuid.uuid5(uuid.UUID(owner), vm_id))


def domain_xml(owner: str, vm: DesiredVm, layout: Layout, files: VmFiles, platform: Platform) -> str:
    mark = _tag(f"{{{NAMESPACE}}}vm", owner=owner, id=vm.id, boot=vm.boot, shared=int(layout.shared))
    features = _tag("features", _tag("acpi"), _tag("apic"))
    devices = _tag("devices", *_own_devices(vm, files), *passthrough_elements(layout, platform))
    if layout.topology.vcpus > _MOST_XAPIC_VCPUS:
        # Interrupts reach further CPUs only through remapping, which needs an IOMMU in the guest.
        features.append(_tag("ioapic", driver="qemu"))
        remapping = _tag("driver", intremap="on", eim="on", caching_mode="on")
        devices.append(_tag("iommu", remapping, model="intel"))
    domain = _tag(
        "domain",
        _tag("name", f"moorage-{vm.id}"),
        _tag("uuid", domain_uuid(owner, vm.id)),
        _tag("title", vm.name),
        _tag("metadata", mark),
        *pinning_elements(layout, platform),
        *([_tag("resource", _tag("partition", platform.partition))] if platform.partition else []),
        _tag("os", _tag("type", "hvm", arch="x86_64", machine="q35")),
        features,
        _tag("clock", offset="utc"),
        devices,
        type=platform.domain_type,
    )
    return as_text([domain])


def as_text(elements: Iterable[Element]) -> str:
    texts = []
    for element in elements:
        ElementTree.indent(element)
        texts.append(ElementTree.tostring(element, encoding="unicode"))
    return "\n".join(texts)


def pinning_elements(layout: Layout, platform: Platform) -> list[Element]:
    """The children of `<domain>` that size a guest and tie its vCPUs and memory to the host."""
    pins = [_tag("vcpupin", vcpu=vcpu.id, cpuset=format_cpulist(vcpu.cpus)) for vcpu in layout.vcpus]
    if layout.emulator_cpus:
        pins.append(_tag("emulatorpin", cpuset=format_cpulist(layout.emulator_cpus)))
    nodes = [cell.host_node for cell in layout.cells]
    elements = [
        _tag("memory", str(layout.memory_mib), unit="MiB"),
        _tag("vcpu", str(layout.topology.vcpus), placement="static"),
        _tag("cputune", *pins),
        _tag(
            "numatune",
            _tag("memory", mode="strict", nodeset=format_cpulist(nodes)),
            *(_tag("memnode", cellid=cell, mode="strict", nodeset=node) for cell, node in enumerate(nodes)),
        ),
        _cpu(layout, platform),
    ]
    if layout.page_size_kib:
        page = _tag("page", size=layout.page_size_kib, unit="KiB")
        # Any other source needs a hugetlbfs mount of this size, and hosts have one only for their default.
        elements.append(_tag("memoryBacking", _tag("hugepages", page), _tag("source", type="memfd")))
    return elements


def _cpu(layout: Layout, platform: Platform) -> Element:
    shape = layout.topology
    cells = (
        _tag("cell", id=index, cpus=format_cpulist(cell.vcpus), memory=cell.memory_mib, unit="MiB")
        for index, cell in enumerate(layout.cells)
    )
    parts = [
        _tag("topology", sockets=shape.sockets, cores=shape.cores, threads=shape.threads),
        _tag("numa", *cells),
    ]
    if platform.domain_type == "qemu":
        # The default emulated model hides SMT siblings from the guest.
        return _tag("cpu", _tag("model", "Nehalem"), *parts, mode="custom", check="none")
    if platform.amd and shape.threads > 1:
        # So does an AMD host's own model, without this.
        parts.append(_tag("feature", policy="require", name="topoext"))
    # Large memory and large BARs lie beyond QEMU's default of 40 address bits.
    return _tag("cpu", *parts, _tag("maxphysaddr", mode="passthrough"), mode="host-passthrough")


def _own_devices(vm: DesiredVm, files: VmFiles) -> list[Element]:
    # The empty <backingStore> ends the chain, so no image can make QEMU open another file of the host.
    image = _tag(
        "backingStore",
        _tag("format", type=vm.image.format),
        _tag("source", file=files.image),
        _tag("backingStore"),
        type="file",
    )
    disk = _tag(
        "disk",
        _tag("driver", name="qemu", type="qcow2", discard="unmap"),
        _tag("source", file=files.disk),
        image,
        _tag("target", dev="vda", bus="virtio"),
        type="file",
        device="disk",
    )
    return [
        disk,
        _tag("serial", _tag("source", path=files.console, append="on"), type="file"),
        _tag("rng", _tag("backend", "/dev/urandom", model="random"), model="virtio"),
        _tag("controller", type="usb", model="none"),
        _tag("memballoon", model="none"),
    ]


def passthrough_elements(layout: Layout, platform: Platform) -> list[Element]:
    """The children of `<devices>` that give a guest its PCI devices, each card in a root port of its own.

    A guest learns a device's NUMA node only from the expander bus above it, so each cell gets one.
    """
    if not layout.devices:
        return []
    cell_of = {cell.host_node: index for index, cell in enumerate(layout.cells)}
    cards: dict[int | None, dict[str, list[Passthrough]]] = {}
    for device in sorted(layout.devices, key=lambda device: device.address):
        cell = None if device.node is None else cell_of.get(device.node)
        cards.setdefault(cell, {}).setdefault(device.address.rpartition(".")[0], []).append(device)
    indexes = count()
    hole = _tag("pcihole64", str(platform.mmio_gib << 20), unit="KiB")
    elements = [_controller("pcie-root", next(indexes), hole)]
    bus_number = _PCI_BUSES
    for cell, by_slot in cards.items():
        expander = None
        if cell is not None:
            # An expander owns the bus numbers from its own up to the next one's: one more for each port.
            bus_number -= 1 + len(by_slot)
            expander = next(indexes)
            target = _tag("target", _tag("node", str(cell)), busNr=bus_number)
            elements.append(_controller("pcie-expander-bus", expander, target))
        for position, card in enumerate(by_slot.values()):
            port = next(indexes)
            place = [] if expander is None else [_address(expander, *divmod(position, _PCI_FUNCTIONS))]
            elements += [_controller("pcie-root-port", port, *place), *_hostdevs(card, port)]
    return elements


def _hostdevs(card: Sequence[Passthrough], port: int) -> Iterator[Element]:
    """Functions keep their numbers, unless there is no function 0, without which a guest sees no card."""
    whole = card[0].address.endswith(".0")
    for position, device in enumerate(card):
        domain, bus, slot, function = (f"0x{part}" for part in device.address.replace(".", ":").split(":"))
        yield _tag(
            "hostdev",
            _tag("driver", name="vfio"),
            _tag("source", _tag("address", domain=domain, bus=bus, slot=slot, function=function)),
            _address(port, 0, int(function, 16) if whole else position, multifunction=len(card) > 1),
            mode="subsystem",
            type="pci",
            managed="yes" if device.managed else "no",
        )


def _controller(model: str, index: int, *children: Element) -> Element:
    return _tag("controller", *children, type="pci", index=index, model=model)


def _address(bus: int, slot: int, function: int, *, multifunction: bool = True) -> Element:
    address = _tag("address", type="pci", domain=0, bus=hex(bus), slot=hex(slot), function=hex(function))
    if multifunction and function == 0:
        address.set("multifunction", "on")
    return address


def _tag(tag: str, /, *content: Element | str, **attributes: object) -> Element:
    element = Element(tag, {name: str(value) for name, value in attributes.items()})
    element.extend(part for part in content if isinstance(part, Element))
    element.text = "".join(part for part in content if isinstance(part, str))
    return element


def describe(xml: str) -> Description:
    """Read any domain's XML, as libvirt prints it."""
    domain = ElementTree.fromstring(xml)
    ours = domain.find(f"metadata/{{{NAMESPACE}}}vm")
    fields = {} if ours is None else ours.attrib
    mark = None
    if {"owner", "id"} <= fields.keys() and fields.get("boot", "").isdecimal():
        mark = Mark(fields["owner"], fields["id"], int(fields["boot"]))
    pins = domain.findall("cputune/vcpupin")
    if len(pins) < int(domain.findtext("vcpu", "1")):
        pins += domain.findall("vcpu[@cpuset]")
    sources = [
        *domain.iterfind("devices/hostdev[@type='pci']/source/address"),
        *domain.iterfind("devices/interface[@type='hostdev']/source/address[@type='pci']"),
    ]
    holding = Holding(
        cpus=frozenset(cpu for pin in pins for cpu in parse_cpulist(pin.attrib["cpuset"])),
        devices=frozenset(map(_host_address, sources)),
        shared=fields.get("shared") == "1",
    )
    return Description(domain.findtext("name", ""), mark, holding)


def _host_address(address: Element) -> str:
    parts = (int(address.get(part, "0"), 0) for part in ("domain", "bus", "slot", "function"))
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)
