"""The edges into the inference graph, each in the module named after its source format."""
