"""The properties that hosts have."""

from moorage.wire.base import Order, Reply


class Property(Reply):
    name: str
    private: bool
    discovered: bool
    values: dict[str, int]
    """How many hosts have each."""


class PropertyChange(Order):
    private: bool
