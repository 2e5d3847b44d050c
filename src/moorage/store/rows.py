"""A table and the frozen record that its rows are read as."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from typing import Any, Generic, Protocol, TypeVar

import msgspec
import sqlalchemy as sa

T = TypeVar("T")

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    }
)

_MOST_PARAMETERS = 10_000


class Db(Protocol):
    """An open transaction."""

    connection: sa.Connection


def serial(name: str = "seq") -> sa.Column[int]:
    """A primary key that counts up, and so keeps the order in which rows were added."""
    return sa.Column(name, sa.Integer, primary_key=True)


class Json(sa.TypeDecorator[Any]):
    """A typed value, kept as JSON text. With `shared`, equal texts are read as one object."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, kind: Any, shared: bool = False) -> None:
        super().__init__()
        self.kind, self.shared = kind, shared
        decode = msgspec.json.Decoder(kind).decode
        self._decode = functools.lru_cache(maxsize=16_384)(decode) if shared else decode

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else self._decode(value)


class Choice(sa.TypeDecorator[StrEnum]):
    """A `StrEnum`, kept as its value, so that a new member needs no migration."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, kind: type[StrEnum]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: StrEnum | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> StrEnum | None:
        return None if value is None else self.kind(value)


class Rows(Generic[T]):
    """Keyword conditions test equality, or membership when the value is a list, set or tuple."""

    def __init__(self, record: type[T], table: sa.Table, key: str = "id") -> None:
        self.record: Callable[..., T] = record
        self.table, self.key = table, key
        self._fields = [field.name for field in dataclasses.fields(record)]  # type: ignore[arg-type]
        self.select = sa.select(*(table.c[name] for name in self._fields))
        self._order = list(table.primary_key)

    def fetch(self, db: Db, query: sa.Select[Any]) -> list[T]:
        return [self.record(*row) for row in db.connection.execute(query)]

    def find(self, db: Db, **conditions: object) -> list[T]:
        """In the order of the primary key; with a very long list of values, within each part of it."""
        for name, values in conditions.items():
            if _is_many(values) and len(many := list(values)) > _MOST_PARAMETERS:  # type: ignore[call-overload]
                parts = (many[i : i + _MOST_PARAMETERS] for i in range(0, len(many), _MOST_PARAMETERS))
                return [record for part in parts for record in self.find(db, **{**conditions, name: part})]
        return self.fetch(db, self.select.where(*self._where(conditions)).order_by(*self._order))

    def first(self, db: Db, **conditions: object) -> T | None:
        found = self.fetch(db, self.select.where(*self._where(conditions)).order_by(*self._order).limit(1))
        return found[0] if found else None

    def get(self, db: Db, key: object) -> T:
        """For a key that another row vouches for."""
        (record,) = self.fetch(db, self.select.where(self.table.c[self.key] == key))
        return record

    def by_key(self, db: Db, keys: Collection[object]) -> dict[Any, T]:
        return {getattr(record, self.key): record for record in self.find(db, **{self.key: set(keys)})}

    def page(
        self, db: Db, limit: int, after: object | None, *any_of: dict[str, Any], **conditions: object
    ) -> list[T]:
        """With `any_of`, a row must also meet one of those sets of conditions."""
        query = self.select.where(*self._where(conditions)).order_by(*self._order).limit(limit)
        if any_of:
            query = query.where(sa.or_(*(sa.and_(sa.true(), *self._where(each)) for each in any_of)))
        if after is not None:
            (position,) = self._order
            query = query.where(
                position > sa.select(position).where(self.table.c[self.key] == after).scalar_subquery()
            )
        return self.fetch(db, query)

    def add(self, db: Db, *records: T) -> None:
        if records:
            db.connection.execute(self.table.insert(), [self._values(record) for record in records])

    def save(self, db: Db, *records: T) -> None:
        if records:
            update = self.table.update().where(self.table.c[self.key] == sa.bindparam("_key"))
            db.connection.execute(
                update, [{**self._values(r), "_key": getattr(r, self.key)} for r in records]
            )

    def update(self, db: Db, keys: Sequence[object], **values: object) -> None:
        db.connection.execute(self.table.update().where(self.table.c[self.key].in_(keys)).values(**values))

    def delete(self, db: Db, **conditions: object) -> None:
        db.connection.execute(self.table.delete().where(*self._where(conditions)))

    def _values(self, record: T) -> dict[str, object]:
        return {name: getattr(record, name) for name in self._fields}

    def _where(self, conditions: dict[str, Any]) -> list[sa.ColumnElement[bool]]:
        columns = self.table.c
        return [
            columns[name].in_(value) if _is_many(value) else columns[name] == value
            for name, value in conditions.items()
        ]


def _is_many(value: object) -> bool:
    return isinstance(value, list | set | frozenset | tuple)
