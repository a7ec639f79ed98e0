"""Rewriting ops that an exporter lacks, or gets wrong, in terms of ops that it has."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tensormill_workers.convert.graph.grid import Grid
from tensormill_workers.convert.graph.ir import Body, Node
from tensormill_workers.convert.graph.simplify import simplify
from tensormill_workers.convert.graph.splice import splice

FAKE_QUANT = (
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
)
Replacement = Callable[..., Any] | None
"""TensorFlow code to put in a node's place, or None to leave the node alone."""


def lower(graph: Body, ops: Iterable[str]) -> None:
    changed = False
    for body, node in graph.everywhere(*ops):
        if replacement := RULES[node.op](body, node):
            splice(body, node, replacement)
            changed = True
    if changed:
        simplify(graph)


def learned_grid(body: Body, node: Node) -> Grid | None:
    """Return a FakeQuant node's levels, unless they are computed as the model runs."""
    ends: list[Any] = list(map(body.constant, node.inputs[1:]))
    if node.op == "FakeQuantWithMinMaxArgs":
        ends = [np.float32(node.attrs["min"].f), np.float32(node.attrs["max"].f)]
    if any(end is None for end in ends):
        return None
    return Grid.learned(ends[0], ends[1], node.attrs["num_bits"].i, node.attrs["narrow_range"].b)


def _fake_quant(body: Body, node: Node) -> Replacement:
    """Exporters turn these into integer kernels, which round differently from the source."""
    if (grid := learned_grid(body, node)) is None:
        return None
    bottom, top, step, inverse, _ = grid

    def quantize(x: Any, *_: Any) -> Any:
        clamped = tf.maximum(tf.minimum(x, top), bottom)
        return tf.floor((clamped - bottom) * inverse + 0.5) * step + bottom

    return quantize


def _floor_division(body: Body, node: Node) -> Replacement:
    """ONNX divides integers toward zero, where TensorFlow rounds down."""
    if not body.dtype(node.output).is_integer:
        return None
    wants_remainder = node.op == "FloorMod"

    def divide(x: Any, y: Any) -> Any:
        quotient = tf.raw_ops.Div(x=x, y=y)
        remainder = x - quotient * y
        excess = tf.cast((remainder < 0) & (y > 0) | (remainder > 0) & (y < 0), x.dtype)
        return remainder + excess * y if wants_remainder else quotient - excess

    return divide


def _bucketize(body: Body, node: Node) -> Replacement:
    edges = list(node.attrs["boundaries"].list.f)
    return lambda x: tf.reduce_sum(
        tf.cast(tf.expand_dims(tf.cast(x, tf.float32), -1) >= edges, tf.int32), -1
    )


def _count_by_row(body: Body, node: Node) -> Replacement:
    weights = body.constant(node.inputs[2])
    if weights is None or weights.size:
        return None
    reduce = tf.reduce_max if node.attrs["binary_output"].b else tf.reduce_sum
    dtype = body.dtype(node.output)
    return lambda ids, size, _: reduce(tf.one_hot(ids, tf.cast(size, tf.int32), dtype=dtype), -2)


def _slice_then_expand(body: Body, node: Node) -> Replacement:
    """TFLite's slice cannot add axes to a tensor that has free sizes."""
    begin = body.constant(node.inputs[1])
    masks = {key: value.i for key, value in node.attrs.items() if key.endswith("_mask")}
    if begin is None or not masks["new_axis_mask"]:
        return None

    def marked(mask: str) -> list[int]:
        return [place for place in range(len(begin)) if masks[mask] >> place & 1]

    added, shrunk = marked("new_axis_mask"), marked("shrink_axis_mask")
    kept = [place for place in range(len(begin)) if place not in added]
    given = [place for place in range(len(begin)) if place not in shrunk]
    ellipsis = min(marked("ellipsis_mask"), default=len(begin))
    axes = [given.index(place) for place in added if place < ellipsis]
    axes += [given.index(place) - len(given) for place in reversed(added) if place > ellipsis]
    rest = {
        key: sum(1 << i for i, place in enumerate(kept) if place in marked(key)) for key in masks
    }

    def replacement(x: Any, *bounds: Any) -> Any:
        if kept:
            x = tf.strided_slice(x, *(tf.gather(bound, kept) for bound in bounds), **rest)
        return functools.reduce(tf.expand_dims, axes, x)

    return replacement


RULES: dict[str, Callable[[Body, Node], Replacement]] = {
    **dict.fromkeys(FAKE_QUANT, _fake_quant),
    "Bucketize": _bucketize,
    "DenseBincount": _count_by_row,
    "StridedSlice": _slice_then_expand,
    "FloorDiv": _floor_division,
    "FloorMod": _floor_division,
    "Erfc": lambda body, node: lambda x: 1 - tf.math.erf(x),
}
