"""The service's settings. Each may also be given as MOORAGE_NAME in the environment."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from moorage.core.errors import Invalid
from moorage.core.sizes import parse_length_s
from moorage.services import courier
from moorage.services.site import Policy


def _length(value: object) -> object:
    if not isinstance(value, str):
        return value
    return 0 if value.strip() in ("0", "0s") else parse_length_s(value)


def _mail_url(url: str | None) -> str | None:
    if url and not courier.is_mail_url(url):
        raise ValueError("write it like mailtos://USER:PASSWORD@mail.example.org?from=moorage@example.org")
    return url


Length = Annotated[int, BeforeValidator(_length), Field(ge=0)]
"""Seconds, or text such as `10m`."""

_DEFAULTS = Policy()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MOORAGE_", frozen=True)

    data: Path = Path("moorage-data")
    listen: str = "127.0.0.1:8640"
    public_url: str | None = None
    """Where others reach the service, if that is not the address on which it listens."""
    database: str | None = None
    turnover_gap: Length = _DEFAULTS.turnover_gap_s
    disk_retention: Length = _DEFAULTS.disk_retention_s
    offline_after: Annotated[Length, Field(ge=3)] = _DEFAULTS.offline_after_s
    rollout_hosts: Annotated[int, Field(ge=1)] = _DEFAULTS.rollout_hosts
    rollout_patience: Annotated[Length, Field(ge=1)] = _DEFAULTS.rollout_patience_s
    ending_notice: Length = _DEFAULTS.ending_notice_s
    no_show_grace: Length = _DEFAULTS.no_show_grace_s
    mail_url: Annotated[str | None, AfterValidator(_mail_url), Field(repr=False)] = None
    """It holds a password, so it has no option: any user of the machine can read a command line."""

    @classmethod
    def given(cls, **values: Any) -> "Settings":
        """From the options that were given, then the environment, then the defaults."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            problems = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
            raise Invalid("settings.invalid", f"{problems}.", "See `moorage serve --help`.") from None

    @property
    def address(self) -> tuple[str, int]:
        host, colon, port = self.listen.rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 65536):
            raise Invalid(
                "settings.listen",
                f"'{self.listen}' is not an address to listen on.",
                "Write HOST:PORT, as in 127.0.0.1:8640.",
            )
        return host.strip("[]") or "127.0.0.1", int(port)

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.data.resolve() / 'moorage.db'}"

    @property
    def policy(self) -> Policy:
        return Policy(
            turnover_gap_s=self.turnover_gap,
            disk_retention_s=self.disk_retention,
            offline_after_s=self.offline_after,
            rollout_hosts=self.rollout_hosts,
            rollout_patience_s=self.rollout_patience,
            ending_notice_s=self.ending_notice,
            no_show_grace_s=self.no_show_grace,
            mail_url=self.mail_url,
        )
