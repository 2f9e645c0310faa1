"""Decide which rows each step uses. Decisions follow counted work, never the clock."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.objectives.base import Sample
from biogeme_star.reduction.lsh import Reducer, Reduction


@dataclass(frozen=True, eq=False)
class Plan:
    #: For the value and the gradient.
    sample: Sample
    hessian_sample: Sample
    width: float = np.nan
    #: Whether the plan may serve more than one step.
    lasts: bool = True


@dataclass(frozen=True)
class Progress:
    """What a schedule learns from one step."""

    #: The increase that a Newton step still predicts, in units of the mean weight.
    gain: float
    #: The norm of the relative gradient after the step over that before it.
    gradient_ratio: float
    accepted: bool


@dataclass(frozen=True, eq=False)
class Population:
    """The full data, and the means to reduce it."""

    full: Sample
    #: Builds a reducer over the units of ``full``. That takes time, so it waits until needed.
    build_reducer: Callable[[], Reducer]
    #: How many variables the reducer reads.
    features: int
    number_of_draws: int
    rows_per_unit: float

    @cached_property
    def reducer(self) -> Reducer:
        return self.build_reducer()

    def sample(self, reduction: Reduction) -> Sample:
        return Sample(self.full.units[reduction.rows], reduction.weights)


class Schedule:
    """The ``'full'`` schedule: all the rows, always."""

    def __init__(self, population: Population) -> None:
        self.population = population
        self.exact = Plan(population.full, population.full, 0.0)

    def first(self) -> Plan:
        return self.exact

    def next(self, plan: Plan, progress: Progress) -> Plan:
        return self.exact


class Published(Schedule):
    """A new reduction for each step, at a width that shrinks with the relative gradient."""

    def __init__(self, population: Population, rng: np.random.Generator, width: float) -> None:
        super().__init__(population)
        self._rng = rng
        self._width = width

    def _sample(self, reduction: Reduction) -> Sample:
        return self.population.sample(reduction)

    def first(self) -> Plan:
        reduction = self.population.reducer.by_width(self._width, self._rng)
        # Identical rows never part, so waiting for every row could take for ever.
        if len(reduction.rows) > 0.98 * len(self.population.full) or self._width < 1e-6:
            return self.exact
        sample = self._sample(reduction)
        return Plan(sample, sample, self._width, lasts=False)

    def next(self, plan: Plan, progress: Progress) -> Plan:
        if plan is self.exact:
            return plan
        self._width *= min(1.0, progress.gradient_ratio) if progress.accepted else 0.5
        return self.first()


class Uniform(Published):
    """Uniform batches of the sizes that the published schedule would use."""

    def _sample(self, reduction: Reduction) -> Sample:
        full, size = self.population.full, len(reduction.rows)
        batch = full[np.sort(self._rng.choice(len(full), size, replace=False))]
        return replace(batch, weights=batch.weights * (full.weights.sum() / batch.weights.sum()))
