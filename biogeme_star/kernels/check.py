"""The run-time check of a fast objective, on a few units.

Its values must be those of Biogeme's formulas. Its gradient must be the slope of those values,
its Hessian the slope of that gradient, and its BHHH matrix the square of its scores.
The first takes JAX, which a forked process must do without.
"""

from functools import partial

import jax
import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node
from biogeme_star.graph.log_domain import in_log_domain
from biogeme_star.graph.numeric import is_elementary
from biogeme_star.kernels.base import Need, Objective, weighted_outer_product
from biogeme_star.kernels.compilation import QUICK, Compilations, is_forked
from biogeme_star.kernels.general import Batch, GeneralObjective, UnitFormula
from biogeme_star.threads import in_background

_UNITS, _DRAWS = 32, 12
# Steps in typical changes of the parameters. The second is for a kink within the first.
_STEPS = (1e-4, 1e-6)
# Far above the error of the differences, and far below what would show in a standard error.
_DERIVATIVE_TOLERANCE = 1e-3
# Biogeme's formulas clip a probability at 1e-12 or flatten it, and lose its digits before that.
_LEAST_EXACT_LOG = -20.0


def _plain_parts(root: Node) -> list[Node]:
    """The largest parts that NumPy can evaluate. JAX then has little to compile."""
    # The parts with draws are split by draw first, and by row within that.
    rows_outside = any(
        graph.find(n.args, *graph.OVER_DRAWS) for n in graph.find([root], 'panel_sum')
    )
    leaves = {'parameter'} if rows_outside else {'parameter', 'draw'}
    plain: set[Node] = set()
    for node in graph.postorder([root], lambda node: not node.is_data):
        elementary = is_elementary(node) and node.op != 'normal_cdf'
        if node.is_data or node.op in leaves or (elementary and plain.issuperset(node.args)):
            plain.add(node)
    order = graph.postorder([root], lambda node: node not in plain)
    return [node for node in order if node in plain and node.op != 'constant']


def _scores(theta: Floats, objective: Objective, block: Sample) -> list[Floats]:
    return [objective.block_scores(theta, block)[1]]


def _agree(found: Floats, expected: Floats, size: float) -> bool:
    return bool(np.abs(found - expected).max() <= _DERIVATIVE_TOLERANCE * size)


class SpotCheck:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        root = in_log_domain(problem.model.log_likelihood)
        self._formula = UnitFormula(problem, root, _plain_parts(root))
        self._compilations = Compilations(QUICK)
        units = np.flatnonzero(problem.weights)
        units = np.unique(units[np.linspace(0, len(units) - 1, _UNITS).astype(np.intp)])
        weights = np.random.default_rng(0).uniform(0.5, 1.5, len(units))
        self._sample = Sample(units, weights, min(_DRAWS, problem.number_of_draws))
        self._first_batch = self._batch(problem.model.initial)

    def start_compiling(self, threads: int) -> None:
        if not is_forked():
            in_background(self._compilations.compiler(self._values, self._first_batch), threads)

    def _values(self, batch: Batch) -> jax.Array:
        return jax.vmap(partial(self._formula, []))(batch)

    def _batch(self, theta: Floats) -> Batch:
        sample = self._sample
        length = int(self._problem.table.lengths[sample.units].max())
        return self._formula.batch(theta, sample, len(sample), length)

    def _reference(self, theta: Floats) -> Floats:
        return np.asarray(self._compilations.call(self._values, self._batch(theta)), np.float64)

    def mismatch(self, objective: Objective, theta: Floats) -> str | None:
        """What is wrong at or near ``theta``, if anything is."""
        model, sample = self._problem.model, self._sample
        there = objective.evaluate(theta, sample, Need.HESSIAN | Need.BHHH)
        assert there.hessian is not None
        assert there.bhhh is not None
        # The change that moves a unit's log likelihood by about 1, within the parameter's size.
        curvatures = np.fmax(there.bhhh.diagonal(), np.abs(there.hessian.diagonal()))
        room = np.minimum(theta - model.lower, model.upper - theta)
        largest = np.minimum(room, np.maximum(np.abs(theta), 1 / (1 + self._problem.magnitudes)))
        typical = np.fmin(np.sqrt(len(sample) / curvatures), largest)
        rng = np.random.default_rng(0)
        # The estimates themselves may lie on a kink.
        nearby = theta + 0.1 * typical * rng.uniform(-1, 1, len(theta))
        if not (is_forked() or all(self._has_values(objective, x) for x in (theta, nearby))):
            return 'value'
        return self._wrong_derivative(
            objective, nearby, typical, np.sign(rng.normal(size=len(theta)))
        )

    def _has_values(self, objective: Objective, point: Floats) -> bool:
        expected, found = self._reference(point), objective.values(point, self._sample)
        rows = self._problem.table.lengths[self._sample.units]
        comparable = expected > _LEAST_EXACT_LOG * rows
        tolerance = 10 * np.sqrt(GeneralObjective.precision)
        return np.allclose(found[comparable], expected[comparable], tolerance, tolerance)

    def _wrong_derivative(
        self, objective: Objective, point: Floats, typical: Floats, signs: Floats
    ) -> str | None:
        sample, direction = self._sample, typical * signs * np.linspace(0.5, 1, len(point))
        here = objective.evaluate(point, sample, Need.HESSIAN | Need.BHHH)
        if not here.is_finite:
            return None
        assert here.hessian is not None
        assert here.bhhh is not None
        scores = np.hstack(objective.total(partial(_scores, point), sample))
        squares = np.outer(typical, typical)
        bhhh = weighted_outer_product(scores, sample.weights) * squares
        if not _agree(here.bhhh * squares, bhhh, 1 + np.abs(bhhh).max()):
            return 'BHHH matrix'
        gradients = np.array([here.gradient, scores @ sample.weights]) @ direction
        change = here.hessian @ direction * typical
        fault = None
        for step in _STEPS:
            above, below = (
                objective.evaluate(point + h * direction, sample) for h in (step, -step)
            )
            slope = np.array((above.value - below.value) / (2 * step))
            differenced = (above.gradient - below.gradient) / (2 * step) * typical
            if not (above.is_finite and below.is_finite):
                continue
            if not _agree(gradients, slope, 1 + np.abs(gradients).max()):
                fault = 'gradient'
            elif not _agree(change, differenced, 1 + np.abs(change).max()):
                fault = 'Hessian'
            else:
                return None
        return fault
