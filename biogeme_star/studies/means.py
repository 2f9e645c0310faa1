"""Weighted means of formulas over the units of each segment, with their exact derivatives."""

from collections.abc import Sequence

import numpy as np
from joblib import cpu_count

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.errors import DataError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.log_domain import with_scaled_ratios
from biogeme_star.likelihood.selection import Selection
from biogeme_star.reduction.points import points_of_the_prior
from biogeme_star.studies.forecast import Posteriors
from biogeme_star.threads import single_threaded_blas

# The rows' errors are independent, so they share this many points, within these levels.
_POINTS_IN_ALL, _LEVELS = 2**21, (6, 16)


class Means:
    """The problem's formulas are each named quantity times the weight, and then the weight.

    ``segments`` has each unit's, as a number from 0. ``by_row`` counts a person's rows singly.
    """

    def __init__(
        self,
        problem: Problem,
        names: Sequence[str],
        segments: Integers,
        theta: Floats,
        by_row: bool,
    ) -> None:
        sample, self._names, threads = Sample.from_weights(problem.weights), names, cpu_count()
        if Op.PANEL_SUM in problem.model.log_likelihood.kinds and problem.model.random_variables:
            problem, sample = Posteriors(problem, threads, shortcuts=True).at(theta, sample)
        elif problem.model.random_variables:
            level = np.clip(np.log2(_POINTS_IN_ALL / problem.table.rows), *_LEVELS)
            sample = points_of_the_prior(problem, sample, int(level))
        self.has_points = sample.points is not None
        order, model = np.argsort(segments, kind='stable'), problem.model
        self._samples = [sample[x] for x in np.split(order, np.bincount(segments).cumsum()[:-1])]
        # One objective serves all the formulas: each is switched on by a parameter of its own.
        formulas = with_scaled_ratios(model.log_likelihood).args
        formulas = tuple(Node(Op.PANEL_SUM, (x,)) if by_row else x for x in formulas)
        switches = [f'(formula {number})' for number in range(len(formulas))]
        root = graph.add(*map(graph.multiply, map(graph.parameter, switches), formulas))
        problem = problem.with_root(root, names=(*model.names, *switches))
        self._varies = [bool(formula.parameters) for formula in formulas]
        self._objective = Selection(problem, True, threads, with_hessian=False).objective

    def _of_segment(self, theta: Floats, sample: Sample) -> Floats:
        switches, size = np.eye(len(self._varies)), len(theta)
        slopes = np.zeros((len(switches), size))
        for on in np.flatnonzero(self._varies).tolist() or [0]:
            gradient = self._objective.evaluate(np.append(theta, switches[on]), sample).gradient
            slopes[on], totals = gradient[:size], gradient[size:]
        means = totals[:-1, None] / totals[-1]
        return np.hstack([means, (slopes[:-1] - means * slopes[-1]) / totals[-1]])

    def __call__(self, theta: Floats, on_other_points: bool = False) -> Floats:
        """By segment and formula: the mean, and then its gradient."""
        samples = [x.independent if on_other_points else x for x in self._samples]
        with single_threaded_blas(), np.errstate(all='ignore'):
            return np.array([self._of_segment(theta, sample) for sample in samples])

    def refuse_undefined_rows(self, theta: Floats) -> None:
        table = self._objective.problem.table
        for on, name in reversed(list(enumerate([*map(repr, self._names), 'The weight']))):
            rows, own = np.zeros(table.rows, bool), np.append(theta, np.eye(len(self._varies))[on])
            for sample in self._samples:
                is_undefined = ~np.isfinite(self._objective.values(own, sample))
                rows[table.rows_of(sample.units[is_undefined])] = True
            if rows.any():
                raise DataError(
                    f'{name} is undefined in {table.locate(rows)}, and so has no mean. Remove '
                    'those rows, or give them the weight 0.'
                )
