"""The models of the native and agent APIs."""
