"""Nova's API, from microversion 2.1 to 2.87."""
