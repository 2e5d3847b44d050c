"""What the service remembers about a host's devices, beyond the hardware itself."""

from collections.abc import Iterable
from dataclasses import dataclass

from moorage.core.cards import Card
from moorage.core.device_rules import GPUS_ONLY, DevicePolicy, DeviceRule


@dataclass(frozen=True, slots=True)
class ForeignGuest:
    """A running VM that is not Moorage's, as it was last reported."""

    name: str
    cpus: tuple[int, ...]
    devices: tuple[str, ...]
    claim_id: str | None = None


@dataclass(frozen=True, slots=True)
class DeviceState:
    inherited: DevicePolicy = GPUS_ONLY
    """From the host's profile."""
    own_rules: tuple[DeviceRule, ...] | None = None
    own_report_in_placement: bool | None = None
    rules_on: bool = True
    """The profile's `devices` switch."""
    spent: tuple[Card, ...] = ()
    """One-time-use cards that have been bound since they were last cleaned."""
    foreign: tuple[ForeignGuest, ...] = ()

    @property
    def policy(self) -> DevicePolicy:
        """The host's own rules replace its profile's."""
        rules = self.inherited.rules if self.own_rules is None else self.own_rules
        report = self.own_report_in_placement
        return DevicePolicy(
            rules if self.rules_on else None, self.inherited.report_in_placement if report is None else report
        )

    def newly_spent(self, bound: Iterable[Card]) -> list[Card]:
        known = {card.unit for card in self.spent}
        fresh = (card for card in bound if card.kind.one_time_use and card.unit not in known)
        return sorted(fresh, key=lambda card: card.address)


UNTOUCHED = DeviceState()
