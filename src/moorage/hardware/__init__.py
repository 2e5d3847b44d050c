"""Readers that turn sysfs, hwloc XML and libvirt capabilities into a `Machine`."""
