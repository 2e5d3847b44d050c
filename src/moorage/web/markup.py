"""Templates, and the few functions that they may call. Everything that they print is escaped."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from moorage.core.clock import FOREVER, Instant, iso, length_text, rough_length_text
from moorage.core.cpulist import format_cpulist
from moorage.core.text import counted, listed
from moorage.web import assets, hints, quotas

ROOT = "/ui"

_QUOTED = re.compile(r"`([^`]+)`")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def link(*parts: str, **query: object) -> str:
    path = "/".join([ROOT, *(quote(part, safe="") for part in parts)])
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def moment(instant: Instant, style: str = "minute") -> Markup:
    """Render an instant in UTC, which the browser then rewrites in its own zone."""
    if instant >= FOREVER:
        return Markup("no end")
    text = datetime.fromtimestamp(instant, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(iso(instant), style, text)


def prose(text: str) -> Markup:
    """Render one of the service's sentences, with its commands as `hints` has them and its times made local."""
    marked = hints.marked(escape(text), ROOT)
    return Markup(_ISO_TIME.sub(r'<time datetime="\g<0>">\g<0></time>', str(marked)))


def with_code(text: str) -> Markup:
    """Render a description of the API, with the text in backquotes as code."""
    return Markup(_QUOTED.sub(r"<code>\1</code>", str(escape(text))))


def size(mib: int) -> str:
    for unit, unit_mib in (("TiB", 2**20), ("GiB", 2**10)):
        if mib >= unit_mib:
            return f"{round(mib / unit_mib, 1):g} {unit}"
    return f"{mib} MiB"


def page_size(kib: int) -> str:
    return size(kib // 1024) if kib >= 1024 else f"{kib} KiB"


def percent(part: float, whole: float) -> str:
    return f"{min(100, 100 * part / whole) if whole else 0:.2f}%"


def twice(names: Iterable[str]) -> list[tuple[str, str]]:
    """Options whose values are their labels."""
    return [(name, name) for name in names]


def natural_key(name: str) -> str:
    """Return a sort key by which gpu-2 comes before gpu-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("moorage.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {
    "link": link,
    "asset": partial(link, "static", assets.EDITION),
    "percent": percent,
    "limits_of": quotas.limits_of,
}
templates.filters |= {
    "moment": moment,
    "iso": iso,
    "prose": prose,
    "with_code": with_code,
    "size": size,
    "page_size": page_size,
    "length_text": length_text,
    "duration": rough_length_text,
    "cpulist": format_cpulist,
    "counted": counted,
    "listed": listed,
    "twice": twice,
}
