"""The Orchestration API, as Heat serves it."""
