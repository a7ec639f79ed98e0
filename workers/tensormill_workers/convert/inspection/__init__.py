"""Surveys of each format, which `inspect` summarizes."""
