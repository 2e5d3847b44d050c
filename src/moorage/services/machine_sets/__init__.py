"""Machine sets: a number of like VMs, in a lease or open-ended, that the service keeps running."""
