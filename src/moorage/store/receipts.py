"""What was answered to requests that carried an idempotency key."""

from dataclasses import dataclass

import sqlalchemy as sa

from moorage.core.clock import Instant
from moorage.store.rows import Db, Rows, metadata


@dataclass(frozen=True, slots=True)
class ReceiptRecord:
    id: str
    """A hash of the user and the key."""
    sealed: bytes
    expires_at: Instant


receipts = Rows(
    ReceiptRecord,
    sa.Table(
        "receipts",
        metadata,
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False, index=True),
    ),
)


def forget_expired(db: Db, now: Instant) -> None:
    db.connection.execute(receipts.table.delete().where(receipts.table.c.expires_at <= now))
