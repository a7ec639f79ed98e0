"""Frozen graphs that Tensormill wrote, on TensorFlow."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from tensormill_workers.runtimes.tf_session import SessionRuntime, new_session

INPUT_MARK = "_tensormill_input"
OUTPUT_MARK = "_tensormill_output"
"""Attributes that hold the model's names, since not every name is a valid node name."""


def load(path: Path, threads: int) -> SessionRuntime:
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    return SessionRuntime(new_session(graph, threads, optimize=True), *marked_endpoints(graph_def))


def marked_endpoints(graph_def: Any) -> tuple[dict[str, str], dict[str, str]]:
    """Return the tensors of the inputs and of the outputs, by name."""
    inputs, outputs = (
        {n.attr[mark].s.decode(): f"{n.name}:0" for n in graph_def.node if mark in n.attr}
        for mark in (INPUT_MARK, OUTPUT_MARK)
    )
    return inputs, outputs
