"""The samples of a lowering, split so that the rows that judge it took no part in making it."""

from dataclasses import dataclass

import numpy as np

from tensormill_shared.arrays import Array, Tensors
from tensormill_shared.errors import BadInput
from tensormill_shared.signature import fixed_batch
from tensormill_workers.convert.original import Original
from tensormill_workers.convert.verify.samples import LARGE_ROW, SEED, Case, rows_of

MAX_ROWS = 512
"""In each half; of more samples, a random part is used."""
MAX_VALUES = 2**23
MAX_SEARCH_VALUES = 2**20


@dataclass(frozen=True)
class Trial:
    calibration: list[Tensors]
    """Batches of one size."""
    search: list[Case]
    """Some of the calibration rows, on which sensitive layers are found."""
    held_out: list[Case]
    truth: Array | None
    """The right class of each held-out row."""

    @property
    def calibration_rows(self) -> int:
        return sum(map(rows_of, self.calibration))

    @classmethod
    def of(cls, original: Original, calibrates: bool) -> "Trial":
        """Generated inputs, or too few samples to split, serve only where nothing `calibrates`."""
        if original.given and (trial := cls._split(original, original.given)):
            return trial
        if calibrates:
            raise BadInput(
                "int8 needs real samples: some set its ranges, and different ones judge it."
                + (" These do not split into two halves." if original.given else ""),
                "Give --samples with at least a few dozen typical rows, or use int8-dynamic.",
            )
        return cls([], original.proof.cases(), original.proof.cases(), None)

    @classmethod
    def _split(cls, original: Original, given: Tensors) -> "Trial | None":
        specs, truth = original.subject.signature.required_inputs, original.request.truth
        batched = {name: array for name, array in given.items() if array.ndim}
        if len(lengths := set(map(len, batched.values()))) != 1:
            return None
        total, size = lengths.pop(), fixed_batch(specs)
        row_values = max(1, sum(array[:1].size for array in batched.values()))
        most = max(size or 4, min(MAX_ROWS, MAX_VALUES // row_values))
        distinct: dict[object, int] = {}
        for row in np.random.default_rng(SEED).permutation(total):
            distinct.setdefault(
                tuple(_key(array[row : row + 1]) for array in batched.values()), row
            )
            if len(distinct) == 2 * most:
                break
        rows = list(distinct.values())
        if (half := len(rows) // 2 // (size or 1) * (size or 1)) == 0:
            return None

        def batches(chosen: list[int], step: int) -> list[Tensors]:
            parts = (chosen[start : start + step] for start in range(0, len(chosen), step))
            return [{**given, **{k: v[part] for k, v in batched.items()}} for part in parts]

        def cases(chosen: list[int]) -> list[Case]:
            step = size or (2 if row_values >= LARGE_ROW else 32)
            return [Case(b, original.subject.reference.infer(b)) for b in batches(chosen, step)]

        calibration, held_out = rows[:half], rows[half : 2 * half if size else None]
        searched = max(1, max(4, MAX_SEARCH_VALUES // row_values) // (size or 1)) * (size or 1)
        return cls(
            batches(calibration, size or 1),
            cases(calibration[:searched]),
            cases(held_out),
            truth[held_out] if truth is not None and len(truth) == total else None,
        )


def _key(row: Array) -> object:
    return tuple(row.flat) if row.dtype.hasobject else hash(row.tobytes())
