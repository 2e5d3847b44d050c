"""Simulated hosts on the real agent loop."""
