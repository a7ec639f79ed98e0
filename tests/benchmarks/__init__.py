"""`make bench [ARGS="conversion online bulk interfaces"]`. See docs/performance.md."""
