"""The default schedule for mixtures in which a few of each unit's draws carry its likelihood."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.engine import EngineObjective
from biogeme_star.likelihood.objective import Need
from biogeme_star.native.vector_math import WIDTH
from biogeme_star.reduction.anchor import Anchor, Anchored
from biogeme_star.reduction.auto import Auto
from biogeme_star.reduction.posterior import concentration, posterior_sample
from biogeme_star.reduction.schedules import Plan, Population, Progress

# All these were tuned on the panels of benchmarks/run.py.
# Fewer draws than this save little. The root of their number comes on top.
_LEAST_DRAWS = 64
_LARGEST_SHARE, _MOST_BYTES = 1 / 4, 3e8
# Rounds pay from this concentration of the posterior, and this much over the sample's share of
# the draws. Below, the first draws of an even sequence serve as well.
_SHARP, _SHARP_FOR_THE_SHARE = 2.0, 60
_PROBED_UNITS, _PROBED_DRAWS = 128, 128
# A round ends when this share of its gain is left, which is about the sample's own error.
_SAMPLE_ERROR = 0.01
# If all the draws confirm less than this share of a round's gain, the sample is doubled.
_KEPT = 0.25
# A round of this many steps shows that the log likelihood is nearly quadratic.
_QUADRATIC_STEPS = 1
_MOST_STEPS, _MOST_ROUNDS = 12, 12


class Rounds(Auto):
    """After the first few draws, climb in rounds on those that carry the posterior.

    A round begins with one pass over all the draws, which picks its sample and anchors it.
    ``count`` is told of such work. ``newton`` says whether the steps use Hessians.
    """

    def __init__(
        self,
        population: Population,
        rng: np.random.Generator,
        objective: EngineObjective,
        count: Callable[[Sample, Need], None],
        newton: bool,
    ) -> None:
        problem = objective.problem
        super().__init__(population, rng, objective.cost)
        self._objective, self._count = objective, count
        self._need = Need.HESSIAN if newton else Need.GRADIENT
        self._draws = WIDTH * round((_LEAST_DRAWS + np.sqrt(problem.number_of_draws)) / WIDTH)
        fitting = _MOST_BYTES / (8 * len(population.full) * (len(problem.draws) + 1))
        self._most_draws = min(fitting, _LARGEST_SHARE * problem.number_of_draws)
        self._rounds = self._steps = 0
        #: The least that the last round must have reached on all the draws.
        self._promise = -np.inf

    def _rounds_pay(self) -> bool:
        if self._draws > self._most_draws:
            return False
        full, share = self.population.full, self._draws / self.population.number_of_draws
        probe = replace(full[:: -(-len(full) // _PROBED_UNITS)], draws=_PROBED_DRAWS)
        self._count(probe, Need.GRADIENT)
        least = max(_SHARP, _SHARP_FOR_THE_SHARE * share)
        return concentration(self._objective, self._theta, probe) > least

    def _on_more_draws(self, plan: Plan) -> Plan:
        return self._round() if self._rounds_pay() else super()._on_more_draws(plan)

    def _round(self) -> Plan:
        self._rounds, self._steps = self._rounds + 1, 0
        if self._rounds > _MOST_ROUNDS or self._draws > self._most_draws:
            return self.exact
        theta, full = self._theta, self.population.full
        exact, sample = posterior_sample(self._objective, theta, full, self._draws)
        reduced = self._objective.evaluate(theta, sample, self._need)
        self._count(full, Need.GRADIENT)
        self._count(sample, self._need)
        if exact.value < self._promise:
            self._draws *= 2
        self._promise, self._last_gain = -np.inf, np.inf
        sample = Anchored(**vars(sample), anchor=Anchor(theta, exact, reduced))
        # With a Hessian sample of its own, a small step corrects the curvature by BFGS.
        return Plan(sample, sample)

    def _learn(self, progress: Progress) -> None:
        self._theta, sample = progress.theta, self.plan().sample
        if isinstance(sample, Anchored):
            self._learn_in_round(progress, sample)
        elif self._rounds and (not progress.accepted or progress.gain > self._last_gain):
            # The exact gradient contradicts the curvature, as it does at another maximum.
            self._change(self._round)
        else:
            super()._learn(progress)

    def _learn_in_round(self, progress: Progress, sample: Anchored) -> None:
        self._steps += 1
        first = sample.anchor.exact.value
        last_gain, self._last_gain = self._last_gain, progress.gain
        gained = (progress.value - first) / sample.weights.mean()
        # Away from its anchor, a sample has maxima of its own, which must not be climbed.
        is_spurious = gained > 0 and (not progress.accepted or progress.gain > last_gain)
        is_done = progress.gain <= _SAMPLE_ERROR * gained
        if not (is_done or is_spurious or self._steps >= _MOST_STEPS):
            return
        if self._steps > _QUADRATIC_STEPS:
            self._promise = first + _KEPT * (progress.value - first)
            self._change(self._round)
        else:
            # BFGS on exact gradients now gains more in a pass than a round would.
            self._last_gain, self._slow_steps = gained, 0
            self._plan = self._with_hessian_of(sample)
