"""A lab's database, reached behind the service's back."""

from moorage.store.backends import Postgres
from moorage.store.schema import all_tables

SQLITES_JSON_SET = r"""
    CREATE OR REPLACE FUNCTION json_set(document text, path text, value json) RETURNS text
    RETURN jsonb_set(document::jsonb, regexp_split_to_array(substr(path, 3), '[].[]+'), value::jsonb)::text
"""


def sql(lab, script):
    """Run statements, and make the service read its hosts again."""
    backend = lab.site.store.backend
    with backend.writing(60) as connection:
        if isinstance(backend, Postgres):
            connection.exec_driver_sql(SQLITES_JSON_SET)
        for statement in script.split(";"):
            connection.exec_driver_sql(statement)
    lab.restart()


def tables(lab):
    """Every row of every table, but for the two that change when nothing else does."""
    with lab.site.store.backend.reading() as connection:
        return {
            name: sorted(connection.exec_driver_sql(f'SELECT * FROM "{name}"'), key=repr)
            for name in all_tables().tables
            if name not in ("revision", "heartbeats")
        }
