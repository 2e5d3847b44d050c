"""Making a host's profile true: cpusets, an isolated partition, interrupts and huge pages."""
