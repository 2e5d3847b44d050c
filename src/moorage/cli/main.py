"""The entry point: picks the command, loads only that one, and turns every failure into a message."""

import gc
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from moorage import wire
from moorage.cli.commands import COMMANDS, SECTIONS
from moorage.cli.errors import WrongUsage
from moorage.core.errors import MoorageError, did_you_mean

# As a shell reports a process that these signals ended.
INTERRUPTED = 130
PIPE_CLOSED = 141


def main() -> NoReturn:
    _start_quickly(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log file must show a long-running command's lines as they come, in any locale.
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = PIPE_CLOSED
    except KeyboardInterrupt:
        status = INTERRUPTED
    # A client has closed what it opened. Python would take every module apart, and after a stream it would
    # wait for the thread that still reads standard input.
    if wire.only_a_client:
        os._exit(status)
    gc.freeze()  # Python would walk every module once more as it exits.
    sys.exit(status)


def _start_quickly(arguments: list[str]) -> None:
    """Most of a short command is its imports."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    words, _ = _take_project(_take_json_flag(arguments)[0])
    wire.only_a_client = bool(words) and words[0] in SECTIONS["Book"] | SECTIONS["Operate"]
    # A client ends before its first collection. The service gains too: a long reply would set off many.
    gc.set_threshold(500_000 if wire.only_a_client else 50_000)
    if wire.only_a_client:
        # httpx2 loads these if they are installed, but needs them only for async calls.
        sys.modules.update(dict.fromkeys(("anyio", "trio")))  # type: ignore[arg-type]


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit status."""
    words, as_json = _take_json_flag(list(arguments))
    try:
        return _dispatch(words, as_json)
    except BrokenPipeError:
        raise
    except MoorageError as error:
        return _fail(error, as_json)
    except Exception as error:
        if os.environ.get("MOORAGE_DEBUG"):
            raise
        return _fail(_unexpected(error), as_json)


def _take_json_flag(words: list[str]) -> tuple[list[str], bool]:
    """Read before all else, so that even a line that does not parse fails in JSON."""
    end = _count_own_words(words)
    return [word for word in words[:end] if word != "--json"] + words[end:], "--json" in words[:end]


def _count_own_words(words: list[str]) -> int:
    """Count the words before `--`, or before those that `vm ssh` passes on, which follow the VM's name."""
    end = words.index("--") if "--" in words else len(words)
    places = [place for place in range(end) if words[place] != "--json"]
    command, _ = _take_project([words[place] for place in places])
    if command[:2] != ["vm", "ssh"]:
        return end
    rest = command[2:]
    while rest and rest[0].startswith("-"):
        rest = rest[2 if rest[0] == "--timeout" else 1 :]
    passed_on = rest[1:]
    return places[-len(passed_on)] if passed_on else end


def _take_project(words: list[str]) -> tuple[list[str], str | None]:
    """Split off each `--project` that stands before the command. The last one counts."""
    match words:
        case ["--project", project, *rest] if rest:
            pass
        case [option, *rest] if option.startswith("--project=") and rest:
            project = option.partition("=")[2]
        case _:
            return words, None
    rest, later = _take_project(rest)
    return rest, project if later is None else later


def _dispatch(words: list[str], as_json: bool) -> int:
    rest, project = _take_project(words)
    if project is not None:
        return _in_project(project, rest, as_json)
    match words:
        case [] | ["--help" | "-h", *_] | ["help"]:
            print(_overview())
            return 0
        case ["--version" | "version", *_]:
            from importlib.metadata import version

            number = version("moorage")
            print(json.dumps({"version": number}) if as_json else f"moorage {number}")
            return 0
        case ["__complete", "--", *typed] if typed:
            from moorage.cli.candidates import candidates

            print(*candidates(typed), sep="\n")
            return 0
        case ["help", *topic]:
            return _dispatch([*topic, "--help"], as_json)
        case [name, *rest] if name in COMMANDS:
            from moorage.cli.invocation import invoke

            return invoke(name, rest, as_json)
    if words[0].startswith("-"):
        raise WrongUsage(
            f"No such option before a command: {words[0]}.", "Put options after the command that takes them."
        )
    raise WrongUsage(
        f"There is no command '{words[0]}'.",
        f"{did_you_mean(words[0], COMMANDS)}`moorage --help` lists the commands.",
    )


def _in_project(project: str, words: list[str], as_json: bool) -> int:
    from moorage.client.session import chosen_project

    before = chosen_project.set(project)
    try:
        return _dispatch(words, as_json)
    finally:
        chosen_project.reset(before)


def _overview() -> str:
    width = max(map(len, COMMANDS))
    lines = [
        "Usage: moorage COMMAND [OPTIONS]",
        "",
        "Book GPUs, pinned cores or whole KVM hosts, and get a VM whose hardware is aligned as promised.",
    ]
    for title, section in SECTIONS.items():
        lines += ["", f"{title}:"]
        lines += [f"  {name:{width}}  {command.summary}" for name, command in section.items()]
    lines += [
        "",
        "Options:",
        f"  {'--json':{width}}  Print one JSON document",
        f"  {'--project P':{width}}  Before the command: act in another of your projects",
        f"  {'--help':{width}}  Explain a command, as in `moorage book --help`",
        f"  {'--version':{width}}  Print the version",
        "",
        "New here? `moorage demo` needs no hardware and no set-up.",
    ]
    return "\n".join(lines)


def _unexpected(error: Exception) -> MoorageError:
    if isinstance(error, OSError) and error.filename:
        return MoorageError(
            "file.unusable",
            f"Cannot use {error.filename}: {error.strerror}.",
            "Check the path, its permissions and the room on its disk.",
        )
    return MoorageError(
        "internal",
        f"Unexpected {type(error).__name__}: {error}",
        "This is a fault in Moorage. Please report it, with what MOORAGE_DEBUG=1 prints.",
    )


def _fail(error: MoorageError, as_json: bool) -> int:
    from moorage.cli.output import show_error

    show_error(error, as_json)
    return 2 if isinstance(error, WrongUsage) else 1
