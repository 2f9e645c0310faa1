"""Leave a point where the gradient vanishes but the objective bends upwards."""

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.objectives.base import Evaluation
from biogeme_star.solver.evaluator import Evaluator

_MOST_DIRECTIONS = 4


def _rising_directions(evaluator: Evaluator, point: Floats, hessian: Floats) -> list[Floats]:
    """Directions of upward curvature 1, the most promising first."""
    inside = (evaluator.lower < point) & (point < evaluator.upper)
    directions = []
    # A parameter on a bound, a spread at 0 say, may be held there by noise alone.
    movable = evaluator.lower < evaluator.upper
    for chosen in (inside, movable) if (inside != movable).any() else (inside,):
        if not chosen.any():
            continue
        block = hessian[np.ix_(chosen, chosen)]
        scales = evaluator.scales(hessian)[chosen]
        values, vectors = np.linalg.eigh(block / scales / scales[:, None])
        for value, vector in zip(values[::-1], vectors.T[::-1], strict=True):
            if value > 100 * np.sqrt(evaluator.objective.precision):
                direction = np.zeros(len(point))
                direction[chosen] = vector / scales / np.sqrt(value)
                directions.append(direction * np.sign(vector[np.abs(vector).argmax()]))
    return directions[:_MOST_DIRECTIONS]


def escape(
    evaluator: Evaluator, point: Floats, here: Evaluation, least_gain: float
) -> Floats | None:
    """A better point along upward curvature, if there is one.

    Rounding can fake such curvature, so only a real increase counts.
    """
    if here.hessian is None or not np.isfinite(here.hessian).all():
        return None
    mean_weight = evaluator.full.weights.mean()
    for direction in _rising_directions(evaluator, point, here.hessian):
        for promised in (0.01 * abs(here.value), 10 * mean_weight, mean_weight, 0.01 * mean_weight):
            candidates = [
                np.clip(
                    point + sign * np.sqrt(2 * promised) * direction,
                    evaluator.lower,
                    evaluator.upper,
                )
                for sign in (1, -1)
            ]
            for candidate in candidates:
                step = candidate - point
                if here.gradient @ step + step @ here.hessian @ step / 2 <= least_gain:
                    continue
                there = evaluator(candidate, evaluator.full)
                if there.is_finite and there.value - here.value > max(least_gain, 0.01 * promised):
                    return candidate
    return None
