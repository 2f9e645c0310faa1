"""Weighted units, and their division into blocks whose working memory is bounded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from biogeme_star.arrays import Floats, Integers


def cuts(lengths: Integers, rows: int) -> Integers:
    """The limits of runs of whole units with about this many rows. A longer unit is a run."""
    if lengths.max() == 1:
        return np.append(np.arange(0, len(lengths), rows), len(lengths))
    runs = (np.cumsum(lengths) - 1) // rows
    return np.concatenate([[0], np.flatnonzero(np.diff(runs)) + 1, [len(lengths)]])


@dataclass(frozen=True, eq=False)
class Points:
    """Weighted points that stand for the draws, one unit a line."""

    values: dict[str, Floats]
    #: They multiply the integrand before its mean is taken.
    weights: Floats

    def __getitem__(self, part: slice | Integers) -> Points:
        return Points({name: x[part] for name, x in self.values.items()}, self.weights[part])

    @classmethod
    def joined(cls, parts: Sequence[Points]) -> Points:
        values = {name: np.vstack([own.values[name] for own in parts]) for name in parts[0].values}
        return cls(values, np.vstack([own.weights for own in parts]))


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct units in increasing order, with positive weights."""

    units: Integers
    weights: Floats
    #: Use only this many of each unit's draws.
    draws: int | None = None
    #: That many for each of these units, in place of its draws.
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

    def on(self, points: Points) -> Sample:
        """The same units, with their part of the points of all the units."""
        return Sample(self.units, self.weights, points.weights.shape[1], points[self.selector])

    def blocks(self, lengths: Integers, rows: int) -> list[Sample]:
        """Consecutive parts of about ``rows`` rows. ``lengths`` has those of all the units."""
        return [self[a:b] for a, b in pairwise(cuts(lengths[self.selector], rows))]

    @property
    def selector(self) -> slice | Integers:
        """Selects the units from an array, without a copy if they are consecutive."""
        first, last = self.units[0], self.units[-1]
        return slice(first, last + 1) if last - first + 1 == len(self) else self.units
