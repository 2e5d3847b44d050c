"""The OpenStack APIs: a package for each service, and what they have in common."""
