"""The interface between objectives and the solver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Flag, auto

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.threads import map_in_threads


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct units in increasing order, with positive weights."""

    units: Integers
    weights: Floats
    #: Use only this many of each unit's draws. An objective may use all of them anyway.
    draws: int | None = None

    @classmethod
    def from_weights(cls, weights: Floats) -> Sample:
        units = np.flatnonzero(weights)
        return cls(units, weights[units])

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, part: slice | Integers) -> Sample:
        return Sample(self.units[part], self.weights[part], self.draws)

    def pieces(self, size: int) -> Iterator[Sample]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @property
    def selector(self) -> slice | Integers:
        """Selects the units from an array, without a copy if they are consecutive."""
        first, last = self.units[0], self.units[-1]
        return slice(first, last + 1) if last - first + 1 == len(self) else self.units


class Need(Flag):
    """What to compute besides the value and the gradient."""

    GRADIENT = 0
    HESSIAN = auto()
    BHHH = auto()


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Weighted sums over units: Σ w·ll, its derivatives, and Σ w·g·gᵀ."""

    value: float
    gradient: Floats
    hessian: Floats | None = None
    bhhh: Floats | None = None

    def __add__(self, other: Evaluation) -> Evaluation:
        def total(left: Floats | None, right: Floats | None) -> Floats | None:
            return None if left is None or right is None else left + right

        return Evaluation(
            self.value + other.value,
            self.gradient + other.gradient,
            total(self.hessian, other.hessian),
            total(self.bhhh, other.bhhh),
        )

    @property
    def is_finite(self) -> bool:
        parts = (self.value, self.gradient, self.hessian, self.bhhh)
        return all(np.isfinite(part).all() for part in parts if part is not None)


@dataclass(frozen=True)
class Cost:
    """Counted work for one unit, in rough nanoseconds of one core. Only ratios matter."""

    gradient: float
    hessian: float
    #: Whether a sample with fewer draws costs less.
    falls_with_draws: bool = field(default=False, kw_only=True)


def weighted_outer_product(scores: Floats, weights: Floats) -> Floats:
    """Σ w·g·gᵀ for scores of shape (parameters, units)."""
    scaled = scores * np.sqrt(weights)
    return scaled @ scaled.T


class Objective(ABC):
    """A log likelihood evaluated block by block, so that working memory is bounded."""

    #: Names the path in the results.
    path: str
    cost: Cost
    #: The relative rounding error of one operation.
    precision: float = float(np.finfo(np.float64).eps)
    threads: int
    block_size: int

    @abstractmethod
    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation: ...

    @abstractmethod
    def block_values(self, theta: Floats, block: Sample) -> Floats:
        """The unweighted log likelihood of each unit of one block."""

    def blocks(self, sample: Sample) -> list[Sample]:
        return list(sample.pieces(self.block_size))

    def prepare(self, need: Need) -> None:  # noqa: B027 - most objectives compile nothing
        """Start, in the background, any compilation that ``need`` will call for."""

    def evaluate(self, theta: Floats, sample: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        def one_block(block: Sample) -> Evaluation:
            with np.errstate(all='ignore'):
                return self.evaluate_block(theta, block, need)

        parts = map_in_threads(one_block, self.blocks(sample), self.threads)
        with np.errstate(all='ignore'):
            total = sum(parts, next(parts))
            hessian = None if total.hessian is None else (total.hessian + total.hessian.T) / 2
        return Evaluation(float(total.value), total.gradient, hessian, total.bhhh)

    def values(self, theta: Floats, sample: Sample) -> Floats:
        """The unweighted log likelihood of each unit of the sample."""
        result = np.empty(len(sample))

        def fill(block: Sample) -> None:
            with np.errstate(all='ignore'):
                result[np.searchsorted(sample.units, block.units)] = self.block_values(theta, block)

        list(map_in_threads(fill, self.blocks(sample), self.threads))
        return result
