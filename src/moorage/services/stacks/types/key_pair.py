"""`OS::Nova::KeyPair`."""

from typing import Literal

from pydantic import Field, field_validator

from moorage.core.ssh_keys import parse_key
from moorage.services import keypairs, keys
from moorage.services.access import Caller
from moorage.services.stacks.resource_type import Flag, Properties, ResourceType, Run, State
from moorage.store.keys import keys as key_rows
from moorage.store.stacks import Resource
from moorage.store.transactions import Reader
from moorage.wire.base import Name


class KeyPairProperties(Properties):
    name: Name
    save_private_key: Flag = False
    public_key: str = Field(max_length=16_384)
    type: Literal["ssh"] = "ssh"

    @field_validator("save_private_key")
    @classmethod
    def _never(cls, save: bool) -> bool:
        if save:
            raise ValueError("Moorage makes and keeps no private keys; give a public_key")
        return save


class KeyPair(ResourceType[KeyPairProperties]):
    """It belongs to the user who made it, and not to the project."""

    name = "OS::Nova::KeyPair"
    model = KeyPairProperties
    attribute_names = ("public_key", "private_key")
    for_members = True

    def completed(self, run: Run, name: str, given: KeyPairProperties) -> KeyPairProperties:
        return given.model_copy(update={"public_key": str(parse_key(given.public_key))})

    def reference(self, resource: Resource) -> str:
        return str(resource.properties["name"])

    def find(self, db: Reader, caller: Caller, typed: str) -> str:
        return keys.find_key(db, caller, typed).id

    def live(self, db: Reader, physical_id: str, applied: State) -> State | None:
        key = key_rows.first(db, id=physical_id)
        return {"name": key.name} if key else None

    def show(self, db: Reader, caller: Caller, physical_id: str) -> State:
        key = key_rows.get(db, physical_id)
        return {
            "name": key.name,
            "public_key": key.public_key,
            "private_key": "",
            "fingerprint": key.fingerprint,
        }

    def create(self, run: Run, wanted: KeyPairProperties) -> str:
        return keypairs.add(run.site, run.tx, run.caller, wanted.name, wanted.public_key).id

    def delete(self, run: Run, resource: Resource) -> None:
        key = key_rows.get(run.tx, resource.physical_id)
        if key.user_id != run.caller.user_id:
            run.caller.require_admin("delete another user's key pair")
        keys.remove(run.tx, run.caller, key)
