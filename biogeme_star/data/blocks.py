"""Weighted units, and their division into blocks whose working memory is bounded."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.draws.lattice import Points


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
    #: Under adaptive integration, those of these units.
    points: Points | None = None

    @classmethod
    def from_weights(cls, weights: Floats) -> Sample:
        units = np.flatnonzero(weights)
        return cls(units, weights if len(units) == len(weights) else weights[units])

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Sample)
            and (self.draws, self.points) == (other.draws, other.points)
            and np.array_equal(self.units, other.units)
            and np.array_equal(self.weights, other.weights)
        )

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, part: slice | Integers) -> Sample:
        points = None if self.points is None else self.points[part]
        return Sample(self.units[part], self.weights[part], self.draws, points)

    def blocks(self, lengths: Integers, rows: int) -> list[Sample]:
        """Parts with one number of points, each with the work of about ``rows`` average rows.

        ``lengths`` has those of all the units.
        """
        if self.points is not None and np.ptp(levels := self.points.levels):
            parts = [self[np.flatnonzero(levels == level)] for level in np.unique(levels)]
            sizes = [min(4 * rows, -(-rows * self.points.count // (x.count or 1))) for x in parts]
            return [
                x for part, n in zip(parts, sizes, strict=True) for x in part.blocks(lengths, n)
            ]
        return [self[a:b] for a, b in pairwise(cuts(lengths[self.selector], rows))]

    @property
    def count(self) -> int | None:
        """A unit's draws or points, on average. ``None`` stands for all the problem's draws."""
        return self.draws if self.points is None else self.points.count

    @property
    def independent(self) -> Sample:
        """On other points, if it has any."""
        return replace(self, points=self.points and self.points.independent)

    @property
    def selector(self) -> slice | Integers:
        """Selects the units from an array, without a copy if they are consecutive."""
        first, last = self.units[0], self.units[-1]
        return slice(first, last + 1) if last - first + 1 == len(self) else self.units
