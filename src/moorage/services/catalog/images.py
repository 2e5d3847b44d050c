"""Disk images, of the site or of one project. The files lie in the data folder, named by their SHA-256."""

import errno
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from moorage.core.clock import DAY, Instant
from moorage.core.errors import Conflict, Invalid, Unavailable, not_found
from moorage.core.guests.boot import firmware_of, usual_login_user
from moorage.core.guests.images import HEADER_BYTES, Firmware, ImageFormat, image_format
from moorage.core.text import listed
from moorage.services.base import lookups
from moorage.services.base.access import Caller, find_project
from moorage.services.base.site import Site
from moorage.store.database import Store
from moorage.store.identity import project_names
from moorage.store.rows import Db
from moorage.store.saves import UNFINISHED, SaveRecord, saves
from moorage.store.transactions import Writer
from moorage.store.vms import ImageRecord, VmRecord, images, vms
from moorage.wire.images import Image, ImageHints

NO_HINTS = ImageHints()
LEAST_FREE_BYTES = 256 << 20
"""What a project's upload leaves free in the data folder, which may hold the database too."""


@dataclass(frozen=True, slots=True)
class Upload:
    file: Path
    sha256: str


def stage_file(site: Site, caller: Caller, sha256: str, chunks: Iterable[bytes]) -> None:
    """Take a file that a declaration is about to name. One that none names goes at a later upload."""
    caller.require_admin("add an image")
    with uploading(site, chunks, sha256) as upload, site.store.write(caller.name) as tx:
        _format_of(upload.file)
        since = upload.file.replace(_file(site, upload.sha256)).stat().st_mtime
        used = {image.sha256 for image in images.find(tx, deleted=False)}
        for file in (site.folder / "images").glob("?" * 64):
            if file.name not in used and file.stat().st_mtime < since - DAY:
                file.unlink()


def has_file(site: Site, sha256: str) -> bool:
    return _file(site, sha256).is_file()


def add_staged(site: Site, tx: Writer, name: str, sha256: str) -> None:
    upload = Upload(_file(site, sha256), sha256)
    register(site, tx, record_of(site.new_id(), name, upload, tx.now), upload)


def add_stand_in(site: Site, tx: Writer, name: str, sha256: str) -> None:
    """Add an image without a file, so that a preview can refer to one whose file has yet to come."""
    images.add(tx, ImageRecord(site.new_id(), name, sha256, "raw", 0, 0, tx.now))


def checksums(db: Db) -> dict[str, str]:
    """Return the SHA-256 of each of the site's own images, by name."""
    return {image.name: image.sha256 for image in images.find(db, project_id=None, deleted=False)}


def without_file(site: Site, db: Db) -> list[str]:
    return [image.name for image in images.find(db, deleted=False) if not has_file(site, image.sha256)]


def list_images(
    site: Site, caller: Caller, limit: int, after: str | None, project: str | None = None
) -> list[Image]:
    """List the images that a project can use, by default the caller's. An administrator who names none sees all."""
    with site.store.read() as db:
        owners = () if caller.is_admin and project is None else (None, find_project(db, caller, project).id)
        ways = ({"project_id": owner} for owner in owners)
        return views(db, images.page(db, limit, after, *ways, deleted=False))


def show_image(site: Site, caller: Caller, name: str) -> Image:
    with site.store.read() as db:
        return views(db, [_find_visible(db, caller, name)])[0]


def delete_image(site: Site, caller: Caller, name: str) -> None:
    """Delete an image, or cancel the save that was to make it."""
    caller.require_member("delete an image")
    with site.store.write(caller.name) as tx:
        save = saves.first(tx, id=name, state=UNFINISHED, **caller.scope)
        if save := save or saves.first(tx, name=name, state=UNFINISHED, project_id=caller.project_id):
            caller.require_owner("save", save.name, save.user_id)
            change_save(tx, replace(save, state="failed", error=f"{caller.name} cancelled it."))
            tx.record(
                "image.deleted", save.name, f"The save of image {save.name} was cancelled.", save.project_id
            )
            return
        image = _find_visible(tx, caller, name)
        if image.project_id is None:
            caller.require_admin("delete an image of the site")
        caller.require_owner("image", image.name, image.user_id)
        remove_image(tx, image)
    discard_if_unused(site, caller, image.sha256)


def change_save(tx: Writer, save: SaveRecord) -> None:
    """Write a save's new state, and wake the host of its VM."""
    saves.save(tx, replace(save, changed_at=tx.now))
    tx.touch(*(vm.host_id for vm in vms.find(tx, id=save.vm_id) if vm.host_id))


def require_no_save(db: Db, vm: VmRecord) -> None:
    """Refuse to start, or to save once more, a VM that is being saved."""
    if save := saves.first(db, vm_id=vm.id, state=UNFINISHED):
        raise Conflict(
            "vm.being_saved",
            f"VM {vm.name} is being saved as image {save.name}.",
            f"Wait for that, or cancel it with `moorage image delete {save.id}`.",
        )


def remove_image(tx: Writer, image: ImageRecord) -> None:
    if users := vms.find(tx, image_id=image.id, deleted=False):
        raise Conflict(
            "image.in_use",
            f"Image {image.name} is used by {listed([vm.name for vm in users])}.",
            "Delete those VMs first.",
        )
    images.save(tx, replace(image, name=f"deleted-{image.id}", deleted=True))
    tx.eased_limits = True  # An image counts against its project's quota of disk.
    forget_if_unused(tx, image.id)
    tx.record("image.deleted", image.name, f"Image {image.name} was deleted.", image.project_id)


def forget_if_unused(tx: Writer, image_id: str) -> None:
    """Drop the row of a deleted image once no VM refers to it."""
    if images.first(tx, id=image_id, deleted=True) and not vms.first(tx, image_id=image_id):
        images.delete(tx, id=image_id)


def discard_if_unused(site: Site, caller: Caller, sha256: str) -> None:
    """Delete an image's file if no image names it.

    Call after the write. It waits for the commit, so that a failed one loses nothing, and it locks, so that no
    upload races it.
    """

    def discard(store: Store) -> None:
        with store.write(caller.name) as tx:
            if not images.first(tx, sha256=sha256, deleted=False):
                _file(site, sha256).unlink(missing_ok=True)

    site.store.after_commit(discard)


def image_file(site: Site, sha256: str) -> Path:
    with site.store.read() as db:
        image = images.first(db, sha256=sha256)
    if image is None:
        raise not_found("image", sha256)
    if not (path := _file(site, image.sha256)).is_file():
        raise Unavailable(
            "image.file_missing",
            f"The file of image {image.name} is not in the service's data folder.",
            f"Put it back as images/{sha256}. Replicas must share one data folder.",
        )
    return path


def find_image(db: Db, project_id: str | None, name_or_id: str) -> ImageRecord:
    """Find an image that a project can use: its own before one of the site's. To it, no other exists."""
    owners = dict.fromkeys((project_id, None))
    for key in ("id", "name"):
        for owner in owners:
            if image := images.first(db, project_id=owner, deleted=False, **{key: name_or_id}):
                return image
    usable = (image for owner in owners for image in images.find(db, project_id=owner, deleted=False))
    raise not_found("image", name_or_id, (image.name for image in usable))


def _find_visible(db: Db, caller: Caller, typed: str) -> ImageRecord:
    """Find an image to look at or to delete. An administrator also finds those of other projects."""
    found = images.find(db, id=typed, deleted=False) or images.find(db, name=typed, deleted=False)
    if not (caller.is_admin and found) or any(each.project_id in (None, caller.project_id) for each in found):
        return find_image(db, caller.project_id, typed)
    if len(found) > 1:
        choices = "; ".join(f"{image.id} (of {image.project})" for image in views(db, found))
        message = f"{len(found)} projects have an image called '{typed}'."
        raise Conflict("image.ambiguous", message, f"Give an id instead: {choices}.")
    return found[0]


def require_usable(image: ImageRecord, project_id: str) -> None:
    """Refuse to give one project's image to a VM of another, which only an administrator can attempt."""
    if image.project_id not in (None, project_id):
        raise Invalid(
            "image.other_project",
            f"Image {image.name} belongs to another project than the VM.",
            "Use an image of the site, or of the VM's project.",
        )


def _file(site: Site, sha256: str) -> Path:
    return site.folder / "images" / sha256


@contextmanager
def uploading(
    site: Site, chunks: Iterable[bytes], sha256: str | None, spare_bytes: int = 0
) -> Iterator[Upload]:
    """Write the chunks to a scratch file, which lasts for the block."""
    folder = site.folder / "images"
    try:
        folder.mkdir(exist_ok=True)
        _drop_abandoned(folder)
        with tempfile.TemporaryDirectory(dir=folder, prefix="upload-") as scratch:
            upload = Path(scratch) / "image"
            found = _receive(upload, chunks, spare_bytes)
            if sha256 and sha256.lower() != found:
                raise Invalid(
                    "image.checksum",
                    f"The image's SHA-256 is {found}, not {sha256}.",
                    "Download it again, or check the sum.",
                )
            yield Upload(upload, found)
    except OSError as error:
        raise Unavailable(
            "image.not_stored",
            f"The image could not be stored: {error.strerror}.",
            "Make room in the service's data folder, and add it again.",
        ) from error


def _drop_abandoned(folder: Path) -> None:
    """A service that is killed leaves its uploads behind. A newer one may be another replica's, under way."""
    for upload in folder.glob("upload-*/image"):
        with suppress(OSError):
            if upload.stat().st_mtime < time.time() - DAY:
                shutil.rmtree(upload.parent)


def record_of(
    image_id: str,
    name: str,
    upload: Upload,
    now: Instant,
    hints: ImageHints = NO_HINTS,
    project_id: str | None = None,
) -> ImageRecord:
    """Describe a file as an image, or refuse it."""
    kind = _format_of(upload.file)
    return ImageRecord(
        image_id,
        name,
        upload.sha256,
        kind.name,
        upload.file.stat().st_size,
        kind.virtual_bytes,
        now,
        hints.login_user or usual_login_user(name),
        hints.firmware or _firmware_of(upload.file),
        project_id=project_id,
    )


def register(site: Site, tx: Writer, image: ImageRecord, upload: Upload) -> None:
    images.add(tx, image)
    tx.record(
        "image.added", image.name, f"Image {image.name} was added.", image.project_id, sha256=image.sha256
    )
    upload.file.replace(_file(site, image.sha256))


def _format_of(file: Path) -> ImageFormat:
    with file.open("rb") as stream:
        return image_format(stream.read(HEADER_BYTES), file.stat().st_size)


def _firmware_of(file: Path) -> Firmware:
    with file.open("rb") as stream:
        return firmware_of(lambda offset, length: os.pread(stream.fileno(), length, offset))


def _receive(path: Path, chunks: Iterable[bytes], spare_bytes: int) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in chunks:
            if shutil.disk_usage(path).free < spare_bytes:
                raise OSError(errno.ENOSPC, "the service's disk is full")
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def require_free(db: Db, project_id: str | None, name: str) -> None:
    """Refuse a name that the project, or the site, has given to an image or to a save under way."""
    if project_id and images.first(db, name=name, project_id=None):
        raise lookups.taken("image", name, "The site has an image of that name. Choose another.")
    being_saved = saves.first(db, name=name, project_id=project_id, state=UNFINISHED)
    if being_saved or images.first(db, name=name, project_id=project_id):
        raise lookups.taken(
            "image", name, f"Choose another name, or run `moorage image delete {name}` first."
        )


def views(db: Db, found: Sequence[ImageRecord]) -> list[Image]:
    names = project_names(db)
    return [
        Image.model_validate(image, from_attributes=True).model_copy(
            update={"project": names.get(image.project_id or "")}
        )
        for image in found
    ]
