"""The process on each host: it reports the hardware and runs what the service wants."""
