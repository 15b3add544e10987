"""The rows that kernels report: step, row, column, component, score, then placements."""

from collections.abc import Sequence

import numpy as np

from lowrank_dpm.engine import Candidates
from lowrank_dpm_numpy.compiler.jit import inline
from lowrank_dpm_numpy.compiler.simd import reinterpret
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.memory import fill

_HEAD = 5


@inline
def record_width(parts: int) -> int:
    return _HEAD + 2 * parts


@inline
def begin_record(
    record: Pointer, parts: int, place: tuple[int, int, int, int], score: float
) -> Pointer:
    """Write the step, row, column, component and score; returns where the placements go."""
    record[0], record[1], record[2], record[3] = place
    reinterpret(record, np.float32)[4] = score
    fill(record + _HEAD, 2 * parts, 0)
    return record + _HEAD


def to_candidates(batches: Sequence[np.ndarray], parts: int) -> Candidates:
    """Candidates from flat int32 arrays of records."""
    records = np.concatenate([np.empty(0, np.int32), *batches]).reshape(-1, record_width(parts))
    steps, rows, columns, components = records[:, :4].T.astype(np.int64)
    placements = records[:, _HEAD:].reshape(len(records), parts, 2)
    scores = records[:, 4].view(np.float32)
    return Candidates(steps, rows, columns, components, scores, placements)
