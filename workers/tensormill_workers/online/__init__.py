"""Online calls: `predict` and the Open Inference Protocol."""
