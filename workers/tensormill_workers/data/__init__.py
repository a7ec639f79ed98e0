"""Inputs as people have them, and results as they want them."""
