"""Neutron's API, read-only."""
