"""The values of some formulas. Those that hold a likelihood get points fitted to its posterior."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.data.problem import Problem
from biogeme_star.graph.integrals import observed_part
from biogeme_star.likelihood.objective import Objective
from biogeme_star.likelihood.selection import Selection
from biogeme_star.likelihood.simulation import Simulator, Summary
from biogeme_star.reduction.points import first_survey
from biogeme_star.solver.accuracy import VALUE_TOLERANCE
from biogeme_star.threads import single_threaded_blas

# Each unit's value is read here, so its likelihood should have no larger relative deviation.
_UNIT_TOLERANCE = 2e-3


class Posteriors:
    """Fits points to what is observed in a problem's formulas. Each objective is built once."""

    def __init__(self, problem: Problem, threads: int, shortcuts: bool) -> None:
        observed = problem.with_root(observed_part(problem.model.log_likelihood))
        self._first, self._problem_in = Form.by_class(observed), cache(lambda x: x.of(problem))

        @cache
        def objective_in(form: Form) -> Objective:
            return Selection(form.of(observed), shortcuts, threads, with_hessian=False).objective

        self._objective_in = objective_in

    def at(self, theta: Floats, sample: Sample) -> tuple[Problem, Sample]:
        allowed, form = min(VALUE_TOLERANCE, _UNIT_TOLERANCE * np.sqrt(len(sample))), self._first
        with single_threaded_blas(), np.errstate(all='ignore'):
            # One set of points has √2 times the error of two.
            objective = self._objective_in(form)
            sample = first_survey(objective, theta, sample).resolved(allowed / np.sqrt(2)).sample
            while finer := form.with_more_inner_points(objective.problem):
                form, coarse, objective = finer, objective, self._objective_in(finer)
                if not abs(objective.value(theta, sample) - coarse.value(theta, sample)) > allowed:
                    break
        return self._problem_in(form), sample


class Forecast:
    """Each part is a problem whose ``log_likelihood`` holds the formulas at these positions.

    ``by_row`` gives a value for each row of a panel, in the order of the user's table.
    """

    def __init__(
        self,
        parts: Sequence[tuple[list[int], Problem]],
        threads: int,
        shortcuts: bool,
        by_row: bool,
    ) -> None:
        self._parts, self._by_row, self.model = parts, by_row, parts[0][1].model
        self._posteriors = cache(lambda problem: Posteriors(problem, threads, shortcuts))
        self._simulator = cache(lambda problem: Simulator(problem, threads, shortcuts, by_row))

    def __call__(
        self, thetas: Floats, summary: Summary | None = None, units: Integers | None = None
    ) -> Floats:
        """Values by theta, formula and unit. A ``summary`` takes the place of the thetas."""
        parts = []
        for _, problem in self._parts:
            sample = Sample.from_weights(problem.weights)
            sample = sample if units is None else sample[units]
            if problem.model.random_variables:
                problem, sample = self._posteriors(problem).at(np.median(thetas, axis=0), sample)
            parts.append(self._simulator(problem)(thetas, sample, summary))
        positions = np.hstack([own for own, _ in self._parts])
        values = parts[0] if len(parts) == 1 else np.hstack(parts)[:, np.argsort(positions)]
        order = problem.table.order if self._by_row else None
        return values if order is None else values[..., np.argsort(order)]
