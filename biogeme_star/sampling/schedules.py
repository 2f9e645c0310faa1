"""Decide which rows each step uses. Decisions follow counted work, never the clock."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.sampling.lsh import Reducer, Reduction

# Identical rows never part, so waiting for every row, or for a width of 0, could take for ever.
_NEARLY_ALL, _LEAST_WIDTH = 0.98, 1e-6
# The reducer takes about 150 bytes for each.
_MOST_UNITS_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class Plan:
    #: For the value and the gradient.
    sample: Sample
    hessian_sample: Sample
    width: float = np.nan
    #: Whether the plan may serve more than one step.
    is_reusable: bool = True


@dataclass(frozen=True)
class Progress:
    """What a schedule learns from one step."""

    #: The increase that a Newton step still predicts, in units of the mean weight.
    gain: float
    #: The norm of the relative gradient after the step over that before it.
    gradient_ratio: float
    accepted: bool
    #: Where the search stands, and the log likelihood there on the plan's sample.
    point: Floats
    value: float


@dataclass(frozen=True, eq=False)
class Population:
    """The full data, and the means to reduce it."""

    full: Sample
    #: Builds a reducer over some units of ``full``. That takes time, so it waits until needed.
    build_reducer: Callable[[Sample], Reducer]
    #: How many variables the reducer reads.
    features: int
    #: Those of which a sample may take the first few. Matched points count as 1.
    number_of_draws: int
    rows_per_unit: float

    @cached_property
    def reducer(self) -> Reducer:
        return self.build_reducer(self.full)

    def sample(self, reduction: Reduction) -> Sample:
        return Sample(self.full.units[reduction.rows], reduction.weights)

    def balanced(self, size: int, rng: np.random.Generator, cuts: int) -> Sample:
        """About ``size`` units. Very many are reduced run by run, each to its share."""
        full, runs = self.full, -(-len(self.full) // _MOST_UNITS_AT_ONCE)
        if runs == 1:
            return self.sample(self.reducer.by_size(size, rng, cuts=cuts))
        units, weights = [], []
        for start, stop in pairwise(np.arange(runs + 1) * len(full) // runs):
            run = full[start:stop]
            reduction = self.build_reducer(run).by_size(-(-size // runs), rng, cuts=cuts)
            units.append(run.units[reduction.rows])
            weights.append(reduction.weights)
        return Sample(np.concatenate(units), np.concatenate(weights))


class Schedule:
    """The ``'full'`` schedule: all the rows, always."""

    def __init__(self, population: Population) -> None:
        self.population = population
        self.exact = Plan(population.full, population.full, 0.0)
        self._plan: Plan | None = None

    def plan(self) -> Plan:
        """For the next step. The data is reduced here, if a new sample is due."""
        if self._plan is None:
            self._plan = self._new_plan()
        return self._plan

    def update(self, progress: Progress) -> None:
        if self._plan is not self.exact:
            self._learn(progress)

    def finish(self) -> None:
        """Use the full data from now on."""
        self._plan = self.exact

    def _new_plan(self) -> Plan:
        return self.exact

    def _learn(self, progress: Progress) -> None:
        """Forget the plan if another is due."""


class FixedSchedule(Schedule):
    """One plan, always."""

    def __init__(self, population: Population, plan: Plan) -> None:
        super().__init__(population)
        self.exact = plan


class Published(Schedule):
    """A new reduction for each step, at a width that shrinks with the relative gradient."""

    def __init__(self, population: Population, rng: np.random.Generator, width: float) -> None:
        super().__init__(population)
        self._rng = rng
        self._width = width

    def _sample(self, reduction: Reduction) -> Sample:
        return self.population.sample(reduction)

    def _new_plan(self) -> Plan:
        reduction = self.population.reducer.by_width(self._width, self._rng)
        nearly_all = len(reduction.rows) > _NEARLY_ALL * len(self.population.full)
        if nearly_all or self._width < _LEAST_WIDTH:
            return self.exact
        sample = self._sample(reduction)
        return Plan(sample, sample, self._width, is_reusable=False)

    def _learn(self, progress: Progress) -> None:
        self._width *= min(1.0, progress.gradient_ratio) if progress.accepted else 0.5
        self._plan = None


class Uniform(Published):
    """Uniform batches of the sizes that the published schedule would use."""

    def _sample(self, reduction: Reduction) -> Sample:
        full, size = self.population.full, len(reduction.rows)
        batch = full[np.sort(self._rng.choice(len(full), size, replace=False))]
        return replace(batch, weights=batch.weights * (full.weights.sum() / batch.weights.sum()))
