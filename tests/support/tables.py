"""A lab's database, reached behind the service's back."""

import sqlite3
from contextlib import closing


def sql(lab, script):
    """Run statements, and make the service read its hosts again."""
    with closing(_connect(lab)) as db:
        db.executescript(script)
    lab.restart()


def tables(lab):
    """Every row of every table, but for the revision, which is the write lock."""
    with closing(_connect(lab)) as db:
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {
            name: db.execute(f'SELECT * FROM "{name}"').fetchall() for name in names if name != "revision"
        }


def _connect(lab):
    (file,) = lab.settings.data.glob("*.db")
    return sqlite3.connect(file)
