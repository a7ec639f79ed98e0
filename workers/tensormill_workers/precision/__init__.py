"""Judging lower precisions. It needs only NumPy, so every kind of worker can do it."""
