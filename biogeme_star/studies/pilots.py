"""Pilot fits: climb from a candidate on few rows and draws, to see where it leads."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.likelihood.objective import Builder, Need, Objective
from biogeme_star.reduction.points import Survey, points_of_the_prior
from biogeme_star.reduction.schedules import Population
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.fit import Estimator
from biogeme_star.solver.outcome import Outcome
from biogeme_star.solver.records import Iteration, Status
from biogeme_star.solver.search import Search
from biogeme_star.solver.start import is_usable, usable_start
from biogeme_star.studies.optima import Optimum
from biogeme_star.threads import once, single_threaded_blas

# Enough to tell optima apart. Nearly every search that converges takes fewer steps.
_TOLERANCE, _MOST_STEPS = 1e-4, 80
# Points lose at least this much, and this many times their variance, which is measured only once.
_LEAST_ERROR, _ERROR_FACTOR = 0.01, 4
# The least units, units for each parameter, and draws. Small classes need more to show.
_SIZES, _SIZES_WITH_CLASSES = (300, 20, 16), (1000, 40, 100)
# A pilot fit has one thread, which keeps its last block loaded. With blocks this many times the
# usual 4 MB, one block holds most samples, and the hundreds of passes load it only once.
_BLOCK_GROWTH = 16
# A pilot fit need not come nearer to its optimum than this share of the error of its draws.
_SHARE_OF_THE_ERROR = 2e-3


@dataclass(frozen=True, eq=False)
class PilotFit:
    """Where a start led."""

    optimum: Optimum
    #: In passes over all the data and draws.
    epochs: float
    steps: tuple[Iteration, ...]
    #: Each unit's log likelihood, which no change of class labels or of signs alters.
    values: Floats


def _sample(estimator: Estimator, has_classes: bool) -> Sample:
    problem = estimator.problem
    least, each, draws = _SIZES_WITH_CLASSES if has_classes else _SIZES
    population, size = Population.of(problem), len(problem.model.names) * each
    sample = population.full
    if 2 * max(least, size) <= len(sample):
        rng = np.random.default_rng(estimator.options.seed or 0)
        sample = population.balanced(max(least, size), rng, cuts=16)
    if problem.model.random_variables:
        return points_of_the_prior(problem, sample, int(np.log2(draws)) + 1)
    return replace(sample, draws=draws) if 2 * draws <= problem.number_of_draws else sample


def _with_large_blocks(build: Builder, problem: Problem) -> Objective:
    objective = build(problem, 1)
    objective.block_growth = _BLOCK_GROWTH
    return objective


class Pilot:
    """It holds its sample alone, so it is quick to send to a worker."""

    def __init__(self, estimator: Estimator, has_classes: bool, theta: Floats) -> None:
        whole, objective = estimator.problem, estimator.selection.objective
        sample, units = _sample(estimator, has_classes), np.count_nonzero(whole.weights)
        self._problem, self._build = whole.on(sample), objective.builder or type(objective)
        self._roles, self._magnitudes = estimator.roles, whole.magnitudes
        self.weights, self.has_few_draws = sample.weights, bool(sample.count)
        self._full = replace(sample, units=np.arange(len(sample)), draws=None)
        self._rows = Sample(sample.units, sample.weights) if len(sample) < units else None
        self._left_out = 1 - len(sample) / units
        self.has_all_rows = len(sample) == units
        self.is_exact = self.has_all_rows and not self.has_few_draws
        self._share = len(sample) / units * self._problem.number_of_draws / whole.number_of_draws
        self._prepare()
        size, by_draws = len(whole.model.names), float(self.has_few_draws)
        if sample.points is not None:
            with np.errstate(all='ignore'):
                errors = Survey(self._objective(), theta, self._full).errors[0]
            by_draws = min(1, (_LEAST_ERROR + _ERROR_FACTOR * errors @ errors) / size)
        #: About how much log likelihood an optimum of the sample is short of the true one.
        self.error = float(
            whole.weights.sum() / units * size * ((units / len(sample) - 1) / 2 + by_draws)
        )
        settings = estimator.settings(objective)
        steps = min(settings.max_iterations, _MOST_STEPS * (1 if settings.newton else 3))
        tolerance = max(settings.tolerance, _TOLERANCE, _SHARE_OF_THE_ERROR * size * by_draws)
        self._settings = replace(settings, tolerance=tolerance, max_iterations=steps)

    def _prepare(self) -> None:
        self._objective = once(partial(_with_large_blocks, self._build, self._problem))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_objective': None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def error_of_difference(self, one: PilotFit, other: PilotFit) -> float:
        """The standard error that the choice of rows gives the gap between two pilot fits."""
        gaps = one.values - other.values
        return float(np.linalg.norm(self.weights * (gaps - gaps.mean())) * np.sqrt(self._left_out))

    def typical_changes(self, theta: Floats) -> Floats:
        there = self._objective().evaluate(theta, self._full, Need.BHHH)
        with np.errstate(all='ignore'):
            deviations = there.score_deviations(float(self.weights @ self._problem.table.lengths))
            return np.nan_to_num(1 / deviations, posinf=0)

    def climb(self, start: Floats) -> PilotFit | None:
        """``None`` if the likelihood is undefined there."""
        model, population = self._problem.model, Population(self._problem, self._full)
        evaluator = Evaluator(objective := self._objective(), population, None, self._magnitudes)
        with single_threaded_blas(), np.errstate(all='ignore'):
            theta, there = usable_start(evaluator, start)
            if not is_usable(there):
                return None
            search = Search(evaluator, self._settings, self._roles)
            outcome = Outcome.of(evaluator, search.run(theta, there))
        solution, share = outcome.solution, self._share
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        unidentified = frozenset(compress(model.names, outcome.diagnosis.unidentified))
        return PilotFit(
            Optimum(solution.theta, solution.evaluation.value, solution.status, unidentified),
            evaluator.epochs * share,
            tuple(replace(step.scaled(share), sample=self._rows) for step in solution.iterations),
            objective.values(solution.theta, population.full),
        )
