"""`moorage apply`, `diff`, `delete`, `export` and `schema`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Exit, Option

from moorage.cli import manifest_files, output, plan_view
from moorage.cli.bodies import pairs, with_options
from moorage.cli.output import JsonFlag, emit, say
from moorage.cli.prompts import YesFlag, confirm, will_ask
from moorage.client import session
from moorage.client.connection import Connection, path
from moorage.core.errors import Conflict
from moorage.core.text import counted
from moorage.wire.manifests import Commitment, Options, Plan, Submission

DIFFERS = 3
"""Apart from 1 and 2, so that a script can tell a difference from a failure."""

Files = Annotated[
    list[str],
    Option(
        "--file",
        "--filename",
        "-f",
        metavar="FILE",
        help="A file, a folder, or - for standard input. Repeatable.",
    ),
]
MoreFiles = Annotated[list[str] | None, Argument(hidden=True, metavar="[FILE]...")]
"""So that the shell may expand `-f *.yaml`."""
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan, and change nothing.")]


def _submission(
    files: Files,
    more: MoreFiles = None,
    on: Annotated[
        list[str] | None, Option(metavar="HOST", help="The host that a foreign file is meant for.")
    ] = None,
    stack: Annotated[str | None, Option(metavar="NAME", help="The stack that a template makes.")] = None,
    parameters: Annotated[
        list[str] | None, Option("--parameter", metavar="K=V", help="A template's parameter.")
    ] = None,
) -> Submission:
    # The service checks the options, and says what is wrong in its own words.
    options = Options.model_construct(on=on or [], stack=stack, parameters=pairs("--parameter", parameters))
    return Submission(files=manifest_files.gather([*files, *(more or ())]), options=options)


@with_options(submission=_submission)
def apply(
    submission: Submission, dry_run: DryRun = False, yes: YesFlag = False, as_json: JsonFlag = False
) -> None:
    """Make things as the files declare them, all at once or not at all.

    The plan is shown first. On a terminal you are asked. Elsewhere it goes ahead, but needs --yes to delete
    something or to degrade a lease.
    """
    _carry_out(submission, dry_run, yes, as_json)


@with_options(submission=_submission)
def delete(
    submission: Submission, dry_run: DryRun = False, yes: YesFlag = False, as_json: JsonFlag = False
) -> None:
    """Remove what the files declare. A host loses its profile, and stays enrolled."""
    _carry_out(submission.model_copy(update={"delete": True}), dry_run, yes, as_json)


@with_options(submission=_submission)
def diff(
    submission: Submission,
    exit_code: Annotated[
        bool, Option("--exit-code", help=f"Exit {DIFFERS} if anything would change.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what applying the files would change, and which bookings it would move or break."""
    with connect() as service:
        plan = _plan(service, submission)
    emit(plan, as_json, plan_view.show)
    if exit_code and plan.changes:
        raise Exit(DIFFERS)


def export(
    kind: Annotated[
        str | None, Argument(metavar="[KIND]", help="Only this kind. Users are printed only so.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print documents that declare things as they are. Applying them changes nothing."""
    with connect() as service:
        documents = service.get(path("declarations"), list[dict[str, Any]], {"kind": kind})
    emit(documents, as_json, _print_yaml)


def schema(
    kind: Annotated[str | None, Argument(metavar="[KIND]", help="Left out: a schema for every kind.")] = None,
) -> None:
    """Print the JSON Schema of Moorage's own documents."""
    from moorage.manifests.formats import native
    from moorage.manifests.registry import KINDS

    output.print_json(native.schema(KINDS, kind))


def connect() -> Connection:
    """Connect with a long timeout.

    Files for a whole fleet can take longer than the usual minute, and giving up would not stop the commit.
    """
    return session.current().connect(timeout_s=600)


def _plan(service: Connection, submission: Submission) -> Plan:
    return service.call("POST", path("declarations", "plan"), submission, Plan)


def _carry_out(submission: Submission, dry_run: bool, yes: bool, as_json: bool) -> None:
    with connect() as service:
        plan = _plan(service, submission)
        if dry_run or not plan.changes:
            emit(plan, as_json, plan_view.show)
            return
        asks = will_ask(yes)
        if asks or not as_json:
            with redirect_stdout(sys.stderr if as_json else sys.stdout):
                plan_view.show(plan)
        if plan.harms and not (asks or yes):
            raise Conflict(
                "plan.unconfirmed",
                f"This plan would {plan.harms}.",
                "Nothing was changed. Add --yes to go ahead.",
                {"plan": plan.model_dump(mode="json")},
            )
        confirm("Go ahead?", yes)
        for upload in {upload.sha256: upload for upload in plan.uploads}.values():
            manifest_files.send_image(service, upload)
        commitment = Commitment(**dict(submission), confirmed=plan.digest)
        done = service.call("POST", path("declarations", "apply"), commitment, Plan)
    emit(done, as_json, _show_done)


def _show_done(plan: Plan) -> None:
    say(f"Made {counted(len(plan.changes), 'change')}.")
    for name, key in plan.private_keys.items():
        say(f"The private key of key pair {name} is not stored. Save it now:")
        for line in key.splitlines():
            say(line)


def _print_yaml(documents: list[dict[str, Any]]) -> None:
    from ruamel.yaml import YAML

    yaml = YAML(pure=True)
    yaml.width = sys.maxsize
    # Escapes survive any locale.
    yaml.allow_unicode = sys.stdout.encoding.lower() == "utf-8"
    yaml.indent(sequence=4, offset=2)
    yaml.dump_all(documents, sys.stdout)
