"""Reservation (Blazar v1)."""
