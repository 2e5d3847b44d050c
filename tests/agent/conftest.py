from tests.support.libvirtd import libvirtd

__all__ = ["libvirtd"]
