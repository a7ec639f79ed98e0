"""What readers need to know of the model that they read for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tensormill_shared.arrays import fits, match_names, wrong_shape
from tensormill_shared.preprocess import Preprocess
from tensormill_shared.records import Model
from tensormill_shared.signature import Signature
from tensormill_workers.data.images import ImageInput

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Target:
    signature: Signature
    batchable: bool
    preprocess: Preprocess | None
    max_unpacked_bytes: int

    @classmethod
    def of(cls, model: Model, preprocess: Preprocess | None, max_unpacked_bytes: int) -> "Target":
        chosen = preprocess or model.preprocess
        return cls(model.signature, model.batchable, chosen, max_unpacked_bytes)

    @cached_property
    def image(self) -> ImageInput:
        return ImageInput.of(self.signature, self.preprocess)

    @cached_property
    def step(self) -> int | None:
        """The batch size of a model that takes only one."""
        sizes = {spec.shape[0] if spec.shape else None for spec in self.signature.required_inputs}
        return sizes.pop() if len(sizes) == 1 else None

    def rows_in(self, shapes: Shapes) -> int | None:
        """Count the rows of arrays that may be cut into blocks; `None` if they must stay whole."""
        specs = match_names(shapes.keys(), self.signature)
        counts = {shape[0] if shape else 0 for shape in shapes.values()}
        if len(counts) != 1 or not (total := counts.pop()):
            return None
        if any(len(spec.shape or ()) != len(shapes[key]) for key, spec in specs.items()):
            return None
        repeats = self.step and total % self.step == 0 and total > self.step
        return total if self.batchable or repeats else None

    def check_rows(self, shapes: Shapes) -> None:
        for key, spec in match_names(shapes.keys(), self.signature).items():
            if not fits(shapes[key][1:], (spec.shape or ())[1:]):
                raise wrong_shape(shapes[key], spec)
