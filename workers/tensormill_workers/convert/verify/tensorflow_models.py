"""Looking inside a frozen graph or a SavedModel that was just written."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tensormill_shared.arrays import Tensors
from tensormill_workers.convert.steps import THREADS
from tensormill_workers.runtimes import frozen, saved_model
from tensormill_workers.runtimes.tf_session import SessionRuntime


def trace(path: Path, inputs: Tensors, names: Sequence[str]) -> Tensors:
    """Return the values of those of the tensors `names` that the model has."""
    with closing((saved_model if path.is_dir() else frozen).load(path, THREADS)) as model:
        present = {
            tensor.name for op in model.session.graph.get_operations() for tensor in op.outputs
        }
        wanted = {name: name for name in names if name in present}
        return SessionRuntime(model.session, model.input_tensors, wanted).infer(inputs)
