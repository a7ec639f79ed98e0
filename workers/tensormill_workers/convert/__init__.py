"""Conversion, verification and inspection, as plain functions of files."""
