"""The edges to published formats, each in the module named after its target format."""
