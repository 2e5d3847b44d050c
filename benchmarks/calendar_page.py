"""What the calendar page costs the service with 1,000 hosts and 10,000 leases, in bookings. It needs Chromium.

A browser loads the page, and the requests that it made are then sent again and timed. Otherwise the time that the
browser takes would count the service's periodic work.
"""

import gzip
import html
import json
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.harness import Cost, Meter, Server, Table, in_ms, require
from benchmarks.large_sites import book_a_gpu, quiet_booking, serving

HOSTS = 1000
RUNS = 20
SCREEN = {"width": 1920, "height": 1080}
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
FRAME = "/ui/calendar"


def run(table: Table, folder: Path) -> None:
    with serving(folder, HOSTS) as server:
        tab, paths, kept = _first_screen(server)
        booking, rng = quiet_booking(server), random.Random(1)
        (rows,) = (path for path in paths if path.startswith(f"{FRAME}/rows"))
        every_bar = rows.replace("/rows", "/bars")
        load, idle, search = Meter(tab), Meter(tab), Meter(tab)
        for number in range(RUNS):
            book_a_gpu(server, rng, f"between-{number}")
            with load:
                replies = {path: tab.call("GET", path) for path in paths}
                for path, tag in kept.items():
                    _knowing(tab, tag).call("GET", path, expect=(304,))
            timeline = json.loads(gzip.decompress(replies[rows]))
            require(len(timeline["hosts"]) == HOSTS, "The calendar leaves hosts out.")
            version = html.unescape(re.findall(r'data-version="(.*?)"', replies[FRAME].decode())[0])
            with idle:
                _knowing(tab, version).call(
                    "GET", FRAME, expect=(200, 304)
                )  # It is rendered again once a minute.
                tab.call("GET", rows + timeline["stamp"])
        for _ in range(RUNS // 5):
            with search:
                tab.call("GET", every_bar)
    sent_kb = sum(map(len, replies.values())) // 1000
    _in_bookings(
        table,
        f"The calendar's first screen: {len(paths) + len(kept)} requests, {sent_kb} kB",
        load.cost,
        booking,
        5,
    )
    _in_bookings(table, "A refresh when nothing has changed", idle.cost, booking, 1)
    _in_bookings(table, "The bars of all hosts, for a search by words", search.cost, booking)


def _knowing(tab: Server, tag: str) -> Server:
    return replace(tab, headers={**tab.headers, "If-None-Match": tag})


def _in_bookings(table: Table, work: str, cost: Cost, booking: Cost, most: int | None = None) -> None:
    ratio = cost.cpu_s / booking.cpu_s
    figure = f"{in_ms(cost.cpu_s)}: {ratio:.1f} bookings of {in_ms(booking.cpu_s)}"
    table.check(work, figure, f"at most {most}" if most else "", most is None or ratio <= most)


def _first_screen(server: Server) -> tuple[Server, list[str], dict[str, str]]:
    """Return the service as an administrator's tab calls it, and what that asks for.

    Last come the files that a browser which has been there before must ask about, with their entity tags.
    """
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, tags = browser.new_page(viewport=SCREEN), {}
        page.set_default_timeout(120_000)
        page.goto(f"{server.url}/ui/login#token={server.token}")
        page.get_by_role("button", name="Continue").click()
        page.wait_for_selector(".bar")
        cookies = page.context.cookies()
        page.close()
        page = browser.new_page(viewport=SCREEN)
        page.context.add_cookies(cookies)
        page.on("response", lambda reply: tags.update({reply.url.removeprefix(server.url): reply.headers}))
        page.goto(server.url + FRAME)
        page.wait_for_selector(".bar")
        page.wait_for_load_state("networkidle")
    asked = [path for path in tags if path.startswith(FRAME) and not re.search("since=.", path)]
    kept = {path: each["etag"] for path, each in tags.items() if each.get("cache-control") == "no-cache"}
    cookie = "; ".join(f"{each['name']}={each['value']}" for each in cookies)
    return replace(server, headers={"Cookie": cookie, "Accept-Encoding": "gzip"}), asked, kept
