"""BMInf checkpoints."""

from pathlib import Path

from tensormill_shared.formats import LOAD_BMINF
from tensormill_workers.convert.steps import Context, implements
from tensormill_workers.text import bminf
from tensormill_workers.text.gpt import Gpt


@implements(LOAD_BMINF)
def load(path: Path, context: Context) -> Gpt:
    return bminf.read(path, context.options.heads)
