"""Climb from a candidate on few rows and draws, to see where it leads."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.kernels.base import Need
from biogeme_star.sampling.schedules import Schedule
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.records import Iteration, Status
from biogeme_star.solver.restraints import Restraints
from biogeme_star.solver.search import Search
from biogeme_star.solver.start import is_usable, usable_start
from biogeme_star.studies.fit import Estimator
from biogeme_star.studies.optima import Optimum
from biogeme_star.studies.outcome import Outcome
from biogeme_star.threads import single_threaded_blas

# Enough to tell optima apart. Nearly every search that converges takes fewer steps.
_TOLERANCE, _MOST_STEPS = 1e-4, 80
# The least units, units for each parameter, and draws. Small classes need more to show.
_SIZES, _SIZES_WITH_CLASSES = (300, 20, 16), (1000, 40, 100)


@dataclass(frozen=True, eq=False)
class Summit:
    """Where a start led."""

    optimum: Optimum
    #: In passes over all the data and draws.
    epochs: float
    steps: tuple[Iteration, ...]
    #: Each unit's log likelihood, which no change of class labels or of signs alters.
    values: Floats


class Scout:
    def __init__(self, estimator: Estimator, has_classes: bool) -> None:
        self.estimator, problem = estimator, estimator.problem
        least, each, draws = _SIZES_WITH_CLASSES if has_classes else _SIZES
        population, size = estimator.population(problem.weights), len(problem.model.names) * each
        sample = full = population.full
        if 2 * max(least, size) <= len(full):
            rng = np.random.default_rng(estimator.options.seed or 0)
            sample = population.sample(population.reducer.by_size(max(least, size), rng, cuts=16))
        if (
            2 * draws <= problem.number_of_draws
            and not estimator.selection.objective.cost.other_draws
        ):
            sample = replace(sample, draws=draws)
        self.sample: Sample = sample
        self.is_exact = sample is full
        self._share = len(sample) / len(full)
        #: About how much log likelihood an optimum of the sample is short of the true one.
        self.error = (
            float(full.weights.mean())
            * len(problem.model.names)
            * ((1 / self._share - 1) / 2 + bool(sample.draws))
        )

    def typical_changes(self, point: Floats) -> Floats:
        problem = self.estimator.problem
        bhhh = self.estimator.selection.objective.evaluate(point, self.sample, Need.BHHH).bhhh
        assert bhhh is not None
        rows = self.sample.weights @ problem.table.lengths[self.sample.units]
        with np.errstate(all='ignore'):
            return np.nan_to_num(np.sqrt(rows / bhhh.diagonal()), posinf=0)

    def climb(self, start: Floats) -> Summit | None:
        """``None`` if the likelihood is undefined there."""
        estimator, problem = self.estimator, self.estimator.problem
        objective, model = estimator.selection.objective, problem.model
        population = replace(estimator.population(problem.weights), full=self.sample)
        evaluator = Evaluator(objective, population, (model.lower, model.upper), problem.magnitudes)
        settings = estimator.settings(objective)
        settings = replace(
            settings,
            tolerance=max(settings.tolerance, _TOLERANCE),
            max_iterations=min(
                settings.max_iterations, _MOST_STEPS * (1 if settings.newton else 3)
            ),
        )
        with single_threaded_blas(), np.errstate(all='ignore'):
            point, there = usable_start(evaluator, start, model.initial)
            if not is_usable(there):
                return None
            search = Search(evaluator, Schedule(population), settings, lambda *_: None)
            restraints = Restraints(point, model.lower, model.upper, estimator.roles)
            outcome = Outcome.of(evaluator, search.run(point, there, restraints, []))
        solution = outcome.solution
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        unidentified = frozenset(compress(model.names, outcome.diagnosis.unidentified))
        return Summit(
            Optimum(solution.point, solution.evaluation.value, solution.status, unidentified),
            evaluator.epochs * self._share,
            tuple(
                replace(
                    s, epochs=s.epochs * self._share, hessian_epochs=s.hessian_epochs * self._share
                )
                for s in solution.iterations
            ),
            objective.values(solution.point, self.sample),
        )
