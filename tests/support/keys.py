"""Public ssh keys that are well formed, and that no private key belongs to."""

import base64


def public_key(number):
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes([number]) * 32
    return f"ssh-ed25519 {base64.b64encode(blob).decode()}"
