"""One function per use case, each with its own authorisation."""
