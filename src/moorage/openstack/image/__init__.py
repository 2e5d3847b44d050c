"""Glance's API, read-only."""
