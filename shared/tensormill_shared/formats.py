"""The format graph. Edges are declared here and implemented in `tensormill_workers.convert`."""

from collections import deque
from dataclasses import dataclass
from enum import Enum

from tensormill_shared.errors import Unsupported


class Role(str, Enum):
    """A kind of worker. Each has a queue of the same name."""

    CONVERT = "convert"
    CPU = "cpu"


class Format(str, Enum):
    SAVED_MODEL = "saved_model"
    KERAS2 = "keras2"
    KERAS3 = "keras3"
    ONNX = "onnx"
    TF_GRAPH = "tf_graph"
    """The in-memory graph that every TensorFlow source loads into and every exporter reads."""


@dataclass(frozen=True)
class Edge:
    source: Format
    target: Format
    role: Role


EDGES: list[Edge] = []


def edge(source: Format, target: Format, role: Role = Role.CONVERT) -> Edge:
    EDGES.append(Edge(source, target, role))
    return EDGES[-1]


LOAD_SAVED_MODEL = edge(Format.SAVED_MODEL, Format.TF_GRAPH)
LOAD_KERAS2 = edge(Format.KERAS2, Format.TF_GRAPH)
LOAD_KERAS3 = edge(Format.KERAS3, Format.TF_GRAPH)
EXPORT_ONNX = edge(Format.TF_GRAPH, Format.ONNX)
ACCEPT_ONNX = edge(Format.ONNX, Format.ONNX)

TARGETS: dict[Format, Role] = {Format.ONNX: Role.CPU}
"""The formats that a conversion can end in, and the workers that run each."""


def route(source: Format, target: Format) -> list[Edge]:
    """Return the shortest chain of one or more edges from `source` to `target`."""
    paths = deque([step] for step in EDGES if step.source is source)
    seen = set()
    while paths:
        path = paths.popleft()
        end = path[-1].target
        if end is target:
            return path
        if end not in seen:
            seen.add(end)
            paths.extend([*path, step] for step in EDGES if step.source is end)
    offered = ", ".join(known.value for known in TARGETS if known in seen)
    raise Unsupported(
        f"There is no route from {source.value} to {target.value}.",
        f"Convert it to one of: {offered}; or start from the model that it was made from.",
    )


def builder(target: Format) -> Role:
    """Return the workers that take the last step to `target`."""
    return next(step.role for step in EDGES if step.target is target)
