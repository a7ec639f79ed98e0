"""A frozen GraphDef: one file, whose input and output nodes have the source's names."""

import re
from pathlib import Path

from tensormill_shared.formats import EXPORT_FROZEN
from tensormill_workers.convert.graph import protos
from tensormill_workers.convert.graph.ir import Body, attr, node_name
from tensormill_workers.convert.graph.model import TfGraph
from tensormill_workers.convert.graph.tables import fill_on_first_use
from tensormill_workers.convert.steps import Context, implements
from tensormill_workers.runtimes.frozen import INPUT_MARK, OUTPUT_MARK


@implements(EXPORT_FROZEN)
def export_frozen(graph: TfGraph, context: Context) -> Path:
    path = context.out / "model.pb"
    path.write_bytes(
        protos.write(standalone(graph.pure_copy())).SerializeToString(deterministic=True)
    )
    return path


def standalone(graph: TfGraph) -> Body:
    """Make the graph's body need no set-up, and give its endpoints the source's names."""
    body = graph.body
    fill_on_first_use(body, graph.tables)
    body.results = [
        body.add("output", "Identity", [t], T=body.dtype(t)).output for t in body.results
    ]
    for mark, names, tensors in [
        (INPUT_MARK, graph.inputs, "args"),
        (OUTPUT_MARK, graph.outputs, "results"),
    ]:
        for index, name in enumerate(names):
            node = body.producer(getattr(body, tensors)[index])
            node.attrs[mark] = attr(name.encode())
            valid = re.sub(r"^(?=[^A-Za-z0-9.])", ".", re.sub(r"[^\w./-]", "_", name, flags=re.A))
            if node.name != valid:
                if valid in body.nodes:
                    _rename(body, valid, body.unused_name(f"{valid}/inner"))
                _rename(body, node.name, valid)
    body.prune()
    return body


def _rename(body: Body, old: str, new: str) -> None:
    node = body.nodes[new] = body.nodes.pop(old)
    node.name = new
    body.redirect({f"{old}:{i}": f"{new}:{i}" for i in range(len(node.output_slots()))})
    body.args = [node.output if node_name(tensor) == old else tensor for tensor in body.args]
    for other in body.nodes.values():
        other.after = [new if name == old else name for name in other.after]
