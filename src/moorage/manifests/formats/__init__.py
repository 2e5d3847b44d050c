"""The dialects that are read. Each module makes one `Format`, which `manifests.registry` lists."""
