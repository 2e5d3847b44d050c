"""Which addresses never leave the machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Any other name might resolve to anything, so it does not count."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
