"""The one-machine stack: Redis, the API and workers under a small supervisor."""
