"""GPT models: reading their checkpoints, exporting and proving them, and generating text."""
