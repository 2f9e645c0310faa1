"""The default schedule. It decides from counted work, so a seed gives the same run anywhere."""

from dataclasses import replace

import numpy as np

from biogeme_star.objectives.base import Cost, Sample
from biogeme_star.solver.schedules import Plan, Population, Progress, Schedule

# The first sample has at least this many units, this many for each parameter, and this share.
_LEAST_UNITS, _UNITS_PER_PARAMETER, _LEAST_SHARE = 1000, 60, 1 / 40
_LEAST_DRAWS, _SHARE_OF_DRAWS = 50, 1 / 8
_GROWTH = 4
# What resampling typically changes in a run, as measured on the benchmarks.
_HESSIANS_SAVED, _EXTRA_GRADIENTS = 5, 3
# Work that is not worth saving, in the nanoseconds of ``Cost``.
_TRIFLE = 3e7


class Auto(Schedule):
    """Climb on small samples while their noise is less than what is left to gain.

    Then use exact gradients with a sampled Hessian, and enlarge its sample when steps stop
    paying. The full Hessian is needed once, to confirm the optimum and for its errors.
    """

    def __init__(
        self, population: Population, rng: np.random.Generator, cost: Cost, parameters: int
    ) -> None:
        super().__init__(population)
        self._rng, self._cost, self._parameters = rng, cost, parameters
        self._units = len(population.full)
        self._reduction_cost = 200 + 8 * population.features * population.rows_per_unit
        self._last_gain = np.inf
        self._slow_steps = 0
        self._has_begun = False

    def _reduced(self, size: int) -> Sample:
        if 2 * size > self._units:
            return self.population.full
        return self.population.sample(self.population.reducer.by_size(size, self._rng, cuts=16))

    def first(self) -> Plan:
        cost, all_draws = self._cost, self.population.number_of_draws
        shares = _UNITS_PER_PARAMETER * self._parameters, _LEAST_SHARE * self._units
        size = int(max(_LEAST_UNITS, *shares))
        draws = int(max(_LEAST_DRAWS, _SHARE_OF_DRAWS * all_draws))
        fewer_units = 2 * size <= self._units
        fewer_draws = cost.falls_with_draws and 2 * draws <= all_draws
        share = (size / self._units if fewer_units else 1) * (
            draws / all_draws if fewer_draws else 1
        )
        saved = _HESSIANS_SAVED * cost.hessian * (1 - 2 * share)
        spent = _EXTRA_GRADIENTS * cost.gradient + self._reduction_cost * fewer_units
        if (saved - spent) * self._units < _TRIFLE:
            return self.exact
        sample = self._reduced(size)
        return Plan(self.population.full, replace(sample, draws=draws) if fewer_draws else sample)

    def next(self, plan: Plan, progress: Progress) -> Plan:
        last_gain, self._last_gain = self._last_gain, progress.gain
        if plan is self.exact:
            return plan
        if plan.sample is not self.population.full:
            return plan if progress.gain > self._noise(plan.sample) / 10 else self._after(plan)
        if not self._has_begun:
            self._has_begun = True
            # Far from the optimum, a small sample leads the same way as the full data.
            far = progress.gain > 3 * self._noise(plan.hessian_sample)
            return Plan(plan.hessian_sample, plan.hessian_sample) if far else plan
        self._slow_steps += not progress.accepted or progress.gain > 0.3 * last_gain
        return self._with_larger_hessian(plan)

    def _noise(self, sample: Sample) -> float:
        """About how much log likelihood is lost by estimating on the sample."""
        lost = self._units / len(sample) - 1 + (2 if sample.draws else 0)
        return self._parameters * lost / 2

    def _after(self, plan: Plan) -> Plan:
        """The stage that follows a sample which has no more to give."""
        self._last_gain = np.inf
        size = _GROWTH * len(plan.sample)
        # Another sample saves about one pass for a gradient, and costs a reduction and Hessians.
        spent = self._reduction_cost + 2 * self._cost.hessian * size / self._units
        if _GROWTH * size <= self._units and spent < 2 * self._cost.gradient:
            larger = self._reduced(size)
            return Plan(larger, larger)
        return Plan(self.population.full, plan.sample)

    def _with_larger_hessian(self, plan: Plan) -> Plan:
        """Slow steps may waste about as much work as a larger Hessian would take."""
        size = _GROWTH * len(plan.hessian_sample)
        price = self._reduction_cost + min(1.0, size / self._units) * self._cost.hessian
        if self._slow_steps < np.clip(price / self._cost.gradient, 2, 4):
            return plan
        self._slow_steps = 0
        larger = self._reduced(size)
        return self.exact if larger is self.population.full else Plan(plan.sample, larger)
