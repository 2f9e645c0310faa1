"""An objective that runs on matched points, refines them, and answers for all the draws."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.kernels.base import Evaluation, Need, Objective
from biogeme_star.sampling.matching import with_matched_draws

# Enough for a cross-section or a hybrid model (docs/method.md). A sharp panel needs more.
_FIRST_POINTS = 64
# With more points than this share of the draws, matching no longer pays.
_LARGEST_SHARE = 1 / 4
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


class Ladder:
    """Objectives on ever more points, each built once. The last is the original."""

    def __init__(self, original: Objective) -> None:
        self.original, self._lock = original, threading.Lock()
        self._built: dict[int, Objective] = {}
        problem, self.sizes = original.problem, []
        has_one_variable = len(graph.find([problem.model.log_likelihood], 'draw')) == 1
        work = original.cost.hessian * problem.table.units
        points = _FIRST_POINTS
        while has_one_variable and points <= _LARGEST_SHARE * problem.number_of_draws:
            if work > _LEAST_WORK + original.cost.other_draws:
                self.sizes.append(points)
            points *= 2

    def __getitem__(self, rung: int) -> Objective:
        original = self.original
        # The pool's threads come here too, and must not wait for a rung that needs them.
        if rung < len(self.sizes) and rung not in self._built:
            with self._lock:
                if rung not in self._built:
                    problem = with_matched_draws(
                        original.problem, self.sizes[rung], original.threads
                    )
                    self._built[rung] = type(original)(problem, original.threads)
        return self._built.get(rung, original)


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

    def __init__(self, ladder: Ladder, full: Sample) -> None:
        super().__init__(ladder.original.problem, ladder.original.threads)
        self._ladder, self._full, self._rung = ladder, full, 0
        self.path, self.cost, self.precision = ladder[0].path, ladder[0].cost, ladder[0].precision
        self._anchor: tuple[Floats, Evaluation, Evaluation] | None = None
        self._is_settled, self._error = False, np.inf
        #: The work done apart from ``evaluate``, in passes over all the data and draws.
        self.epochs = 0.0

    @property
    def _current(self) -> Objective:
        return self._ladder[self._rung]

    @property
    def is_reduced(self) -> bool:
        return self._rung < len(self._ladder.sizes)

    def draws(self, sample: Sample) -> int:
        return self._current.draws(sample)

    def block_rows(self, sample: Sample, need: Need) -> int:
        return self._current.block_rows(sample, need)

    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        return self._current.block_scores(theta, block)

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        return self._current.evaluate_block(theta, block, need)

    def total(
        self, function: Callable[[Any, Sample], Any], sample: Sample, need: Need = Need.GRADIENT
    ) -> Any:
        return self._current.total(function, sample, need)

    def evaluate(self, theta: Floats, sample: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        found = super().evaluate(theta, sample, need)
        if self._anchor is None or sample is not self._full:
            return found
        point, exact, matched = self._anchor
        if np.array_equal(theta, point):
            return replace(exact, hessian=found.hessian)
        slope = exact.gradient - matched.gradient
        value = found.value + exact.value - matched.value + float(slope @ (theta - point))
        return replace(found, value=value, gradient=found.gradient + slope)

    def _on(self, objective: Objective, point: Floats) -> Evaluation:
        self.epochs += objective.draws(self._full) / self.problem.number_of_draws
        return objective.evaluate(point, self._full, Need.BHHH)

    def use_all_draws(self) -> None:
        self._rung, self._anchor = len(self._ladder.sizes), None

    def refine(self, point: Floats) -> bool:
        """Come closer to all the draws at ``point``. Returns whether there was anything to do."""
        ladder, mean_weight = self._ladder, float(self._full.weights.mean())
        if not self.is_reduced or (self._anchor and np.array_equal(point, self._anchor[0])):
            return False
        here = self._on(self._current, point)
        if not self._is_settled and self._rung + 1 < len(ladder.sizes):
            self._rung += 1
            finer = self._on(self._current, point)
            self._is_settled = _agree(here, finer, mean_weight, _COARSER)
            error, last_error = abs(finer.value - here.value) / mean_weight, self._error
            self._error = error
            if not self._is_settled and last_error / _SMOOTH_DECREASE < error < _RESOLVED:
                self.use_all_draws()
            return True
        exact = self._on(ladder.original, point)
        if _agree(here, exact, mean_weight, 1):
            self._anchor = point, exact, here
        else:
            self._rung, self._anchor = self._rung + 1, None
        return True

    def exact_value(self, point: Floats) -> float:
        """From the two finest sets of points used if they agree, and else from all the draws."""
        if self._rung and self.is_reduced:
            coarse, fine = (self._on(self._ladder[self._rung - k], point).value for k in (1, 0))
            if abs(coarse - fine) <= np.sqrt(self.precision) * abs(fine):
                return fine
        return self._on(self._ladder.original, point).value
