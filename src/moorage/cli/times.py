"""Points in time, as people write them. They are local unless a zone is given."""

import re
from datetime import date, datetime, time, timedelta

import whenever

from moorage.core.clock import FOREVER, Instant
from moorage.core.errors import Invalid
from moorage.core.sizes import parse_length_s

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{8}|[a-z]+"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?|(?<=[0-9]{8}t)[0-9]{4}(?:[0-9]{2})?"
_TIME = re.compile(
    rf"""(?P<day>{_DAY})?
    (?:(?:^|t|\s+)(?P<clock>{_CLOCK})
       \s*(?:(?P<offset>z|[+-][0-9]{{2}}(?::?[0-5][0-9])?)|(?P<zone>[a-z][\w/+-]+))?
    )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def parse_time(text: str, now: Instant, *, since: Instant | None = None) -> Instant:
    """Read `text`. A weekday is the next one from now, or the first on or after the day of `since`."""
    words = text.strip()
    if words.lower() == "now":
        return now
    if words.startswith("+"):
        return now + parse_length_s(words[1:])
    match = _TIME.fullmatch(words)
    if not match or not words:
        raise _unreadable(text)
    try:
        instant = _instant(match, now, since)
    except whenever.TimeZoneNotFoundError:
        raise Invalid(
            "time.unknown_zone",
            f"The time zone of '{text}' is unknown.",
            "Give a zone like Europe/Berlin, UTC or +01:00, in the time itself or in TZ.",
        ) from None
    except (ValueError, OverflowError) as error:
        raise _unreadable(text, f": {error}") from None
    if not 0 <= instant < FOREVER:
        raise _unreadable(text, ": it is not between 1970 and 9999")
    return instant


def _instant(match: re.Match[str], now: Instant, since: Instant | None) -> Instant:
    word = (match["day"] or "today").lower()
    clock = time.fromisoformat(re.sub(r"^(\d:)", r"0\1", match["clock"] or "00:00")).replace(microsecond=0)
    if not match["clock"] and word.isalpha():
        _day(word, datetime.min, clock)
        raise ValueError(f"it needs a time of day, as in '{word} 09:00'")
    zone = _Zone(match["offset"], match["zone"])
    start = zone.wall_clock(now) if since is None else datetime.combine(zone.wall_clock(since), time())
    day = _day(word, zone.wall_clock(now) if word in ("today", "tomorrow") else start, clock)
    return zone.instant(datetime.combine(day, clock))


def _day(word: str, start: datetime, clock: time) -> date:
    if word[0].isdigit():
        return date.fromisoformat(word)
    if word in ("today", "tomorrow"):
        return start.date() + timedelta(days=word == "tomorrow")
    for weekday, name in enumerate(_WEEKDAYS):
        if len(word) >= 3 and name.startswith(word):
            ahead = (weekday - start.weekday()) % 7
            return start.date() + timedelta(days=ahead or (7 if clock < start.time() else 0))
    raise ValueError("there is no such day")


class _Zone:
    """A fixed offset, a named zone, or else the zone of this machine."""

    def __init__(self, offset: str | None, name: str | None) -> None:
        self._fixed = datetime.fromisoformat(f"2000-01-01T00:00{offset.upper()}").tzinfo if offset else None
        self._name = name or whenever.SYSTEM_TZ

    def wall_clock(self, instant: Instant) -> datetime:
        if self._fixed:
            return datetime.fromtimestamp(instant, self._fixed).replace(tzinfo=None)
        return whenever.Instant.from_timestamp(instant).to_tz(self._name).to_plain().to_stdlib()

    def instant(self, wall_clock: datetime) -> Instant:
        if self._fixed:
            return int(wall_clock.replace(tzinfo=self._fixed).timestamp())
        plain = whenever.PlainDateTime(wall_clock)
        earlier = plain.assume_tz(self._name, disambiguation="earlier")
        later = plain.assume_tz(self._name, disambiguation="later")
        if earlier == later:
            return earlier.timestamp()
        choices = f"Write {earlier.to_fixed_offset()} or {later.to_fixed_offset()}."
        if earlier.to_plain() == plain:
            raise Invalid("time.repeated", f"{wall_clock} happens twice, as the clocks go back.", choices)
        raise Invalid("time.skipped", f"{wall_clock} never happens, as the clocks go forward.", choices)


def _unreadable(text: str, cause: str = "") -> Invalid:
    return Invalid(
        "time.invalid",
        f"'{text}' is not a time{cause}.",
        "Write it like now, +2h, 'tomorrow 09:00', 'thu 09:00', '2027-03-04 09:00' or 2027-03-04T09:00:00Z.",
    )
