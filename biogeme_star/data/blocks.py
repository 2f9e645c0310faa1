"""Weighted units, and their division into blocks whose working memory is bounded."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from biogeme_star.arrays import Floats, Integers

# 4 MB of numbers: a core's share of the cache, and enough work to hide Python's own.
_BLOCK_CELLS = 2**19


def rows_in_block(cells_per_row: float) -> int:
    return max(1, int(_BLOCK_CELLS / max(cells_per_row, 1)))


def cuts(lengths: Integers, rows: int) -> Integers:
    """The limits of runs of whole units with about this many rows. A longer unit is a run."""
    if lengths.max() == 1:
        return np.append(np.arange(0, len(lengths), rows), len(lengths))
    runs = (np.cumsum(lengths) - 1) // rows
    return np.concatenate([[0], np.flatnonzero(np.diff(runs)) + 1, [len(lengths)]])


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct units in increasing order, with positive weights."""

    units: Integers
    weights: Floats
    #: Use only this many of each unit's draws.
    draws: int | None = None

    @classmethod
    def from_weights(cls, weights: Floats) -> Sample:
        units = np.flatnonzero(weights)
        return cls(units, weights if len(units) == len(weights) else weights[units])

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, part: slice | Integers) -> Sample:
        return Sample(self.units[part], self.weights[part], self.draws)

    def blocks(self, lengths: Integers, rows: int) -> list[Sample]:
        """Consecutive parts of about ``rows`` rows. ``lengths`` has those of all the units."""
        return [self[a:b] for a, b in pairwise(cuts(lengths[self.selector], rows))]

    @property
    def selector(self) -> slice | Integers:
        """Selects the units from an array, without a copy if they are consecutive."""
        first, last = self.units[0], self.units[-1]
        return slice(first, last + 1) if last - first + 1 == len(self) else self.units
