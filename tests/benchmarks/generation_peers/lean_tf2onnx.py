"""tf2onnx's command without the passes that take it past 12 GB at GPT-2-small's size."""

import os

os.environ["TF2ONNX_CATCH_ERRORS"] = "FALSE"

from tf2onnx import convert, optimizer, tf_loader

# These two leave each weight directly on its MatMul, where quantize_dynamic looks for it.
kept = {name: optimizer._optimizers[name] for name in ("remove_identity", "fold_constants")}
optimizer._get_optimizers = lambda: kept
tf_loader.tf_optimize = lambda inputs, outputs, graph, *more, **named: graph
convert.main()
