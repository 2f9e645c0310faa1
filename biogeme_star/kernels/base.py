"""The interface between objectives and the solver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Flag, auto
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.threads import map_in_threads

Result = TypeVar('Result')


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
    #: What it takes, once, to evaluate with another number of draws.
    other_draws: float = 0.0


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

    def __init__(self, problem: Problem, threads: int) -> None:
        self.problem, self.threads = problem, threads

    @abstractmethod
    def block_rows(self, sample: Sample, need: Need) -> int:
        """About how many rows a block should have."""

    @abstractmethod
    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation: ...

    @abstractmethod
    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        """Each unit's unweighted log likelihood, and its gradient as a column."""

    def draws(self, sample: Sample) -> int:
        return sample.draws or self.problem.number_of_draws

    def prepare(self, need: Need) -> None:  # noqa: B027 - not every objective compiles
        """Start, in the background, any compilation that ``need`` will call for."""

    def by_block(
        self, function: Callable[[Sample], Result], sample: Sample, need: Need = Need.GRADIENT
    ) -> Iterator[Result]:
        blocks = sample.blocks(self.problem.table.lengths, self.block_rows(sample, need))
        return map_in_threads(function, blocks, self.threads)

    def evaluate(self, theta: Floats, sample: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        parts = self.by_block(lambda block: self.evaluate_block(theta, block, need), sample, need)
        total = reduce(add, parts)
        with np.errstate(all='ignore'):
            hessian = None if total.hessian is None else (total.hessian + total.hessian.T) / 2
        return Evaluation(float(total.value), total.gradient, hessian, total.bhhh)

    def values(self, theta: Floats, sample: Sample) -> Floats:
        """The unweighted log likelihood of each unit of the sample."""
        return np.concatenate(list(self.by_block(lambda b: self.block_scores(theta, b)[0], sample)))

    def bhhh_along(self, theta: Floats, sample: Sample, directions: Floats) -> Floats:
        """Dᵀ·BHHH·D. The scores are projected before they are squared, which keeps their digits."""

        def of_block(block: Sample) -> Floats:
            scores = directions.T @ self.block_scores(theta, block)[1]
            return weighted_outer_product(scores, block.weights)

        return reduce(add, self.by_block(of_block, sample))
