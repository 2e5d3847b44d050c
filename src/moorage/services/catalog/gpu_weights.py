"""Setting and listing the weights of GPU models."""

from moorage.core.ledger.gpu_weights import ONE
from moorage.services.base.access import Caller
from moorage.services.base.site import Site
from moorage.services.catalog import privacy
from moorage.store.gpu_weights import WeightRecord, gpu_weights, model_names
from moorage.store.transactions import Reader, Writer
from moorage.wire.usage import GpuWeight, GpuWeightChange


def list_weights(site: Site, caller: Caller) -> list[GpuWeight]:
    """List each model that the fleet has or that has a weight, unless models are private."""
    with site.store.read() as db:
        return [] if privacy.hidden_from(db, caller).gpu_models else list(_views(db).values())


def set_weight(site: Site, caller: Caller, model: str, change: GpuWeightChange) -> GpuWeight:
    caller.require_admin("set the weight of a GPU model")
    with site.store.write(caller.name) as tx:
        known = _views(tx).get(model.casefold())
        name = known.name if known else model
        put(tx, name, None if change.weight == 1 else change.weight)
        return GpuWeight(name=name, weight=change.weight, in_fleet=bool(known and known.in_fleet))


def put(tx: Writer, model: str, weight: float | None) -> None:
    """Give a model a weight, or take its weight away. Names are compared without regard to case."""
    old = [row for row in gpu_weights.find(tx) if row.model.casefold() == model.casefold()]
    new = [] if weight is None else [WeightRecord(model, round(weight * ONE))]
    if new != old:
        tx.eased_limits = True
        gpu_weights.delete(tx, model=[row.model for row in old])
        gpu_weights.add(tx, *new)
        message = f"An hour of {model} now counts as {1 if weight is None else weight:g} GPU-hours."
        tx.record("gpu_weight.set", model, message, weight=weight)


def every(db: Reader) -> dict[str, float]:
    """Return the weights that are set, by model."""
    return {row.model: row.hundredths / ONE for row in gpu_weights.find(db)}


def in_fleet(db: Reader) -> dict[str, str]:
    """Return the names of the fleet's models, by those names in lower case."""
    return {name.casefold(): name for name in model_names(db).values()}


def _views(db: Reader) -> dict[str, GpuWeight]:
    present = in_fleet(db)
    found = {key: GpuWeight(name=name, weight=1, in_fleet=True) for key, name in present.items()}
    for name, weight in every(db).items():
        key = name.casefold()
        found[key] = GpuWeight(name=present.get(key, name), weight=weight, in_fleet=key in present)
    return found
