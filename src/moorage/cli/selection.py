"""The options that narrow `lease list` and `vm list`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Protocol, TypeVar, get_args

from typer import Option

from moorage.cli.errors import WrongUsage
from moorage.cli.output import emit, say
from moorage.client import session
from moorage.client.connection import Connection, path

if TYPE_CHECKING:
    from moorage.wire.identity import User


class Listed(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def project(self) -> str: ...
    @property
    def state(self) -> str: ...


T = TypeVar("T", bound=Listed)


def named_project(service: Connection) -> str | None:
    """Return the name of the project that was given before the command. It narrows an administrator's lists."""
    return _me(service).project if session.chosen_project.get() else None


@dataclass(frozen=True, slots=True)
class Selection:
    """What to list. Its fields are options, by way of `with_options`."""

    mine: Annotated[bool, Option("--mine", help="Only your own.")] = False
    user: Annotated[str | None, Option("--user", metavar="USER", help="Only this user's.")] = None
    project: Annotated[str | None, Option("--project", metavar="PROJECT", help="Only this project's.")] = None
    host: Annotated[str | None, Option("--host", "--on", metavar="HOST", help="Only on this host.")] = None
    state: Annotated[str | None, Option("--state", metavar="STATE", help="Only in this state.")] = None
    ids: Annotated[bool, Option("--ids", "-q", help="Print only the ids, to pass to another command.")] = (
        False
    )

    def connect(self) -> Connection:
        """Connect to act in the project that is asked for, if the user is a member of it."""
        current = session.current()
        if self.project:
            with current.connect() as service:
                if any(each.project == self.project for each in _me(service).memberships):
                    current = current.model_copy(update={"project": self.project})
        return current.connect()

    def pick(
        self, service: Connection, things: Iterable[T], states: object, hosts_of: Callable[[T], Iterable[str]]
    ) -> list[T]:
        """Return the things that meet every option. `states` is the `Literal` of their states."""
        state = self.state and self.state.lower()
        if state and state not in get_args(states):
            raise WrongUsage(
                f"There is no state '{self.state}'.", f"Give one of {', '.join(get_args(states))}."
            )
        me = _me(service).name if self.mine else None
        project = self.project or named_project(service)
        return [
            thing
            for thing in things
            if me in (None, thing.user)
            and self.user in (None, thing.user)
            and project in (None, thing.project)
            and state in (None, thing.state)
            and self.host in (None, *hosts_of(thing))
        ]

    def emit(self, things: list[T], as_json: bool, show: Callable[[list[T]], None]) -> None:
        if self.ids:
            emit([thing.id for thing in things], as_json, _show_ids)
        elif things or self == Selection():
            emit(things, as_json, show)
        else:
            emit(things, as_json, lambda _: say("None matches."))


def _me(service: Connection) -> "User":
    from moorage.wire.identity import User  # Here, as a list without options does not need it.

    return service.get(path("me"), User)


def _show_ids(ids: Sequence[str]) -> None:
    for each in ids:
        say(each)
