"""Alembic's scripts. A released migration is never edited: a change of tables adds the next one."""
