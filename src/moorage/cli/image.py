"""`moorage image`."""

import re
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option, Typer

from moorage.cli import output
from moorage.cli.bodies import order
from moorage.cli.image_source import chunks_of
from moorage.cli.output import JsonFlag, emit, say
from moorage.cli.prompts import YesFlag, confirm
from moorage.client.connection import Connection, path
from moorage.client.paging import fetch_all
from moorage.client.session import connect
from moorage.core.errors import Invalid, NotFound
from moorage.core.guests.images import Firmware
from moorage.wire.images import Image, ImageHints, Save

app = Typer()

ImageName = Annotated[str, Argument(metavar="IMAGE", help="Its name or id.")]
_MIB = 2**20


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
    project: Annotated[
        str | None,
        Option("--project", metavar="PROJECT", help="Default: yours. An administrator's is for all."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an image from a file or a URL.

    A URL is fetched from here and streamed on, so the service needs no access to it.
    """
    digest = None if sha256 is None else _digest(sha256)
    query = {
        "sha256": digest,
        "project": project,
        **dict(order(ImageHints, login_user=login_user, firmware=firmware)),
    }
    with connect() as service, chunks_of(source) as chunks:
        image = service.read(service.send("PUT", path("images", name), chunks, query), Image)
    emit(image, as_json, lambda image: _show_image(image, "Added image"))


@app.command("list")
def list_images(as_json: JsonFlag = False) -> None:
    """List the site's images and your project's, and the saves that are under way or have failed."""
    with connect() as service:
        images = fetch_all(service, path("images"), Image)
        emit(sorted(images, key=lambda image: image.name), as_json, _show_images)
        if not as_json:
            _show_saves(service)


@app.command()
def show(image: ImageName, as_json: JsonFlag = False) -> None:
    """Show an image."""
    with connect() as service:
        emit(service.get(path("images", image), Image), as_json, _show_image)


@app.command()
def delete(image: ImageName, yes: YesFlag = False, as_json: JsonFlag = False) -> None:
    """Delete an image, or cancel the save that was to make it."""
    confirm(f"Delete image '{image}'?", yes)
    with connect() as service:
        service.send("DELETE", path("images", image))
    output.emit_deleted("Deleted image", image, as_json)


def _digest(text: str) -> str:
    digest = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise Invalid(
            "image.bad_digest",
            f"'{text}' is not a SHA-256 digest.",
            "Give the 64 digits that sha256sum prints.",
        )
    return digest


def _show_images(images: list[Image]) -> None:
    output.table(
        ["name", "project", "format", "file", "disk inside", "added"],
        [
            (
                image.name,
                image.project,
                image.format,
                output.size(image.size_bytes / _MIB),
                output.size(image.virtual_bytes / _MIB),
                output.local_time(image.created_at),
            )
            for image in images
        ],
        empty="No images. Add one with `moorage image add NAME PATH|URL`.",
    )


def _show_saves(service: Connection) -> None:
    """A service of release 0.1 has no saves."""
    with suppress(NotFound):
        latest = {(save.project, save.image): save for save in fetch_all(service, path("saves"), Save)}
        for save in (save for save in latest.values() if save.state != "saved"):
            say(output.bold(save.image), f" from VM {save.vm}: {save.state}. {save.detail or ''}".rstrip())


def _show_image(image: Image, verb: str = "Image") -> None:
    say(f"{verb} ", output.bold(image.name))
    output.fields(
        {
            "For": f"project {image.project}" if image.project else "every project",
            "File": f"{output.size(image.size_bytes / _MIB)}, {image.format}",
            "Disk inside": output.size(image.virtual_bytes / _MIB),
            "Boots by": {"bios": "BIOS", "uefi": "UEFI", "any": "BIOS or UEFI"}[image.firmware],
            "Login user": image.login_user,
            "SHA-256": image.sha256,
            "Added": output.local_time(image.created_at),
            "Id": image.id,
        }
    )
