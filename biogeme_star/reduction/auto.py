"""The default schedule. It decides from counted work, so a seed gives the same run anywhere."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.objective import Cost
from biogeme_star.reduction.schedules import Plan, Population, Progress, Schedule

# All these were tuned on the models of benchmarks/run.py.
# The first sample has at least this many units, this many for each parameter, and this share.
_LEAST_UNITS, _UNITS_PER_PARAMETER, _LEAST_SHARE = 1000, 60, 1 / 40
# The first steps take this many draws and this share of them. Hessians take the last share.
_LEAST_DRAWS, _FIRST_SHARE_OF_DRAWS, _SHARE_OF_DRAWS = 48, 1 / 64, 1 / 8
_GROWTH = 4
# What resampling typically changes in a run.
_HESSIANS_SAVED, _EXTRA_GRADIENTS = 5, 3
# In the nanoseconds of ``Cost``: work not worth saving, and that of reducing a unit and a cell.
_NEGLIGIBLE_WORK, _UNIT_COST, _CELL_COST = 3e7, 200, 10
# A sample is used while the gain left is above these multiples of its sampling error.
_WORTH_STARTING, _WORTH_CONTINUING = 3, 0.1
# A step is slow if it leaves more than this share of the gain, and this many call for a change.
_SLOW, _SLOW_STEPS = 0.3, (2, 4)


class Auto(Schedule):
    """Climb on small samples while their sampling error is less than what is left to gain.

    Then use exact gradients with a sampled Hessian, and enlarge its sample when steps stop
    paying. The full Hessian is needed once, to confirm the optimum and for its errors.
    """

    def __init__(self, population: Population, rng: np.random.Generator, cost: Cost) -> None:
        super().__init__(population)
        model, table = population.problem.model, population.problem.table
        self._rng, self._cost, self._parameters = rng, cost, len(model.names)
        self._units = len(population.full)
        cells = len(model.variables) * table.rows / table.units
        self._reduction_cost = _UNIT_COST + _CELL_COST * cells
        self._last_gain = np.inf
        self._slow_steps = 0
        self._has_begun = False
        self._next: Callable[[], Plan] = self._first

    def _new_plan(self) -> Plan:
        return self._next()

    def _change(self, to: Callable[[], Plan]) -> None:
        self._plan, self._next = None, to

    def _reduced(self, size: int) -> Sample:
        if 2 * size > self._units:
            return self.population.full
        return self.population.balanced(size, self._rng, cuts=16)

    def _with_hessian_of(self, sample: Sample) -> Plan:
        return Plan(self.population.full, sample, is_full=True)

    def _first(self) -> Plan:
        cost, all_draws = self._cost, self.population.number_of_draws
        shares = _UNITS_PER_PARAMETER * self._parameters, _LEAST_SHARE * self._units
        size = int(max(_LEAST_UNITS, *shares))
        draws = int(max(_LEAST_DRAWS, _FIRST_SHARE_OF_DRAWS * all_draws))
        of_units = size / self._units if 2 * size <= self._units else 1
        hessians = _HESSIANS_SAVED * cost.hessian * self._units
        fewer_draws = 2 * draws <= all_draws and hessians * of_units > cost.other_draws
        saved = hessians * (1 - 2 * of_units * (draws / all_draws if fewer_draws else 1))
        spent = _EXTRA_GRADIENTS * cost.gradient + self._reduction_cost * (of_units < 1)
        if saved - spent * self._units < _NEGLIGIBLE_WORK:
            return self.exact
        sample = self._reduced(size)
        return self._with_hessian_of(replace(sample, draws=draws) if fewer_draws else sample)

    def _learn(self, progress: Progress) -> None:
        plan = self.plan()
        last_gain, self._last_gain = self._last_gain, progress.gain
        if not plan.is_full:
            if progress.gain <= _WORTH_CONTINUING * self._sampling_error(plan.sample):
                self._last_gain = np.inf
                self._change(lambda: self._after(plan))
        elif not self._has_begun:
            self._has_begun = True
            # Far from the optimum, a small sample leads the same way as the full data.
            if progress.gain > _WORTH_STARTING * self._sampling_error(plan.curvature_sample):
                self._plan = Plan(plan.curvature_sample)
        else:
            self._slow_steps += not progress.accepted or progress.gain > _SLOW * last_gain
            self._enlarge_hessian_if_due(plan)

    def _sampling_error(self, sample: Sample) -> float:
        """About how much log likelihood is lost by estimating on the sample."""
        lost = self._units / len(sample) - 1 + (2 if sample.draws else 0)
        return self._parameters * lost / 2

    def _after(self, plan: Plan) -> Plan:
        """The stage that follows a sample which has no more to give."""
        size, draws = _GROWTH * len(plan.sample), plan.sample.draws
        if draws and not self._cost.other_draws:
            # On few draws all the rows are cheap, and they remove most of the sampling error.
            if len(plan.sample) == self._units:
                return self._on_more_draws(plan)
            if draws <= _SHARE_OF_DRAWS * self.population.number_of_draws:
                return Plan(replace(self.population.full, draws=draws))
        # Another sample saves about one pass for a gradient, and costs a reduction and Hessians.
        spent = self._reduction_cost + 2 * self._cost.hessian * size / self._units
        if _GROWTH * size <= self._units and spent < 2 * self._cost.gradient:
            return Plan(self._reduced(size))
        return self._with_hessian_of(plan.sample)

    def _on_more_draws(self, plan: Plan) -> Plan:
        full, more = self.population.full, int(_SHARE_OF_DRAWS * self.population.number_of_draws)
        assert plan.sample.draws
        if 2 * plan.sample.draws > more:
            return self._with_hessian_of(plan.sample)
        return Plan(replace(full, draws=more))

    def _enlarge_hessian_if_due(self, plan: Plan) -> None:
        """Slow steps may waste about as much work as a larger Hessian would take."""
        size = _GROWTH * len(plan.curvature_sample)
        price = self._reduction_cost + min(1.0, size / self._units) * self._cost.hessian
        if self._slow_steps < np.clip(price / self._cost.gradient, *_SLOW_STEPS):
            return
        self._slow_steps = 0
        if 2 * size > self._units:
            self.finish()
        else:
            self._change(lambda: self._with_hessian_of(self._reduced(size)))
