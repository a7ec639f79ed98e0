"""Rewriting the lists that loops read and fill (TensorList, TensorArray) as plain tensors.

The TFLite converter can do so only where every size is fixed, which rules out a free batch size
in any recurrent model. Here a list starts with size 1 along its unknown axes, and the first
write broadcasts it to the size of the item written.
"""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tensormill_workers.convert.graph.flow import Tracer, Trail
from tensormill_workers.convert.graph.ir import Body, Node, Shape, attr, shape_of
from tensormill_workers.convert.graph.simplify import simplify
from tensormill_workers.convert.graph.splice import splice

# By op: the inputs that matter, the list first. A TensorArray's contents travel as its "flow".
READS = {"TensorListGetItem": (0, 1), "TensorListGather": (0, 1), "TensorArrayReadV3": (2, 1)}
READS |= {"TensorArrayGatherV3": (2, 1)}
WRITES = {"TensorListSetItem": (0, 1, 2), "TensorArrayWriteV3": (3, 1, 2)}
LENGTHS = {"TensorListLength": (0,), "TensorArraySizeV3": (1,)}
WHOLE = {"TensorListStack": (0,), "TensorArrayScatterV3": (2,)}
"""Ops whose result is one of their inputs as it is."""
CONTINUES = dict.fromkeys([*WRITES, "TensorArrayScatterV3"], 0)


def lists_to_tensors(graph: Body) -> None:
    starts = graph.everywhere("TensorListFromTensor", "TensorListReserve", "TensorArrayV3")
    if not starts:
        return
    tracer = Tracer(graph)
    trails = [tracer.follow(body, _contents(node), CONTINUES) for body, node in starts]
    for (body, node), trail in zip(starts, trails, strict=True):
        if all(user.op in READS | WRITES | LENGTHS | WHOLE for _, user, _ in trail.uses):
            _rewrite(body, node, trail)
    simplify(graph)


def _contents(node: Node) -> str:
    return f"{node.name}:{int(node.op == 'TensorArrayV3')}"


def _rewrite(body: Body, start: Node, trail: Trail) -> None:
    is_array = start.op == "TensorArrayV3"
    dtype = tf.as_dtype(start.attrs["dtype" if is_array else "element_dtype"].type)
    shapes = [_item_shape(*place[:2]) for place in [(body, start), *trail.uses]]
    item = next((shape for shape in shapes if shape is not None), None)
    is_filled = any(node.op in WRITES for _, node, _ in trail.uses)
    if item is None and is_filled:
        return
    trail.retype(dtype, None if item is None else (None, *item))
    if start.op == "TensorListFromTensor":
        start.become("Identity", start.inputs[:1], T=dtype)
    else:
        empty = partial(_empty, item or (), dtype)
        # An array's handle, its first output, is left with no use.
        outputs = (lambda size: (size, empty(size))) if is_array else empty
        splice(body, start, outputs, [start.inputs[0 if is_array else 1]])
    # Writes go first, and as placeholders for their type, since other uses may read them.
    plans = [(part, node, node.op, list(node.inputs)) for part, node, _ in trail.uses]
    for _, node, op, _ in plans:
        if op in CONTINUES:
            node.become("Identity", [], T=attr(dtype))
    for part, node, op, inputs in plans:
        slots = (READS | WRITES | LENGTHS | WHOLE)[op]
        code = tf.gather if op in READS else _write if op in WRITES else tf.identity
        splice(part, node, _length if op in LENGTHS else code, [inputs[slot] for slot in slots])


def _item_shape(body: Body, node: Node) -> Shape:
    if "element_shape" in node.attrs:
        return shape_of(node.attrs["element_shape"].shape)
    slot = 0 if node.op == "TensorListReserve" else -1
    if node.op in ("TensorListReserve", "TensorListStack", "TensorListFromTensor"):
        sizes = body.constant(node.inputs[slot])
        if sizes is not None and sizes.ndim:
            return tuple(None if size < 0 else size for size in sizes.tolist())
    return None


def _empty(item: tuple[int | None, ...], dtype: Any, length: Any) -> Any:
    sizes = [tf.reshape(length, []), *(size or 1 for size in item)]
    return tf.fill(tf.stack(sizes), np.zeros((), dtype.as_numpy_dtype))


def _length(items: Any) -> Any:
    return tf.shape(items)[0]


def _write(items: Any, index: Any, item: Any) -> Any:
    sizes = tf.shape(item)
    grown = tf.broadcast_to(items, tf.concat([tf.shape(items)[:1], sizes], 0))
    corner = tf.concat([tf.reshape(index, [1]), sizes * 0], 0)
    return gen_xla_ops.xla_dynamic_update_slice(grown, tf.expand_dims(item, 0), corner)
