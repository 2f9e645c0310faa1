"""Decide which rows each step uses. Decisions follow counted work, never the clock."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.objectives.base import Cost, Sample
from biogeme_star.reduction.lsh import Reducer, Reduction


@dataclass(frozen=True, eq=False)
class Plan:
    #: For the value and the gradient.
    sample: Sample
    hessian_sample: Sample
    width: float = np.nan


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
        if len(reduction.rows) == len(self.population.full) or self._width < 1e-6:
            return self.exact
        sample = self._sample(reduction)
        return Plan(sample, sample, self._width)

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


# The figures below were tuned on the benchmarks. Work is in the nanoseconds of ``Cost``.
_UNITS_PER_PARAMETER = 60
_LEAST_UNITS = 1000
_LEAST_DRAWS = 50
_GROWTH = 4
_HESSIANS_SAVED = 5
_EXTRA_GRADIENTS = 3
_FIXED_WORK = 3e7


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
        self._smallest = max(_LEAST_UNITS, _UNITS_PER_PARAMETER * parameters)
        self._samples: dict[int, Sample] = {}
        self._last_gain = np.inf
        self._slow_steps = 0
        self._started = False

    def _reduced(self, size: int) -> Sample:
        if 2 * size > self._units:
            return self.population.full
        if size not in self._samples:
            reduction = self.population.reducer.by_size(size, self._rng, cuts=16)
            self._samples[size] = self.population.sample(reduction)
        return self._samples[size]

    def _early_sample(self, size: int) -> Sample:
        """A sample with fewer units, and fewer draws where that saves work."""
        draws = self.population.number_of_draws
        fewer = max(_LEAST_DRAWS, draws // 8)
        if self._cost.falls_with_draws and size == self._smallest and 2 * fewer <= draws:
            return replace(self._reduced(size), draws=fewer)
        return self._reduced(size)

    def _share(self, size: int) -> float:
        """About what share of a full pass ``_early_sample`` costs, without building it."""
        draws = self.population.number_of_draws
        by_draws = max(_LEAST_DRAWS, draws // 8) / draws if self._cost.falls_with_draws else 1
        by_units = size / self._units
        return (by_units if by_units <= 0.5 else 1) * (by_draws if by_draws <= 0.5 else 1)

    def _noise(self, sample: Sample) -> float:
        """About how much log likelihood is lost by estimating on the sample."""
        lost = self._units / len(sample) - 1 + (2 if sample.draws else 0)
        return self._parameters * lost / 2

    def _pays(self) -> bool:
        cost = self._cost
        saved = _HESSIANS_SAVED * cost.hessian * (1 - 2 * self._share(self._smallest))
        spent = _EXTRA_GRADIENTS * cost.gradient + 150 + 6 * self.population.features
        return (saved - spent) * self._units > _FIXED_WORK

    def first(self) -> Plan:
        if not self._pays():
            return self.exact
        return Plan(self.population.full, self._early_sample(self._smallest))

    def next(self, plan: Plan, progress: Progress) -> Plan:
        full = self.population.full
        last_gain, self._last_gain = self._last_gain, progress.gain
        if plan is self.exact:
            return plan
        if plan.sample is not full:
            return plan if progress.gain > self._noise(plan.sample) / 10 else self._after(plan)
        if not self._started:
            self._started = True
            # Far from the optimum, a small sample leads the same way as the full data.
            if progress.gain > 3 * self._noise(plan.hessian_sample):
                return Plan(plan.hessian_sample, plan.hessian_sample)
            return plan
        self._slow_steps += not progress.accepted or progress.gain > 0.3 * last_gain
        if self._slow_steps * self._cost.gradient < self._patience(plan):
            return plan
        self._slow_steps = 0
        larger = self._reduced(_GROWTH * len(plan.hessian_sample))
        return self.exact if larger is full else Plan(full, larger)

    def _patience(self, plan: Plan) -> float:
        """Slow steps may waste as much work as the next larger Hessian would take, within reason."""
        larger = min(1.0, _GROWTH * len(plan.hessian_sample) / self._units) * self._cost.hessian
        return float(np.clip(larger, 2 * self._cost.gradient, 4 * self._cost.gradient))

    def _after(self, plan: Plan) -> Plan:
        """The stage that follows a sample which has no more to give."""
        self._last_gain = np.inf
        size = _GROWTH * len(plan.sample)
        gradients_are_dear = 8 * self._cost.gradient > self._cost.hessian
        if gradients_are_dear and 4 * size <= self._units:
            larger = self._reduced(size)
            return Plan(larger, larger)
        return Plan(self.population.full, plan.sample)
