"""What is remembered about each host's devices, and the aliases by which devices are asked for."""

from dataclasses import dataclass

import sqlalchemy as sa

from moorage.core.aliases import Affinity, Alias, Selector
from moorage.core.device_state import UNTOUCHED, DeviceState
from moorage.store.rows import Choice, Db, Json, Rows, metadata


@dataclass(frozen=True, slots=True)
class DeviceRecord:
    host_id: int
    state: DeviceState


host_devices = Rows(
    DeviceRecord,
    sa.Table(
        "host_devices",
        metadata,
        sa.Column("host_id", sa.Integer, sa.ForeignKey("hosts.id"), primary_key=True),
        sa.Column("state", Json(DeviceState, shared=True), nullable=False),
    ),
    key="host_id",
)

aliases = Rows(
    Alias,
    sa.Table(
        "aliases",
        metadata,
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("any_of", Json(tuple[Selector, ...]), nullable=False),
        sa.Column("numa_policy", Choice(Affinity), nullable=False),
    ),
    key="name",
)


def put_state(db: Db, host_id: int, state: DeviceState) -> None:
    """Most hosts have nothing to remember, and no row."""
    host_devices.delete(db, host_id=host_id)
    if state != UNTOUCHED:
        host_devices.add(db, DeviceRecord(host_id, state))
