"""What Nova takes in a request and Moorage cannot honour. It is refused by name, never dropped."""

from typing import Any, NamedTuple

from pydantic import model_validator

from moorage.core.errors import Invalid
from moorage.openstack.compute.exchange import Form


class Unserved(NamedTuple):
    reason: str
    harmless: tuple[object, ...] = ()
    """Values that ask for nothing, besides the empty ones."""


_NO_VOLUMES = "a server has one local disk, and there are no volumes"
_NO_HISTORY = "the times of changes are in `moorage events`"
_NO_SCHEDULER = "the only scheduler hint is reservation"
UNSERVED = {
    "adminPass": Unserved("guests are entered by key, or by a password that user data sets"),
    "accessIPv4": Unserved("a server's addresses are those of its ports"),
    "accessIPv6": Unserved("a server's addresses are those of its ports"),
    "OS-DCF:diskConfig": Unserved("only the guest resizes its partitions", ("MANUAL",)),
    "personality": Unserved("files are written by user data"),
    "security_groups": Unserved("a guest's traffic is not filtered"),
    "trusted_image_certificates": Unserved("images are checked by their SHA-256, not by signatures"),
    "block_device_mapping": Unserved(_NO_VOLUMES),
    "volume_size": Unserved(_NO_VOLUMES),
    "preserve_ephemeral": Unserved(_NO_VOLUMES),
    "port": Unserved("a port is made with its server"),
    "fixed_ip": Unserved("addresses are handed out in order"),
    "tag": Unserved("devices have no tags"),
    "changes-since": Unserved(_NO_HISTORY),
    "changes-before": Unserved(_NO_HISTORY),
    **{
        hint: Unserved(_NO_SCHEDULER)
        for hint in ("group", "same_host", "different_host", "query", "target_cell", "build_near_host_ip")
    },
}


class ServerForm(Form):
    """A body about a server, in which the fields above may come."""

    @model_validator(mode="before")
    @classmethod
    def _less_unserved(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name, value in data.items():
            if name in UNSERVED and value and value not in UNSERVED[name].harmless:
                raise refusal(name)
        return {name: value for name, value in data.items() if name not in UNSERVED}


def refusal(name: str) -> Invalid:
    return Invalid(
        "request.unserved", f"{name} cannot be honoured: {UNSERVED[name].reason}.", "Leave it out."
    )
