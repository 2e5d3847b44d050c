"""A table and the frozen record that its rows are read as."""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, Generic, Literal, Protocol, TypeVar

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

Test = Literal["among", "null"] | int
"""A number stands for so many values, each with a parameter of its own."""
Form = tuple[tuple[str, Test], ...]
"""Conditions without their values: the columns that are tested, and how."""

_MANY = (list, set, frozenset, tuple)
_FEW = 4
"""For more values, the text of `IN` is written anew at each run, which doubles the cost of a small query."""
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
        try:
            return None if value is None else msgspec.json.encode(value).decode()
        except UnicodeEncodeError:  # A lone surrogate, which is then replaced as in any other text.
            return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else self._decode(value)


class Choice(sa.TypeDecorator[StrEnum]):
    """A `StrEnum`, kept as its value, so that a new member needs no migration."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, kind: type[StrEnum]) -> None:
        super().__init__()
        self.kind = kind
        self._member: Callable[[str], StrEnum] = functools.cache(kind)

    def process_bind_param(self, value: StrEnum | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> StrEnum | None:
        return None if value is None else self._member(value)


class Rows(Generic[T]):
    """The queries of one table. A keyword condition tests equality, or membership for a list, set or tuple.

    Building a statement costs several times more than running it, so each form of one is built once.
    """

    def __init__(self, record: type[T], table: sa.Table, key: str = "id") -> None:
        self.record: Callable[..., T] = record
        self.table, self.key = table, key
        self._fields = [field.name for field in dataclasses.fields(record)]  # type: ignore[arg-type]
        self.select = sa.select(*(table.c[name] for name in self._fields))
        self._order = list(table.primary_key)
        self._insert = table.insert()
        self._finding = functools.cache(lambda form: self._narrowed(self.select, form).order_by(*self._order))
        self._first = functools.cache(lambda form: self._finding(form).limit(1))
        self._updating = functools.cache(lambda form: self._narrowed(table.update(), form))
        self._deleting = functools.cache(lambda form: self._narrowed(table.delete(), form))

    def fetch(self, db: Db, query: sa.Select[Any], values: Mapping[str, object] | None = None) -> list[T]:
        return [self.record(*row) for row in db.connection.execute(query, values).all()]

    def find(self, db: Db, **conditions: object) -> list[T]:
        """Return the rows that meet the conditions, in the order of the primary key.

        With a very long list of values, that order holds only within each part of the list.
        """
        form, values = form_of(conditions)
        for name, test in form:
            if test == "among" and not 0 < len(many := values[_bound(name)]) <= _MOST_PARAMETERS:
                parts = (many[i : i + _MOST_PARAMETERS] for i in range(0, len(many), _MOST_PARAMETERS))
                return [record for part in parts for record in self.find(db, **{**conditions, name: part})]
        return self.fetch(db, self._finding(form), values)

    def first(self, db: Db, **conditions: object) -> T | None:
        form, values = form_of(conditions)
        found = self.fetch(db, self._first(form), values)
        return found[0] if found else None

    def get(self, db: Db, key: object) -> T:
        """Return the row of a key that must exist, as another row refers to it."""
        (record,) = self.find(db, **{self.key: key})
        return record

    def by_key(self, db: Db, keys: Collection[object]) -> dict[Any, T]:
        return {getattr(record, self.key): record for record in self.find(db, **{self.key: set(keys)})}

    def page(
        self, db: Db, limit: int, after: object | None, *any_of: dict[str, Any], **conditions: object
    ) -> list[T]:
        """Return up to `limit` rows after a key. With `any_of`, a row must also meet one of those conditions."""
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
            db.connection.execute(self._insert, [self._values(record) for record in records])

    def save(self, db: Db, *records: T, was: Mapping[Any, T] | None = None) -> None:
        """Write these records over their rows. Given the rows as they were, write only the columns that differ.

        To set a column costs the upkeep of its indexes and foreign keys, even if its value stays.
        """
        fields = [name for name in self._fields if name != self.key]
        if was is not None:
            pairs = [(new, was[getattr(new, self.key)]) for new in records]
            fields = [f for f in fields if any(getattr(new, f) != getattr(old, f) for new, old in pairs)]
        if records and fields:
            key = _bound(self.key)
            rows = [{f: getattr(r, f) for f in fields} | {key: getattr(r, self.key)} for r in records]
            db.connection.execute(self._updating(((self.key, 1),)), rows)

    def update(self, db: Db, keys: Sequence[object], **changes: object) -> None:
        form, values = form_of({self.key: list(keys)})
        db.connection.execute(self._updating(form), values | changes)

    def delete(self, db: Db, **conditions: object) -> None:
        form, values = form_of(conditions)
        db.connection.execute(self._deleting(form), values)

    def _values(self, record: T) -> dict[str, object]:
        return {name: getattr(record, name) for name in self._fields}

    def _narrowed(self, statement: Any, form: Form) -> Any:
        return statement.where(*tests_of(self.table, form))

    def _where(self, conditions: dict[str, Any]) -> list[sa.ColumnElement[bool]]:
        columns = self.table.c
        return [
            columns[name].in_(value) if isinstance(value, _MANY) else columns[name] == value
            for name, value in conditions.items()
        ]


def form_of(conditions: Mapping[str, Any]) -> tuple[Form, dict[str, Any]]:
    """Split conditions into the form that a statement is built from, and the values that it is run with."""
    form: list[tuple[str, Test]] = []
    values: dict[str, Any] = {}
    for name, value in conditions.items():
        if value is None:
            form.append((name, "null"))
        elif 0 < len(some := value if isinstance(value, _MANY) else [value]) <= _FEW:
            form.append((name, len(some)))
            values |= {_bound(name, place): each for place, each in enumerate(some)}
        else:
            form.append((name, "among"))
            values[_bound(name)] = list(value)
    return tuple(form), values


def tests_of(table: sa.Table, form: Form) -> Iterator[sa.ColumnElement[bool]]:
    for name, test in form:
        column = table.c[name]
        if test == "among":
            yield column.in_(sa.bindparam(_bound(name), expanding=True))
        elif test == "null":
            yield column.is_(None)
        else:
            some = [sa.bindparam(_bound(name, place), type_=column.type) for place in range(test)]
            yield column == some[0] if test == 1 else column.in_(some)


def _bound(name: str, place: int = 0) -> str:
    """An update takes the column's own name for its new value."""
    return f"where{place}_{name}"
