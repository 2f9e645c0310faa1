"""Find a point to start from when the user's starting values will not do."""

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.graph import Op
from biogeme_star.likelihood.objective import Evaluation
from biogeme_star.solver.evaluator import Evaluator

# A log likelihood this low for each row means saturated probabilities, and no curvature.
_SATURATED = -20.0
# A wide row holds many choices, and each may well be this unlikely at an ordinary start.
_POOR_FACTOR = -2.0
# Biogeme gives an impossible choice the finite log probability -1e30, and weights may be small.
_IMPOSSIBLE = 1e23
# Values up to this are often scales and nest parameters, which must keep away from 0.
_ORDINARY = 2
_SHRINKAGES, _NUDGES = 10.0 ** -np.arange(1, 13), (1e-2, -1e-2, 1.0)


def is_possible(values: Floats) -> Mask:
    return np.abs(values) < _IMPOSSIBLE


def is_usable(evaluation: Evaluation) -> bool:
    return evaluation.is_finite and abs(evaluation.value) < _IMPOSSIBLE


def usable_start(evaluator: Evaluator, start: Floats) -> tuple[Floats, Evaluation]:
    """``start`` within its bounds or, if the likelihood is hopeless there, a better point.

    The other points tried are the values declared in the model, and points ever closer to 0.
    """
    lower, upper = evaluator.lower, evaluator.upper
    best = np.clip(start, lower, upper)
    at_best = evaluator(best, evaluator.full)
    model, table = evaluator.objective.problem.model, evaluator.objective.problem.table
    factors = len(graph.find([model.log_likelihood], Op.ORDERED, *graph.CHOICE_MODELS))
    rows = evaluator.full.weights.sum() * table.rows / table.units
    hopeless = min(_SATURATED, _POOR_FACTOR * factors) * rows
    large = np.abs(best) > _ORDINARY
    candidates = [model.initial]
    for shrink in _SHRINKAGES:
        candidates += [np.where(large, best * shrink, best), best * shrink]
    candidates += [np.where(best == 0, nudge, best) for nudge in _NUDGES]
    for candidate in candidates:
        if is_usable(at_best) and at_best.value > hopeless:
            break
        theta = np.clip(candidate, lower, upper)
        if np.array_equal(theta, best):
            continue
        there = evaluator(theta, evaluator.full)
        if is_usable(there) and not (is_usable(at_best) and at_best.value >= there.value):
            best, at_best = theta, there
    return best, at_best
