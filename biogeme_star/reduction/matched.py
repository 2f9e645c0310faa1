"""An objective that runs on matched points, refines them, and answers for all the draws."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Points, Sample
from biogeme_star.likelihood.objective import Cost, Evaluation, Need, Objective
from biogeme_star.reduction.anchor import Anchor
from biogeme_star.reduction.matching import Matching

# Enough for a cross-section or a hybrid model (docs/method.md). A sharp panel needs more.
_FIRST_POINTS = 64
# With more points than this share of the draws, matching no longer pays.
_LARGEST_SHARE = 1 / 4
# This many points in all, 16 MB of weights, are made before they are needed.
_POINTS_AHEAD = 2**21
# Less work than this for a Hessian, in the nanoseconds of ``Cost``, is not worth matching.
_LEAST_WORK = 2e8
# Points stand for the draws if they get the log likelihood right within this, in mean weights,
# and the BHHH matrix within this share of its diagonal. Errors then agree to well within 0.1%.
_VALUE_ERROR, _RELATIVE_ERROR = 1e-3, 2e-5
# The error of a smooth integrand falls 256-fold with twice the points, so the coarser of two sets
# may be off by this much more.
_COARSER = 50
# An error this small that then falls by less than this factor comes from a kink or a step.
_RESOLVED, _SMOOTH_DECREASE = 0.01, 8


class PointSets:
    """Ever more points for all the units, each set made once."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self._lock = objective, threading.Lock()
        self._points: dict[int, Points] = {}
        self._finest: Matching | None = None
        problem, self.sizes = objective.problem, []
        work = objective.cost.hessian * problem.table.units
        points = _FIRST_POINTS
        while len(problem.draws) == 1 and points <= _LARGEST_SHARE * problem.number_of_draws:
            if work > _LEAST_WORK + objective.cost.other_draws:
                self.sizes.append(points)
            points *= 2

    def sample(self, level: int, sample: Sample) -> Sample:
        """The same units on that level. Above the last are the draws themselves."""
        if level >= len(self.sizes):
            return sample
        # The pool's threads come here too, and must not wait for a level that needs them.
        if level not in self._points:
            with self._lock:
                if level not in self._points:
                    self._points[level] = self._matching(self.sizes[level]).points(
                        self.sizes[level]
                    )
        return sample.on(self._points[level])

    def _matching(self, count: int) -> Matching:
        """Reading the draws is the work, so one reading serves the next levels too."""
        if self._finest is None or self._finest.most < count:
            ((name, draws),) = self.objective.problem.draws.items()
            room = max(2 * count, _POINTS_AHEAD // draws.shape[0])
            most = max(size for size in self.sizes if size <= room)
            self._finest = Matching(name, draws, most, self.objective.threads)
        return self._finest


def _agree(found: Evaluation, expected: Evaluation, mean_weight: float, slack: float) -> bool:
    if found.bhhh is None or expected.bhhh is None or not (found.is_finite and expected.is_finite):
        return False
    scales = np.sqrt(expected.bhhh.diagonal())
    close = np.abs(found.bhhh - expected.bhhh) <= slack * _RELATIVE_ERROR * np.outer(scales, scales)
    return abs(found.value - expected.value) <= slack * _VALUE_ERROR * mean_weight and bool(
        close.all()
    )


class Matched(Objective):
    """For one search. Once anchored at a point, its value and gradient there are those of all the
    draws, and elsewhere they are corrected by as much.
    """

    def __init__(self, point_sets: PointSets, full: Sample) -> None:
        original = self._original = point_sets.objective
        super().__init__(original.problem, original.threads)
        self._point_sets, self._full, self._level = point_sets, full, 0
        share = point_sets.sizes[0] / self.problem.number_of_draws
        self.cost = Cost(original.cost.gradient * share, original.cost.hessian * share)
        self.path, self.precision = original.path, original.precision
        self._anchor: Anchor | None = None
        self._is_settled, self._error = False, np.inf
        #: The work done apart from ``evaluate``, in passes over all the data and draws.
        self.epochs = 0.0

    def _reduced(self, sample: Sample) -> Sample:
        return self._point_sets.sample(self._level, sample)

    @property
    def is_reduced(self) -> bool:
        return self._level < len(self._point_sets.sizes)

    def draws(self, sample: Sample) -> int:
        return self._point_sets.sizes[self._level] if self.is_reduced else super().draws(sample)

    def on_few_draws(self, sample: Sample) -> Sample | None:
        return None if self.is_reduced else self._original.on_few_draws(sample)

    def block_rows(self, sample: Sample, need: Need) -> int:
        return self._original.block_rows(self._reduced(sample), need)

    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        return self._original.block_scores(theta, self._reduced(block))

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        return self._original.evaluate_block(theta, self._reduced(block), need)

    def total(
        self, function: Callable[[Any, Sample], Any], sample: Sample, need: Need = Need.GRADIENT
    ) -> Any:
        return self._original.total(function, self._reduced(sample), need)

    def evaluate(self, theta: Floats, sample: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        found = super().evaluate(theta, sample, need)
        if self._anchor is None or sample != self._full:
            return found
        return self._anchor.corrected(theta, found)

    def _on(self, level: int, theta: Floats) -> Evaluation:
        sample = self._point_sets.sample(level, self._full)
        self.epochs += self._original.draws(sample) / self.problem.number_of_draws
        return self._original.evaluate(theta, sample, Need.BHHH)

    def use_all_draws(self) -> None:
        self._level, self._anchor = len(self._point_sets.sizes), None

    def refine(self, theta: Floats) -> bool:
        """Come closer to all the draws at ``theta``. Returns whether there was anything to do."""
        point_sets, mean_weight = self._point_sets, float(self._full.weights.mean())
        if not self.is_reduced or (self._anchor and np.array_equal(theta, self._anchor.theta)):
            return False
        here = self._on(self._level, theta)
        if not self._is_settled and self._level + 1 < len(point_sets.sizes):
            self._level += 1
            finer = self._on(self._level, theta)
            self._is_settled = _agree(here, finer, mean_weight, _COARSER)
            error, last_error = abs(finer.value - here.value) / mean_weight, self._error
            self._error = error
            if not self._is_settled and last_error / _SMOOTH_DECREASE < error < _RESOLVED:
                self.use_all_draws()
            return True
        exact = self._on(len(point_sets.sizes), theta)
        if _agree(here, exact, mean_weight, 1):
            self._anchor = Anchor(theta, exact, here)
        else:
            self._level, self._anchor = self._level + 1, None
        return True

    def exact_value(self, theta: Floats) -> float:
        """From the two finest sets of points used if they agree, and else from all the draws."""
        if self._level and self.is_reduced:
            coarse, fine = (self._on(self._level - k, theta).value for k in (1, 0))
            if abs(coarse - fine) <= np.sqrt(self.precision) * abs(fine):
                return fine
        self.epochs += 1
        return self._original.value(theta, self._full)
