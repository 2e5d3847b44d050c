"""`moorage image`."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import httpx2
from typer import Argument, Option, Typer

from moorage.cli import output
from moorage.cli.orders import order
from moorage.cli.output import JsonFlag, emit, say
from moorage.cli.prompts import YesFlag, confirm
from moorage.client.connection import path
from moorage.client.paging import fetch_all
from moorage.client.session import connect
from moorage.core.errors import Invalid, Unavailable
from moorage.core.images import Firmware
from moorage.wire.images import Image, ImageHints

app = Typer()

ImageName = Annotated[str, Argument(metavar="IMAGE", help="Its name or id.")]
_MIB = 2**20


class Source(NamedTuple):
    chunks: Iterable[bytes]
    size_bytes: int | None


@app.command()
def add(
    name: Annotated[str, Argument(metavar="NAME")],
    source: Annotated[str, Argument(metavar="PATH|URL", help="A qcow2 or raw disk image.")],
    sha256: Annotated[str | None, Option(metavar="HEX", help="Refuse it unless it has this digest.")] = None,
    login_user: Annotated[
        str | None, Option(metavar="USER", help="Default: that of the distribution in NAME, or moorage.")
    ] = None,
    firmware: Annotated[
        Firmware | None, Option(metavar="bios|uefi|any", help="What it boots by. Default: read from it.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an image from a file or a URL.

    A URL is fetched from here and streamed on, so the service needs no access to it.
    """
    digest = None if sha256 is None else _digest(sha256)
    query = {"sha256": digest, **dict(order(ImageHints, login_user=login_user, firmware=firmware))}
    with connect() as service, chunks_of(name, source) as chunks:
        image = service.read(service.send("PUT", path("images", name), chunks, query), Image)
    emit(image, as_json, lambda image: _show_image(image, "Added image"))


@app.command("list")
def list_images(as_json: JsonFlag = False) -> None:
    """List images."""
    with connect() as service:
        images = fetch_all(service, path("images"), Image)
    emit(sorted(images, key=lambda image: image.name), as_json, _show_images)


@app.command()
def show(image: ImageName, as_json: JsonFlag = False) -> None:
    """Show an image."""
    with connect() as service:
        emit(service.get(path("images", image), Image), as_json, _show_image)


@app.command()
def delete(image: ImageName, yes: YesFlag = False, as_json: JsonFlag = False) -> None:
    """Delete an image."""
    confirm(f"Delete image '{image}'?", yes)
    with connect() as service:
        service.send("DELETE", path("images", image))
    output.emit_deleted("Deleted image", image, as_json)


@contextmanager
def chunks_of(name: str, source: str) -> Iterator[Iterable[bytes]]:
    """The bytes of a file or a URL, with a progress bar on a terminal."""
    opener = _download if "://" in source else _read
    with opener(source) as opened, _progress(name, opened) as chunks:
        yield chunks


def _digest(text: str) -> str:
    digest = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise Invalid(
            "image.bad_digest",
            f"'{text}' is not a SHA-256 digest.",
            "Give the 64 digits that sha256sum prints.",
        )
    return digest


@contextmanager
def _read(location: str) -> Iterator[Source]:
    file = Path(location).expanduser()
    with file.open("rb") as stream:
        yield Source(iter(partial(stream.read, _MIB), b""), file.stat().st_size or None)


@contextmanager
def _download(url: str) -> Iterator[Source]:
    with httpx2.Client(follow_redirects=True, timeout=httpx2.Timeout(60, connect=10)) as http:
        with _fetching(url):
            response = http.send(http.build_request("GET", url), stream=True)
        with closing(response):
            if not response.is_success:
                raise _unfetchable(url, f"it answered {response.status_code} {response.reason_phrase}")
            length = response.headers.get("Content-Length", "")
            yield Source(_body(url, response), int(length) if length.isdigit() else None)


def _body(url: str, response: httpx2.Response) -> Iterator[bytes]:
    # Caught here, or the upload that drives this would blame the service.
    with _fetching(url):
        yield from response.iter_bytes(_MIB)


@contextmanager
def _fetching(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _unfetchable(url, str(error).rstrip(".") or type(error).__name__) from error


def _unfetchable(url: str, cause: str) -> Unavailable:
    return Unavailable(
        "image.unfetchable",
        f"Cannot fetch {url}: {cause}.",
        "No image was added. Check the URL, or download the file and give its path.",
    )


@contextmanager
def _progress(name: str, source: Source) -> Iterator[Iterable[bytes]]:
    if not sys.stderr.isatty():
        yield source.chunks
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("Uploading"),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(name, total=source.size_bytes)

        def counted() -> Iterator[bytes]:
            for chunk in source.chunks:
                yield chunk
                bar.advance(task, len(chunk))

        yield counted()


def _show_images(images: list[Image]) -> None:
    output.table(
        ["name", "format", "file", "disk inside", "added"],
        [
            (
                image.name,
                image.format,
                output.size(image.size_bytes / _MIB),
                output.size(image.virtual_bytes / _MIB),
                output.local_time(image.created_at),
            )
            for image in images
        ],
        empty="No images. Add one with `moorage image add NAME PATH|URL`.",
    )


def _show_image(image: Image, verb: str = "Image") -> None:
    say(f"{verb} ", output.bold(image.name))
    output.fields(
        {
            "File": f"{output.size(image.size_bytes / _MIB)}, {image.format}",
            "Disk inside": output.size(image.virtual_bytes / _MIB),
            "Boots by": {"bios": "BIOS", "uefi": "UEFI", "any": "BIOS or UEFI"}[image.firmware],
            "Login user": image.login_user,
            "SHA-256": image.sha256,
            "Added": output.local_time(image.created_at),
            "Id": image.id,
        }
    )
