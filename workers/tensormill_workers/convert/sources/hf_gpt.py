"""GPT-2 folders from Hugging Face."""

from pathlib import Path

from tensormill_shared.formats import LOAD_HF_GPT
from tensormill_workers.convert.steps import Context, implements
from tensormill_workers.text import huggingface
from tensormill_workers.text.gpt import Gpt


@implements(LOAD_HF_GPT)
def load(path: Path, context: Context) -> Gpt:
    return huggingface.read(path, context.options.heads)
