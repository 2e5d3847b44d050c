"""What Blazar's API keeps beside a lease and its reservations, and the queries that list many at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from moorage.core.claims import ClaimState, Purpose
from moorage.core.clock import HOUR
from moorage.core.orders import Order
from moorage.store.claims import claims
from moorage.store.leases import LeaseState, leases, reservations
from moorage.store.rows import Db, Json, Rows, metadata

DEFAULT_WARNING_S = HOUR


@dataclass(frozen=True, slots=True)
class ListingRecord:
    """A lease without one has the defaults."""

    lease_id: str
    warning_s: int = DEFAULT_WARNING_S
    """How long before the end its before-end event lies."""
    deleted: bool = False


@dataclass(frozen=True, slots=True)
class OrderRecord:
    reservation_id: str
    terms: Order


@dataclass(frozen=True, slots=True)
class EnrolmentRecord:
    """A host that `host-create` has added. One that joined as reservable is in the pool without it."""

    host_id: int


enrolments = Rows(
    EnrolmentRecord,
    sa.Table(
        "pool_enrolments",
        metadata,
        sa.Column("host_id", sa.Integer, sa.ForeignKey("hosts.id"), primary_key=True, autoincrement=False),
    ),
    key="host_id",
)

listings = Rows(
    ListingRecord,
    sa.Table(
        "lease_listings",
        metadata,
        sa.Column("lease_id", sa.Text, sa.ForeignKey("leases.id"), primary_key=True),
        sa.Column("warning_s", sa.BigInteger, nullable=False),
        sa.Column("deleted", sa.Boolean, nullable=False),
    ),
    key="lease_id",
)

orders = Rows(
    OrderRecord,
    sa.Table(
        "reservation_orders",
        metadata,
        sa.Column("reservation_id", sa.Text, sa.ForeignKey("reservations.id"), primary_key=True),
        sa.Column("terms", Json(Order, shared=True), nullable=False),
    ),
    key="reservation_id",
)

_lease, _reservation, _claim = leases.table.c, reservations.table.c, claims.table.c
_listing, _order = listings.table.c, orders.table.c
_SEATS = sa.join(claims.table, leases.table)

Only = Mapping[str, Any]
"""Conditions on the lease's columns, as `Rows.find` takes them."""


def put_listing(db: Db, listing: ListingRecord) -> None:
    listings.delete(db, lease_id=listing.lease_id)
    listings.add(db, listing)


def put_order(db: Db, reservation_id: str, order: Order) -> None:
    orders.delete(db, reservation_id=reservation_id)
    orders.add(db, OrderRecord(reservation_id, order))


def listed_leases(db: Db, only: Only) -> Iterable[Sequence[Any]]:
    """The fields of each `LeaseRecord` that is not deleted, then its warning."""
    query = leases.select.add_columns(sa.func.coalesce(_listing.warning_s, DEFAULT_WARNING_S))
    query = query.outerjoin(listings.table).where(_listing.deleted.is_not(True), *_where(only))
    return db.connection.execute(query.order_by(_lease.seq))


def ordered_reservations(db: Db, only: Only) -> Iterable[Sequence[Any]]:
    """The fields of each `ReservationRecord`, then its order if it has one."""
    query = reservations.select.add_columns(_order.terms).join(leases.table).outerjoin(orders.table)
    return db.connection.execute(query.where(*_where(only)).order_by(_reservation.seq))


def unordered_shares(db: Db, only: Only) -> Iterable[Sequence[Any]]:
    """Reservation, amounts and promise of each seat on part of a host whose reservation has no order."""
    ordered = sa.exists().where(_order.reservation_id == _claim.reservation_id)
    query = sa.select(_claim.reservation_id, _claim.amounts, _claim.promise).select_from(_SEATS)
    query = query.where(_claim.purpose == Purpose.LEASE, ~_claim.exclusive, ~ordered, *_where(only))
    return db.connection.execute(query.order_by(_claim.seq))


def eventful_seats(db: Db, only: Only) -> Iterable[Sequence[Any]]:
    """Reservation, trouble and length of each seat that is in trouble, or that an active lease has given up."""
    given_up = sa.and_(
        _lease.state == LeaseState.ACTIVE, _claim.state == ClaimState.RELEASED, _claim.start < _claim.end
    )
    query = sa.select(_claim.reservation_id, _claim.trouble, _claim.end - _claim.start).select_from(_SEATS)
    eventful = sa.or_(_claim.trouble.is_not(None), given_up)
    return db.connection.execute(query.where(_claim.purpose == Purpose.LEASE, eventful, *_where(only)))


def unstarted_leases(db: Db, only: Only) -> set[str]:
    """Those that are over, and of whose seats none was ever held."""
    query = sa.select(_lease.id).select_from(_SEATS)
    query = query.where(_lease.state == LeaseState.ENDED, _claim.purpose == Purpose.LEASE, *_where(only))
    unheld = sa.func.max(_claim.end - _claim.start) == 0
    return set(db.connection.scalars(query.group_by(_lease.id).having(unheld)))


def _where(only: Only) -> list[sa.ColumnElement[bool]]:
    return [
        _lease[name].in_(value) if isinstance(value, tuple) else _lease[name] == value
        for name, value in only.items()
    ]
