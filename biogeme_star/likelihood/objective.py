"""The interface between kernels and their users."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import partial
from typing import Any, TypeVar

import numpy as np

from biogeme_star.arrays import Floats, dense
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.memory import rows_in_block
from biogeme_star.parallel.shards import shard_count, shard_limits, split, sum_of_blocks
from biogeme_star.parallel.workers import Scattered, active_client

Result = TypeVar('Result')

# This many of each unit's draws show an exact redundancy. They pay if they are this small a share.
_FEW_DRAWS, _FEW_DRAWS_SHARE = 32, 1 / 16
# A block's scores may take as much memory as this many blocks.
_SCORE_BLOCKS = 16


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

    def score_deviations(self, weight: float) -> Floats:
        """For units of this total weight. A change of 1/deviation moves one's value by about 1."""
        assert self.bhhh is not None
        return np.sqrt(self.bhhh.diagonal() / weight)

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
    return dense(scaled @ scaled.T)


#: Each unit's value and scores, each point's share in its likelihood, and each variable's points.
Posterior = tuple[Floats, Floats, Floats, Sequence[Floats]]
#: Makes a kernel for a part of the same problem, on this many threads, without compiling anew.
Builder = Callable[[Problem, int], Any]


def with_units(function: Callable[[Any, Sample], Floats], kernel: Any, block: Sample) -> list[Any]:
    return [(block.units if block.points is None else block.points.units, function(kernel, block))]


def in_unit_order(parts: list[Any], sample: Sample) -> Floats:
    """Join the results of ``with_units``. Blocks are out of order if the units' points differ."""
    units, joined = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    return joined if sample.points is None else joined[..., np.argsort(units, kind='stable')]


class Kernel(ABC):
    """Works on a problem block by block, so that working memory is bounded."""

    cost: Cost

    def __init__(self, problem: Problem, threads: int) -> None:
        self.problem, self.threads = problem, threads
        self._scattered: Scattered | None = None

    @abstractmethod
    def block_rows(self, sample: Sample, need: Need) -> int:
        """About how many rows a block should have."""

    @property
    def builder(self) -> Builder | None:
        """``None`` for a kernel that stays in this process."""
        return None

    def sum_of(
        self, function: Callable[[Any, Sample], Result], sample: Sample, rows: int, work: float
    ) -> Result:
        """Σ function(kernel, block): on Dask if the work is large and there is a cluster."""
        table = self.problem.table
        count = shard_count(work, len(sample) * table.rows / table.units / rows)
        if count > 1 and (client := active_client()) is not None and (build := self.builder):
            if self._scattered is None or self._scattered.client is not client:
                self._scattered = Scattered(client, build, self.problem)
            # On a large cluster, a middling sum is not worth a task for each part.
            if count >= self._scattered.parts:
                return self._scattered.total(function, sample, rows, count)
        shards = split(sample, shard_limits(table.units, count))
        return sum_of_blocks(partial(function, self), shards, table.lengths, rows, self.threads)


def _evaluation(theta: Floats, need: Need, objective: Objective, block: Sample) -> Evaluation:
    return objective.evaluate_block(theta, block, need)


def _value(theta: Floats, objective: Objective, block: Sample) -> float:
    return objective.block_value(theta, block)


def _values(theta: Floats, objective: Objective, block: Sample) -> Floats:
    return objective.block_values(theta, block)


def _bhhh_along(theta: Floats, directions: Floats, objective: Objective, block: Sample) -> Floats:
    scores = directions.T @ objective.block_scores(theta, block)[1]
    return weighted_outer_product(scores, block.weights)


class Objective(Kernel):
    """A log likelihood."""

    #: Names the path in the results.
    path: str
    #: The relative rounding error of one operation.
    precision: float = float(np.finfo(np.float64).eps)
    #: How far, as a share, a unit's value may be from that of the formula as it was read.
    value_tolerance = 1e-7
    #: How many times the usual rows a block of a sum has.
    block_growth = 1

    @abstractmethod
    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation: ...

    @abstractmethod
    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        """Each unit's unweighted log likelihood, and its gradient as a column."""

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        return self.block_scores(theta, block)[0]

    def block_posterior(self, theta: Floats, block: Sample) -> Posterior:
        raise NotImplementedError

    def block_value(self, theta: Floats, block: Sample) -> float:
        return self.evaluate_block(theta, block, Need.GRADIENT).value

    def for_many_parameters(self, rows: int, cells: float, need: Need) -> int:
        """A block's rows, so that its matrices cost less than its cells, or its scores fit."""
        size = len(self.problem.model.names)
        if need == Need.GRADIENT:
            return min(rows, rows_in_block(size / _SCORE_BLOCKS))
        return max(rows, int(size * size / cells))

    def draws(self, sample: Sample) -> int:
        return sample.count or self.problem.number_of_draws

    def on_few_draws(self, sample: Sample) -> Sample | None:
        """The same units on their first few draws, if that is much quicker than on them all."""
        is_cheap = _FEW_DRAWS_SHARE * self.draws(sample) >= _FEW_DRAWS and not self.cost.other_draws
        return replace(sample, draws=_FEW_DRAWS) if is_cheap and not sample.points else None

    def prepare(self, need: Need) -> None:
        """Start, in the background, any compilation that ``need`` will call for."""

    def total(
        self, function: Callable[[Any, Sample], Result], sample: Sample, need: Need = Need.GRADIENT
    ) -> Result:
        """Σ function(objective, block)."""
        cost = self.cost.hessian if Need.HESSIAN in need else self.cost.gradient
        work = cost * len(sample) * self.draws(sample) / self.problem.number_of_draws
        return self.sum_of(
            function, sample, self.block_growth * self.block_rows(sample, need), work
        )

    def by_unit(self, function: Callable[[Any, Sample], Floats], sample: Sample) -> Floats:
        """The results of function(objective, block), whose last axis is the units."""
        return in_unit_order(self.total(partial(with_units, function), sample), sample)

    def evaluate(self, theta: Floats, sample: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        with np.errstate(all='ignore'):
            total = self.total(partial(_evaluation, theta, need), sample, need)
            hessian = None if total.hessian is None else (total.hessian + total.hessian.T) / 2
        return Evaluation(float(total.value), total.gradient, hessian, total.bhhh)

    def value(self, theta: Floats, sample: Sample) -> float:
        """Without derivatives, where that saves work."""
        with np.errstate(all='ignore'):
            return float(self.total(partial(_value, theta), sample))

    def values(self, theta: Floats, sample: Sample) -> Floats:
        """The unweighted log likelihood of each unit of the sample."""
        return self.by_unit(partial(_values, theta), sample)

    def bhhh_along(self, theta: Floats, sample: Sample, directions: Floats) -> Floats:
        """Dᵀ·BHHH·D. The scores are projected before they are squared, which keeps their digits."""
        return self.total(partial(_bhhh_along, theta, directions), sample)
