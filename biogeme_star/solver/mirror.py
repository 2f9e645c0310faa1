"""Compare the two signs of a standard deviation.

With finitely many draws, σ and -σ are separate optima of slightly different heights. A
clear one keeps the sign that the user gave it, as it does in Biogeme. Where the sign
is a matter of chance, the higher optimum is taken.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.state import State

# A parameter within this many standard errors of 0 may well have crossed it on another route.
_CLEAR = 5.0
# Newton steps on the other side. Each may gain this many times what it predicts.
_STEPS, _OPTIMISM = 3, 3


def _is_settled(state: State, start: Floats, loadings: Mask, mean_weight: float) -> bool:
    scales = state.model.scales
    scaled = state.model.curvature / scales / scales[:, None]
    variances = np.abs(np.linalg.pinv(scaled, hermitian=True).diagonal()) * mean_weight
    clear = np.abs(state.theta) * scales > _CLEAR * np.sqrt(variances)
    return bool((loadings & clear & (state.theta * start > 0)).any())


def better_mirror_image(
    evaluator: Evaluator, state: State, start: Floats, groups: Sequence[Mask], least_gain: float
) -> Floats | None:
    """A higher point with one group of loadings, those of one draw, reversed."""
    for loadings in groups:
        signs = np.where(loadings, -1.0, 1.0)
        theta = state.theta * signs
        allowed = ((evaluator.lower <= theta) & (theta <= evaluator.upper)).all()
        if not allowed or _is_settled(state, start, loadings, evaluator.mean_weight):
            continue
        model = replace(state.model, curvature=state.model.curvature * np.outer(signs, signs))
        for _ in range(_STEPS):
            there = evaluator(theta, evaluator.full)
            if not there.is_finite:
                break
            shortfall = state.evaluation.value - there.value
            if shortfall < -least_gain:
                return theta
            step = replace(model, theta=theta, gradient=there.gradient).newton
            if _OPTIMISM * step.gain < shortfall:
                break
            theta = step.theta
    return None
