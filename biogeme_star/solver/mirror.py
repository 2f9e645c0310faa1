"""Compare the two signs of a spread.

With finitely many draws, σ and -σ are separate optima of slightly different heights. A
clear spread keeps the sign that the user gave it, as it does in Biogeme. Where the sign
is a matter of chance, the higher optimum is taken.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.state import State

# A spread within this many standard errors of 0 may well have crossed it on another route.
_CLEAR = 5.0
_STEPS = 3


def _is_settled(state: State, start: Floats, spreads: Mask, mean_weight: float) -> bool:
    scales = state.model.scales
    scaled = state.model.curvature / scales / scales[:, None]
    variances = np.abs(np.linalg.pinv(scaled, hermitian=True).diagonal()) * mean_weight
    clear = np.abs(state.point) * scales > _CLEAR * np.sqrt(variances)
    return bool((spreads & clear & (state.point * start > 0)).any())


def better_mirror_image(
    evaluator: Evaluator, state: State, start: Floats, groups: Sequence[Mask], least_gain: float
) -> Floats | None:
    """A higher point with one group of spreads, those of one draw, reversed."""
    for spreads in groups:
        signs = np.where(spreads, -1.0, 1.0)
        point = state.point * signs
        allowed = ((evaluator.lower <= point) & (point <= evaluator.upper)).all()
        if not allowed or _is_settled(state, start, spreads, evaluator.full.weights.mean()):
            continue
        model = replace(state.model, curvature=state.model.curvature * np.outer(signs, signs))
        for _ in range(_STEPS):
            there = evaluator(point, evaluator.full)
            if not there.is_finite:
                break
            shortfall = state.evaluation.value - there.value
            if shortfall < -least_gain:
                return point
            step = replace(model, point=point, gradient=there.gradient).newton
            if 3 * step.gain < shortfall:
                break
            point = step.point
    return None
