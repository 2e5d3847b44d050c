"""A typed HTTP client of the native API."""
