"""What `--isolated` makes of a shape: cores that the kernel isolates, and one more for the emulator's threads.

The emulator cannot use the host's other cores, as the guest's whole process lives in the isolated cgroup.
"""

from collections.abc import Collection
from dataclasses import replace

from moorage.core.capacity.pools import Amounts, Resource, nodes_of, on_node, total
from moorage.core.requests.cpu_policy import GuestCpus, Pinning
from moorage.core.requests.request import Shape


def with_emulator_core(shape: Shape, offered: Collection[Amounts]) -> Shape:
    """Return an isolated shape with a core for its emulator. `offered` is what each kind of host has.

    A guest that asks for all the isolated cores of the largest node or host gets no core besides them.
    """
    cpus = shape.cpus or GuestCpus(Pinning.DEDICATED)
    if cpus.pinning not in (Pinning.DEDICATED, Pinning.ISOLATE_THREADS):
        return shape
    if not (shape.cores or cpus.vcpus or shape.gpus or shape.devices):
        shape = replace(shape, cores=shape.numa_nodes or 1)
    pools = [{p: n for p, n in each.items() if p.resource is Resource.ISOLATED_CORES} for each in offered]
    on_hosts = [total(each, Resource.ISOLATED_CORES) for each in pools]
    on_nodes = [sum(on_node(each, node).values()) for each in pools for node in nodes_of(each)]
    threads = min((pool.threads for each in pools for pool in each), default=1)
    cores = shape.cores or -(-(cpus.vcpus or 0) // max(1, cpus.carried_by(threads)))
    if cores in (max(on_hosts, default=0), max(on_nodes, default=0)) and not cpus.isolated_emulator:
        return replace(shape, cpus=shape.cpus and replace(cpus, shared_emulator=False))
    cpus = replace(cpus, isolated_emulator=True, shared_emulator=False)
    return replace(shape, cores=shape.cores and shape.cores + 1, cpus=cpus)
