"""The models of the native and agent APIs."""

only_a_client = False
"""Set before any model is imported, by a process that will publish no schema and use few of the models.

It is then spared reading their docstrings and building their validators, which is a fifth of a short command.
"""
