"""Disk images that VMs start from."""

from moorage.wire.agent import ImageFile
from moorage.wire.base import Time


class Image(ImageFile):
    id: str
    name: str
    virtual_bytes: int
    """The size of the disk inside, and so the least disk that a VM can have."""
    created_at: Time
