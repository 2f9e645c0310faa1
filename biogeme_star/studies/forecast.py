"""The values of some formulas. Those that hold a likelihood get points fitted to its posterior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.data.problem import Problem
from biogeme_star.graph.integrals import observed_part
from biogeme_star.likelihood.objective import Objective
from biogeme_star.likelihood.selection import Selection
from biogeme_star.likelihood.simulation import Simulator
from biogeme_star.reduction.points import first_survey
from biogeme_star.solver.accuracy import VALUE_TOLERANCE
from biogeme_star.threads import single_threaded_blas

# Each unit's value is read here, so its likelihood should have no larger relative deviation.
_UNIT_TOLERANCE = 2e-3


class Forecast:
    """Each part is a problem whose ``log_likelihood`` holds the formulas at these positions."""

    def __init__(
        self, parts: Sequence[tuple[list[int], Problem]], threads: int, shortcuts: bool
    ) -> None:
        self._parts, self._threads, self._shortcuts = parts, threads, shortcuts
        self.model = parts[0][1].model

    def _integrated(
        self, problem: Problem, theta: Floats, sample: Sample
    ) -> tuple[Problem, Sample]:
        root = observed_part(problem.model.log_likelihood)
        observed = replace(problem, model=replace(problem.model, log_likelihood=root))
        allowed = min(VALUE_TOLERANCE, _UNIT_TOLERANCE * np.sqrt(len(sample)))
        form = Form.by_class(observed)

        def objective_in(form: Form) -> Objective:
            return Selection(form.of(observed), self._shortcuts, self._threads).objective

        # One set of points has √2 times the error of two.
        found = first_survey(objective_in(form), theta, sample).resolved(allowed / np.sqrt(2))
        value = objective_in(form).value(theta, found.sample)
        while finer := form.with_more_inner_points(problem):
            form, before, value = finer, value, objective_in(finer).value(theta, found.sample)
            if not abs(value - before) > allowed:
                break
        return form.of(problem), found.sample

    def __call__(
        self, thetas: Floats, shares: Sequence[float] | None = None, units: Integers | None = None
    ) -> Floats:
        """Values by theta, formula and unit. With ``shares``, those quantiles over the thetas."""
        values = []
        for _, problem in self._parts:
            sample = Sample.from_weights(problem.weights)
            sample = sample if units is None else sample[units]
            if problem.model.random_variables:
                with single_threaded_blas(), np.errstate(all='ignore'):
                    problem, sample = self._integrated(problem, np.median(thetas, axis=0), sample)
            values.append(
                Simulator(problem, self._threads, self._shortcuts)(thetas, sample, shares)
            )
        positions = np.hstack([own for own, _ in self._parts])
        return values[0] if len(values) == 1 else np.hstack(values)[:, np.argsort(positions)]
