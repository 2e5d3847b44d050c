"""Bringing a database's tables up to date."""

import importlib
import pkgutil

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

import moorage.store
from moorage.core.errors import Invalid
from moorage.store.rows import metadata


def all_tables() -> sa.MetaData:
    """Each module of the store defines its own tables, so all must be loaded before they are compared."""
    for module in pkgutil.iter_modules(moorage.store.__path__):
        importlib.import_module(f"moorage.store.{module.name}")
    return metadata


def migrate(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "moorage.store:migrations")
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = MigrationContext.configure(connection).get_current_revision()
    if found is not None and found not in known:
        raise Invalid(
            "database.newer",
            f"The database has format {found}, which is newer than this Moorage. It was left untouched.",
            "Upgrade Moorage, or restore a backup that this version made.",
        )
    all_tables()
    command.upgrade(config, "head")
