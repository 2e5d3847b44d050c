"""What can be declared. Each module makes one `Kind`, which `manifests.registry` lists."""
