"""The one row that every write changes first, under the lock, so that revisions are in the order of commits."""

import sqlalchemy as sa

from moorage.store.rows import metadata

table = sa.Table(
    "revision",
    metadata,
    sa.Column("epoch", sa.Text, primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
    sa.Column("time", sa.BigInteger, nullable=False, server_default="0"),
)

READ = sa.select(table.c.epoch, table.c.value)
BUMP = table.update().values(value=table.c.value + 1).returning(table.c.epoch, table.c.value, table.c.time)
"""Gives the time of the write before."""
