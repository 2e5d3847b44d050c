"""What must be true after any fault, judged from what clients were told and what hypervisors ran."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    orders: list
    runs: list
    quota_gpus: int
    recorded: list
    """The name and id of each lease that the service lists and each allocation that it logged, ended or not."""
    live: set
    """The ids of those that hold their hardware now."""
    complaints: list
    """The doctor's violations, VMs that failed, tracebacks in logs, and answers that no fault excuses."""


def findings(evidence):
    """By rule. A sound run has none."""
    found = {rule.__name__: list(rule(evidence)) for rule in RULES}
    return {rule: texts for rule, texts in found.items() if texts}


def lost(evidence):
    recorded = set(evidence.recorded)
    for order in evidence.orders:
        if order.id and (order.name, order.id) not in recorded:
            yield f"{order.name} was acknowledged, and is not on record"
        elif order.kept and order.id not in evidence.live:
            yield f"{order.name} was never released, and holds nothing"


def booked_twice(evidence):
    counts = Counter(name for name, _ in evidence.recorded)
    for order in evidence.orders:
        if counts[order.name] > bool(order.id):
            yield f"{order.name} was {'booked' if order.id else 'refused'}, and has {counts[order.name]} records"


def left_over(evidence):
    running = {run.name for run in evidence.runs if run.until == math.inf}
    for order in evidence.orders:
        if not order.kept and (order.id in evidence.live or order.name in running):
            yield f"{order.name} is over, and still holds hardware"


def not_run_once(evidence):
    """No VM is ever rebooted here, and a killed agent leaves its guests running."""
    counts = Counter(run.name for run in evidence.runs)
    yield from (f"{name} was started {count} times" for name, count in counts.items() if count > 1)
    running = {run.name for run in evidence.runs if run.until == math.inf}
    for order in evidence.orders:
        if order.kept and order.has_vm and order.name not in running:
            yield f"{order.name} is booked, and its VM does not run"


def held_twice(evidence):
    holds = defaultdict(list)
    for run in evidence.runs:
        for unit in run.units:
            holds[run.host, unit].append(run)
    for order in evidence.orders:
        if order.id and order.card:
            holds[order.card].append(order)
    for (host, unit), holders in holds.items():
        for one, other in itertools.pairwise(sorted(holders, key=lambda holder: holder.since)):
            if other.since < one.until:
                yield f"{one.name} and {other.name} both held {unit} of {host}"


def over_quota(evidence):
    held = [order for order in evidence.orders if order.since < order.until]
    for order in held:
        gpus = sum(o.gpus for o in held if o.project == order.project and o.since <= order.since < o.until)
        if gpus > evidence.quota_gpus:
            yield f"{order.name} took {order.project} to {gpus} GPUs"


def complaints(evidence):
    return evidence.complaints


RULES = (lost, booked_twice, left_over, not_run_once, held_twice, over_quota, complaints)
