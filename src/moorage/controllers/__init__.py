"""Periodic work. Each `tick` reads what is true now, so a repeat or a late run is harmless."""
