"""Disk images. The files lie in the data folder, named by their SHA-256."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from moorage.core.errors import Conflict, Invalid, Unavailable, not_found
from moorage.core.images import HEADER_BYTES, image_format
from moorage.core.words import listed
from moorage.services import naming
from moorage.services.access import Caller
from moorage.services.site import Site
from moorage.store.rows import Db
from moorage.store.vms import ImageRecord, images, vms
from moorage.wire.images import Image


def add_image(site: Site, caller: Caller, name: str, chunks: Iterable[bytes], sha256: str | None) -> Image:
    caller.require_admin("add an image")
    with site.store.read() as db:
        _require_free(db, name)
    folder = site.folder / "images"
    try:
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix="upload-") as scratch:
            upload = Path(scratch) / "image"
            found = _receive(upload, chunks)
            if sha256 and sha256.lower() != found:
                raise Invalid(
                    "image.checksum",
                    f"The image's SHA-256 is {found}, not {sha256}.",
                    "Download it again, or check the sum.",
                )
            size = upload.stat().st_size
            with upload.open("rb") as file:
                kind = image_format(file.read(HEADER_BYTES), size)
            with site.store.write(caller.name) as tx:
                _require_free(tx, name)
                image = ImageRecord(site.new_id(), name, found, kind.name, size, kind.virtual_bytes, tx.now)
                images.add(tx, image)
                tx.record("image.added", name, f"Image {name} was added.", sha256=found)
                upload.replace(folder / found)
    except OSError as error:
        raise Unavailable(
            "image.not_stored",
            f"The image could not be stored: {error.strerror}.",
            "Make room in the service's data folder, and add it again.",
        ) from error
    return _view(image)


def list_images(site: Site, limit: int, after: str | None) -> list[Image]:
    with site.store.read() as db:
        return [_view(image) for image in images.page(db, limit, after)]


def show_image(site: Site, name: str) -> Image:
    with site.store.read() as db:
        return _view(find_image(db, name))


def delete_image(site: Site, caller: Caller, name: str) -> None:
    caller.require_admin("delete an image")
    with site.store.write(caller.name) as tx:
        image = find_image(tx, name)
        if users := vms.find(tx, image_id=image.id):
            raise Conflict(
                "image.in_use",
                f"Image {image.name} is used by {listed([vm.name for vm in users])}.",
                "Delete those VMs first.",
            )
        images.delete(tx, id=image.id)
        tx.record("image.deleted", image.name, f"Image {image.name} was deleted.")
    # After the commit, so that a failed one loses nothing; under the lock, so that no upload races it.
    with site.store.write(caller.name) as tx:
        if not images.first(tx, sha256=image.sha256):
            (site.folder / "images" / image.sha256).unlink(missing_ok=True)


def image_file(site: Site, sha256: str) -> Path:
    with site.store.read() as db:
        image = images.first(db, sha256=sha256)
    if image is None or not (path := site.folder / "images" / image.sha256).is_file():
        raise not_found("image", sha256)
    return path


def find_image(db: Db, name_or_id: str) -> ImageRecord:
    image = images.first(db, id=name_or_id) or images.first(db, name=name_or_id)
    if image is None:
        raise not_found("image", name_or_id, (image.name for image in images.find(db)))
    return image


def _receive(path: Path, chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _require_free(db: Db, name: str) -> None:
    if images.first(db, name=name):
        raise naming.taken("image", name, f"Choose another name, or run `moorage image delete {name}` first.")


def _view(image: ImageRecord) -> Image:
    return Image.model_validate(image, from_attributes=True)
