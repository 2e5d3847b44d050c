"""Driving the pages of a `Lab` in real Chromium. `tests/web/browser/conftest.py` has these as fixtures.

The browser is in Tokyo, so the lab's clock starts at 18:00 on Monday 1 March 2027.
"""

import shutil
import socket
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from moorage.server import service
from moorage.web.assets import EDITION

PROGRAM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
"""The shell has the same engine. It draws no windows of its own, and so takes half the time."""
PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 380, "height": 760}
_NO_NETWORK_OF_ITS_OWN = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=PROGRAM, args=_NO_NETWORK_OF_ITS_OWN)


@contextmanager
def serving(lab):
    with socket.create_server(("127.0.0.1", 0)) as listener, service._serving(lab.http.app, listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def page_of(browser, origin, person, *, watched=False, **options):
    """A tab in which `person` is logged in. It accepts every confirmation, and notes it in `page.questions`.

    Unless it is `watched`, it counts as hidden. So it changes only on `refresh`, and never under a click.
    It fails the test if a request left the origin, a script failed or the policy was broken.
    """
    usual = {"base_url": origin, "timezone_id": "Asia/Tokyo", "locale": "en-GB", "viewport": DESKTOP}
    with browser.new_context(**usual | options) as context:
        context.set_default_timeout(PATIENCE_MS)
        if not watched:
            context.add_init_script("Object.defineProperty(document, 'hidden', { value: true })")
        if person:
            context.add_cookies([{"name": "moorage", "value": f"pasted.{person.token}", "url": origin}])
        page, requests, faults = context.new_page(), [], []
        page.questions = []

        def answer(dialog):
            (page.questions if dialog.type == "confirm" else faults).append(dialog.message)
            dialog.accept()

        context.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("dialog", answer)
        yield page
        assert ([url for url in requests if not url.startswith(f"{origin}/")], faults) == ([], [])


def ready(page):
    """Wait until the page's scripts have run, and it waits for nothing from the service."""
    for _ in range(2):  # A form may lead to another page, whose scripts then ask for more.
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        page.wait_for_load_state()


def press(page, name):
    """Press a button. If it sends a form, wait until the answer, or the page that it leads to, is shown."""
    ready(page)
    page.get_by_role("button", name=name, exact=isinstance(name, str)).click()
    ready(page)


def fill(page, **fields):
    """Type into the fields that have these names."""
    ready(page)
    for name, text in fields.items():
        page.locator(f"main [name={name}]:visible").fill(text)


def unfold(page, summary):
    ready(page)
    page.locator("summary", has_text=summary).click()


def refresh(page):
    """Have the page do now what it does every few seconds, and wait until it has."""
    ready(page)
    page.evaluate(f"import('/ui/static/{EDITION}/js/live.js').then((live) => live.refresh())")


def photograph(page, stem):
    """Save the page as it stands: `STEM-light.png`, `STEM-dark.png` and `STEM-phone.png`."""
    for look, scheme, size in (
        ("dark", "dark", DESKTOP),
        ("phone", "light", PHONE),
        ("light", "light", DESKTOP),
    ):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        ready(page)
        page.evaluate("scrollTo(0, 0), new Promise(requestAnimationFrame)")
        page.screenshot(path=f"{stem}-{look}.png", full_page=True, animations="disabled")
