"""The native and agent HTTP APIs: thin edges over the services."""
