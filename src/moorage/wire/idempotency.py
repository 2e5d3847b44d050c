"""The header that makes a request safe to repeat."""

import re

from moorage.core.clock import DAY
from moorage.core.errors import Invalid

KEY_HEADER = "Idempotency-Key"
REPLAYED_HEADER = "Idempotent-Replayed"
KEY_PATTERN = r"^[!-~]{1,255}$"
KEPT_S = DAY


def require_key(key: str) -> str:
    if not re.fullmatch(KEY_PATTERN, key):
        raise Invalid(
            "idempotency.key_invalid",
            "An idempotency key is 1 to 255 ASCII characters, without spaces.",
            "A random UUID makes a good one.",
        )
    return key
