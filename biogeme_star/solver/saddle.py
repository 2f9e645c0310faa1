"""Leave a point where the gradient vanishes: on a saddle, or on a plateau short of a bound."""

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.cholesky import exceeds
from biogeme_star.likelihood.objective import Evaluation
from biogeme_star.solver.diagnosis import FADED
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.state import State

_MOST_DIRECTIONS = 4
# Upward curvature counts from this multiple of the root of the precision.
_REAL_CURVATURE = 100
# Moves are tried that promise this share of the log likelihood, then these absolute gains.
_FIRST_SHARE, _GAINS = 0.01, (10, 1, 0.01)
# A move counts if it keeps this share of its promise.
_KEPT = 0.01


def _rising_directions(evaluator: Evaluator, theta: Floats, hessian: Floats) -> list[Floats]:
    """Directions of upward curvature 1, the most promising first."""
    inside = (evaluator.lower < theta) & (theta < evaluator.upper)
    directions = []
    # A parameter on a bound, a standard deviation at 0 say, may be held there by noise alone.
    movable = evaluator.lower < evaluator.upper
    for chosen in (inside, movable) if (inside != movable).any() else (inside,):
        if not chosen.any():
            continue
        block = hessian[np.ix_(chosen, chosen)]
        scales = evaluator.scales(hessian)[chosen]
        block = block / scales / scales[:, None]
        if exceeds(-block, -(least := _REAL_CURVATURE * np.sqrt(evaluator.objective.precision))):
            continue
        values, vectors = np.linalg.eigh(block)
        for value, vector in zip(values[::-1], vectors.T[::-1], strict=True):
            if value > least:
                direction = np.zeros(len(theta))
                direction[chosen] = vector / scales / np.sqrt(value)
                directions.append(direction * np.sign(vector[np.abs(vector).argmax()]))
    return directions[:_MOST_DIRECTIONS]


def escape(
    evaluator: Evaluator, theta: Floats, here: Evaluation, least_gain: float
) -> Floats | None:
    """A better point along upward curvature, if there is one.

    Rounding can fake such curvature, so only a real increase counts.
    """
    if here.hessian is None or not np.isfinite(here.hessian).all():
        return None
    mean_weight = evaluator.mean_weight
    for direction in _rising_directions(evaluator, theta, here.hessian):
        for promised in (_FIRST_SHARE * abs(here.value), *(gain * mean_weight for gain in _GAINS)):
            candidates = [
                np.clip(
                    theta + sign * np.sqrt(2 * promised) * direction,
                    evaluator.lower,
                    evaluator.upper,
                )
                for sign in (1, -1)
            ]
            for candidate in candidates:
                step = candidate - theta
                if here.gradient @ step + step @ here.hessian @ step / 2 <= least_gain:
                    continue
                there = evaluator(candidate, evaluator.full)
                if there.is_finite and there.value - here.value > max(least_gain, _KEPT * promised):
                    return candidate
    return None


def onto_bounds(evaluator: Evaluator, state: State) -> Floats | None:
    """The point with a parameter on the bound that it creeps towards, if that is no lower."""
    here = state.evaluation
    assert here.bhhh is not None
    bounds = np.where(here.gradient > 0, evaluator.upper, evaluator.lower)
    faded = here.bhhh.diagonal() < FADED * state.model.curvature.diagonal()
    outwards = np.isfinite(bounds) & (np.abs(bounds) > np.abs(state.theta))
    for k in np.flatnonzero(faded & outwards & (here.gradient * state.theta > 0)):
        candidate = np.where(np.arange(len(bounds)) == k, bounds, state.theta)
        there = evaluator(candidate, evaluator.full)
        if there.is_finite and there.value >= here.value:
            return candidate
    return None
