"""Turning the inference graph into an ONNX model."""

from typing import Any

import onnx
import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

from tensormill_shared.errors import Unsupported
from tensormill_shared.signature import TensorSpec
from tensormill_workers.convert.graph import protos
from tensormill_workers.convert.graph.lowering import FAKE_QUANT, lower
from tensormill_workers.convert.graph.model import TfGraph
from tensormill_workers.convert.steps import Context
from tensormill_workers.convert.targets import tf2onnx_patches

LOWERED = (*FAKE_QUANT, "Erfc", "FloorDiv")


def export(graph: TfGraph, opset: int, context: Context) -> tf2onnx_patches.Converted:
    graph = graph.pure_copy()
    graph.pin_ranks(context)
    body = graph.body
    if shared := graph.inputs.keys() & graph.outputs.keys():
        raise Unsupported(
            f"{shared.pop()!r} names both an input and an output, which ONNX does not allow.",
            "Rename one of them, or choose other --outputs.",
        )
    lower(body, LOWERED)
    body.results = [
        body.add("output", "Identity", [t], T=body.dtype(t)).output for t in body.results
    ]
    names = {tensor: name for name, tensor in (graph.inputs | graph.outputs).items()}
    names = {name: f"{name}/inner" for name in names.values()} | names

    graph_def, weights = protos.write_light(body)
    folded = protos.imported(_with_shapes_folded(graph_def, [*body.args, *body.results]))
    tables = {name.encode(): table for name, table in graph.tables.items()}
    model, weights = tf2onnx_patches.from_tensorflow(
        folded, weights, body.args, body.results, names, tables, opset
    )
    for value, spec in zip(model.graph.output, graph.signature.outputs, strict=True):
        _declare(value, spec)
    return model, weights


def _with_shapes_folded(graph_def: Any, kept: list[str]) -> Any:
    """Run the two Grappler passes whose results tf2onnx's patterns expect."""
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers[:] = ["constfold", "dependency"]
    options.min_graph_nodes = -1
    options.experimental_disable_folding_quantization_emulation = True
    meta = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta.collection_def["train_op"].node_list.value.extend(kept)
    return tf_optimizer.OptimizeGraph(config, meta)


def _declare(value: onnx.ValueInfoProto, spec: TensorSpec) -> None:
    """Give an output the shape that TensorFlow inferred, which tf2onnx's may contradict."""
    if spec.shape is not None:
        sizes = [f"{spec.name}_{axis}" if n is None else n for axis, n in enumerate(spec.shape)]
        kind = value.type.tensor_type.elem_type
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, sizes))
