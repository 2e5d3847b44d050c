"""When VMs really ran, as their hosts reported it. Rows outlive their VMs."""

from dataclasses import dataclass

import sqlalchemy as sa

from moorage.core.clock import FOREVER, Instant
from moorage.store.rows import Db, Rows, metadata, serial


@dataclass(frozen=True, slots=True)
class RunRecord:
    claim_id: str
    user_id: str
    start: Instant
    end: Instant = FOREVER
    """Until the host reports a stop. A run never counts beyond the end of its claim."""


runs = Rows(
    RunRecord,
    sa.Table(
        "runs",
        metadata,
        serial(),
        sa.Column(
            "claim_id", sa.Text, sa.ForeignKey("claims.id", ondelete="CASCADE"), nullable=False, index=True
        ),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("end", sa.BigInteger, nullable=False),
    ),
)


def close(db: Db, claim_id: str, now: Instant) -> None:
    c = runs.table.c
    db.connection.execute(runs.table.update().where(c.claim_id == claim_id, c.end == FOREVER).values(end=now))
