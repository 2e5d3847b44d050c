"""The pages: an edge over the same services as the API, for people with a browser."""
