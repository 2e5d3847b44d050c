"""Backing up and restoring a `Lab`."""

from contextlib import contextmanager

from moorage.server import installation


def back_up(lab, name="lab.backup"):
    reply = lab.http.post("/v1/backups", headers={"Authorization": f"Bearer {lab.token}"})
    assert reply.status_code == 200, reply.text
    (lab.folder / name).write_bytes(reply.content)
    return lab.folder / name


@contextmanager
def stopped(lab):
    """It starts again with the settings that it has by then."""
    lab.__exit__()
    try:
        yield
    finally:
        lab.restart()


def restore(lab, file):
    """The service's controllers run before any agent is heard, as they do when it starts."""
    with stopped(lab):
        done = installation.restore(lab.settings, file, lambda: lab.now)
    lab.tick()
    return done


def contents(folder):
    """The bytes of every file."""
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
