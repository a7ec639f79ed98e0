"""`make bench [ARGS="SUITE ..."]`. See docs/performance.md."""
