"""Decide which rows each step uses. Decisions follow counted work, never the clock."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.reduction.reducer import DatabaseReducer

# Identical rows never part, so waiting for every row, or for a width of 0, could take for ever.
_NEARLY_ALL, _LEAST_WIDTH = 0.98, 1e-6
# The reducer takes about 150 bytes for each unit, so more than this are reduced run by run.
_MOST_UNITS_AT_ONCE = 2**19


@dataclass(frozen=True)
class Plan:
    """The data for a step."""

    #: For the value and the gradient.
    sample: Sample
    #: A cheaper one for the Hessian. With it, small steps correct the Hessian by BFGS.
    hessian_sample: Sample | None = None
    #: Whether ``sample`` has all the units and draws.
    is_full: bool = False
    width: float = field(default=np.nan, compare=False)
    #: Whether the plan may serve more than one step.
    is_reusable: bool = True

    @property
    def curvature_sample(self) -> Sample:
        return self.hessian_sample or self.sample

    @property
    def is_exact(self) -> bool:
        return self.is_full and self.hessian_sample is None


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
    """The units of a problem that have a weight in one fit."""

    problem: Problem
    full: Sample

    @classmethod
    def of(cls, problem: Problem) -> 'Population':
        return cls(problem, Sample.from_weights(problem.weights))

    @property
    def number_of_draws(self) -> int:
        """Those of which a sample may take the first few. Of points, it takes all."""
        return 1 if self.full.points else self.problem.number_of_draws

    @cached_property
    def reducer(self) -> DatabaseReducer:
        return DatabaseReducer.of_problem(self.problem, self.full)

    def balanced(self, size: int, rng: np.random.Generator, cuts: int) -> Sample:
        """About ``size`` units. Very many are reduced run by run, each to its share."""
        full, runs = self.full, -(-len(self.full) // _MOST_UNITS_AT_ONCE)
        if runs == 1:
            return self.reducer.sample(rng, size=size, cuts=cuts)
        parts = [
            DatabaseReducer.of_problem(self.problem, full[start:stop]).sample(
                rng, size=-(-size // runs), cuts=cuts
            )
            for start, stop in pairwise(np.arange(runs + 1) * len(full) // runs)
        ]
        kept = full[np.searchsorted(full.units, np.hstack([x.units for x in parts]))]
        return replace(kept, weights=np.hstack([x.weights for x in parts]))


class Schedule:
    """The ``'full'`` schedule: all the rows, always."""

    def __init__(self, population: Population) -> None:
        self.population = population
        self.exact = Plan(population.full, is_full=True, width=0.0)
        self._plan: Plan | None = None

    def plan(self) -> Plan:
        """For the next step. The data is reduced here, if a new sample is due."""
        if self._plan is None:
            self._plan = self._new_plan()
        return self._plan

    def update(self, progress: Progress) -> None:
        if not self.plan().is_exact:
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

    def _new_plan(self) -> Plan:
        sample = self.population.reducer.sample(self._rng, width=self._width)
        if len(sample) > _NEARLY_ALL * len(self.population.full) or self._width < _LEAST_WIDTH:
            return self.exact
        return Plan(sample, width=self._width, is_reusable=False)

    def _learn(self, progress: Progress) -> None:
        self._width *= min(1.0, progress.gradient_ratio) if progress.accepted else 0.5
        self._plan = None


class Uniform(Published):
    """Uniform batches of the sizes that the published schedule would use."""

    def _new_plan(self) -> Plan:
        plan, full = super()._new_plan(), self.population.full
        if plan.is_full:
            return plan
        batch = full[np.sort(self._rng.choice(len(full), len(plan.sample), replace=False))]
        weights = batch.weights * (full.weights.sum() / batch.weights.sum())
        return replace(plan, sample=replace(batch, weights=weights))
