"""The run-time check of an objective, on a few units.

Its values must be those of the formula as it was read, on the user's own cells. Its gradient
must be the slope of those values, its Hessian the slope of that gradient, and its BHHH matrix the
square of its scores. What cannot be compared does not pass.
"""

import math
from enum import StrEnum
from functools import partial

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.draws.lattice import Points
from biogeme_star.graph import Op
from biogeme_star.likelihood.as_written import AsWritten
from biogeme_star.likelihood.objective import Need, Objective, weighted_outer_product

# That level has 13 points.
_UNITS, _DRAWS, _LEVEL = 32, 12, 4
# The reference keeps an array for each node. This many rows × draws × points take 200 kB in each.
_MOST_CELLS = 2**13
# Steps in typical changes of the parameters. The second is for a kink within the first.
_STEPS = (1e-4, 1e-6)
# Far above the error of the differences, and far below what would show in a standard error.
_DERIVATIVE_TOLERANCE = 1e-3
# The engine's vector functions are within this many roundings (tests/native).
_ROUNDINGS = 50
# Two copies give only a rough measure of the reference's rounding error, so this many are allowed.
_ROUNDING_MARGIN = 30
# A value is a witness only if its rounding leaves it known within this share.
_TELLING = 1e-2
# Near exp(-708), one way to compute a likelihood underflows and another does not.
_UNDERFLOW = -700.0


class Fault(StrEnum):
    VALUE = 'value'
    GRADIENT = 'gradient'
    HESSIAN = 'Hessian'
    BHHH = 'BHHH matrix'
    NOT_FINITE = 'undefined derivatives'


def _scores(theta: Floats, objective: Objective, block: Sample) -> Floats:
    return objective.block_scores(theta, block)[1]


def _agree(found: Floats, expected: Floats, size: float) -> bool:
    return bool(np.abs(found - expected).max() <= _DERIVATIVE_TOLERANCE * size)


def _spread(units: Integers, count: int) -> Integers:
    return np.unique(units[np.linspace(0, len(units) - 1, count).astype(np.intp)])


class SpotCheck:
    def __init__(self, problem: Problem) -> None:
        assert problem.as_written is not None
        self._problem, (root, table) = problem, problem.as_written
        draws = min(_DRAWS, problem.number_of_draws)
        points = math.prod(dict(node.payload for node in graph.find([root], Op.INTEGRATE)).values())
        cells = draws * points * table.rows / table.units
        count = int(np.clip(_MOST_CELLS / cells / 2, 2, _UNITS))
        units = _spread(np.flatnonzero(problem.weights), count)
        names = problem.model.random_variables

        def sample(weights: Floats) -> Sample:
            points = (
                Points.of_the_prior(names, problem.model.classes, units, _LEVEL) if names else None
            )
            return Sample(units, weights, draws, points)

        self._sample = sample(np.random.default_rng(0).uniform(0.5, 1.5, len(units)))
        # An audit may mishandle codes, NaN and outliers, which are the extremes of their columns.
        rows = [row for x in table.columns.values() for row in (x.argmin(), x.argmax())]
        extremes = np.unique(table.units_of(np.array(rows, dtype=np.intp)))
        if (extremes := extremes[problem.weights[extremes] > 0]).size:
            units = np.union1d(units, _spread(extremes, count))
        self._witnesses = sample(np.ones(len(units)))
        own: dict[str | None, Floats] = {
            k: np.array(x.of(units, draws)) for k, x in problem.draws.items()
        }
        if self._witnesses.points is not None:
            own = dict(zip([*names, None], self._witnesses.points.arrays(), strict=True))
        self._reference = AsWritten(root, table.of_units(units), own)

    def mismatch(self, objective: Objective, theta: Floats) -> Fault | None:
        """What is wrong at or near ``theta``, if anything is."""
        with np.errstate(all='ignore'):
            nearby, typical = self._nearby(objective, theta)
            if not self.has_values(objective, theta, nearby):
                return Fault.VALUE
            signs = np.sign(np.random.default_rng(1).normal(size=len(theta)))
            fault = self._wrong_derivative(objective, nearby, typical, signs)
            # The estimates may lie at the edge of the likelihood's domain.
            if fault == Fault.NOT_FINITE:
                start = self._nearby(objective, self._problem.model.initial)
                return self._wrong_derivative(objective, *start, signs)
            return fault

    def _nearby(self, objective: Objective, theta: Floats) -> tuple[Floats, Floats]:
        """A point inside the bounds, since the estimates may lie on a kink, and typical changes."""
        model, sample = self._problem.model, self._sample
        theta = np.clip(theta, model.lower, model.upper)
        there = objective.evaluate(theta, sample, Need.HESSIAN | Need.BHHH)
        assert there.hessian is not None
        assert there.bhhh is not None
        # The change that moves a unit's log likelihood by about 1, within the parameter's size.
        curvatures = np.fmax(there.bhhh.diagonal(), np.abs(there.hessian.diagonal()))
        size = np.maximum(np.abs(theta), 1 / (1 + self._problem.magnitudes))
        typical = np.fmin(
            np.sqrt(len(sample) / curvatures), np.fmin(size, model.upper - model.lower)
        )
        rng = np.random.default_rng(0)
        shift = 0.1 * typical * rng.uniform(0.3, 1, len(theta)) * rng.choice([-1, 1], len(theta))
        has_room = (model.lower < theta + 2 * shift) & (theta + 2 * shift < model.upper)
        return theta + np.where(has_room, shift, -shift), typical

    def has_values(self, objective: Objective, *thetas: Floats) -> bool:
        """Whether the values agree at all the points, and at least one of them is a witness."""
        model, has_witness = self._problem.model, False
        for theta in thetas:
            named = dict(zip(model.names, theta, strict=True))
            expected, rounding = self._reference(named, _ROUNDINGS * objective.precision)
            found, size = objective.values(theta, self._witnesses), 1 + np.abs(expected)
            allowed = objective.value_tolerance * size + _ROUNDING_MARGIN * rounding
            are_undefined = ~(expected > _UNDERFLOW) & ~(found > _UNDERFLOW)
            are_undefined &= ~np.isfinite(expected + found)
            is_unknown = np.isfinite(expected) & ~np.isfinite(rounding)
            if not ((np.abs(found - expected) <= allowed) | are_undefined | is_unknown).all():
                return False
            is_telling = allowed < _TELLING * size
            # With one alternative available, any kernel gives 0.
            has_witness |= bool(is_telling.all() or (is_telling & (expected != 0)).any())
        # A huge term that all utilities share cancels in the kernel, but drowns the reference.
        plain = thetas[0] * np.isin(model.names, list(model.log_likelihood.parameters))
        return has_witness or (
            bool((plain != thetas[0]).any()) and self.has_values(objective, plain)
        )

    def _wrong_derivative(
        self, objective: Objective, theta: Floats, typical: Floats, signs: Floats
    ) -> Fault | None:
        sample, direction = self._sample, typical * signs * np.linspace(0.5, 1, len(theta))
        here = objective.evaluate(theta, sample, Need.HESSIAN | Need.BHHH)
        if not here.is_finite:
            return Fault.NOT_FINITE
        assert here.hessian is not None
        assert here.bhhh is not None
        # The values that were compared with the formula may come from a pass of their own.
        if not _agree(
            objective.values(theta, sample) @ sample.weights,
            np.array(here.value),
            1 + _TELLING * abs(here.value),
        ):
            return Fault.VALUE
        scores = objective.by_unit(partial(_scores, theta), sample)
        bhhh = weighted_outer_product(scores * typical[:, None], sample.weights)
        if not _agree(here.bhhh * typical * typical[:, None], bhhh, 1 + np.abs(bhhh).max()):
            return Fault.BHHH
        gradients = np.array([here.gradient, scores @ sample.weights]) @ direction
        change = here.hessian @ direction * typical
        fault = Fault.NOT_FINITE
        for step in _STEPS:
            above, below = (
                objective.evaluate(theta + h * direction, sample) for h in (step, -step)
            )
            slope = np.array((above.value - below.value) / (2 * step))
            differenced = (above.gradient - below.gradient) / (2 * step) * typical
            if not (above.is_finite and below.is_finite):
                continue
            if not _agree(gradients, slope, 1 + np.abs(gradients).max()):
                fault = Fault.GRADIENT
            elif not _agree(change, differenced, 1 + np.abs(change).max()):
                fault = Fault.HESSIAN
            else:
                return None
        return fault
