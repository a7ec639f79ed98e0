"""Rewriting ops that an exporter lacks, or gets wrong, in terms of ops that it has."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tensormill_workers.convert.graph.ir import Body, Node
from tensormill_workers.convert.graph.simplify import simplify
from tensormill_workers.convert.graph.splice import splice

FAKE_QUANT = (
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
)
Rule = Callable[[Body, Node], Callable[..., Any] | None]
"""Returns TensorFlow code to put in the node's place, or None to leave the node alone."""


def lower(graph: Body, ops: Iterable[str]) -> None:
    changed = False
    for body, node in graph.everywhere(*ops):
        if replacement := RULES[node.op](body, node):
            splice(body, node, replacement)
            changed = True
    if changed:
        simplify(graph)


def _fake_quant(body: Body, node: Node) -> Callable[..., Any] | None:
    """Exporters turn these into integer kernels, which round differently from the source."""
    if node.op == "FakeQuantWithMinMaxArgs":
        low, high = np.float32(node.attrs["min"].f), np.float32(node.attrs["max"].f)
    else:
        low, high = map(body.constant, node.inputs[1:])
    if low is None or high is None:
        return None
    first = np.float32(node.attrs["narrow_range"].b)
    last = np.float32(2 ** node.attrs["num_bits"].i - 1)
    # As in TensorFlow's kernel, the range moves until zero falls exactly on a level.
    is_empty = low == high
    span = np.where(is_empty, np.float32(1), high - low)
    step, inverse = span / (last - first), (last - first) / span
    zero = np.floor(np.clip(first - low / step, first, last) + np.float32(0.5))
    bottom = np.where(is_empty, np.float32(0), (first - zero) * step)
    top = np.where(is_empty, np.float32(0), (last - zero) * step)

    def quantize(x: Any, *_: Any) -> Any:
        clamped = tf.maximum(tf.minimum(x, top), bottom)
        return tf.floor((clamped - bottom) * inverse + 0.5) * step + bottom

    return quantize


def _floor_div(body: Body, node: Node) -> Callable[..., Any] | None:
    """ONNX divides integers toward zero, so the remainder is taken off first."""
    if not body.dtype(node.output).is_integer:
        return None
    return lambda x, y: tf.raw_ops.Div(x=x - tf.math.floormod(x, y), y=y)


def _always(replacement: Callable[..., Any], body: Body, node: Node) -> Callable[..., Any]:
    return replacement


RULES: dict[str, Rule] = {
    **dict.fromkeys(FAKE_QUANT, _fake_quant),
    "FloorDiv": _floor_div,
    "Erfc": partial(_always, lambda x: 1 - tf.math.erf(x)),
}
