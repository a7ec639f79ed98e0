"""Lowering a verified float model's precision, layer by layer."""
