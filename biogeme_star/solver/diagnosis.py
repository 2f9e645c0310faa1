"""Find the parameters that the data does not pin down at the end of a search.

At a regular optimum the scores vary about as much as the log likelihood bends (the
information equality). Along a ridge the scores vanish, and on the way to infinity they
fade faster than the bend does. One more evaluation then tells the cases apart.
"""

from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.objectives.base import Evaluation
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.step import parameter_scales

# Below this ratio of score variance to curvature, a direction deserves a probe.
_FADED = 0.02
# One standard error from a regular optimum, the log likelihood is lower by 0.5.
_NO_FALL = 0.02


@dataclass(frozen=True)
class Diagnosis:
    unidentified: Mask
    diverging: Mask


def diagnose(evaluator: Evaluator, point: Floats, here: Evaluation) -> Diagnosis:
    assert here.bhhh is not None
    usable = here.hessian is not None and np.isfinite(here.hessian).all()
    curvature = -here.hessian if here.hessian is not None and usable else here.bhhh
    mean_weight = evaluator.full.weights.mean()
    precision = evaluator.objective.precision

    def fall(step: Floats) -> float:
        there = evaluator(np.clip(point + step, evaluator.lower, evaluator.upper), evaluator.full)
        return float((here.value - there.value) / mean_weight)

    unidentified = (here.bhhh.diagonal() == 0) & ~curvature.any(axis=1)
    diverging = np.zeros(len(point), dtype=bool)
    inside = (evaluator.lower < point) & (point < evaluator.upper) & ~unidentified
    for k in np.flatnonzero(here.bhhh.diagonal() < 1e3 * precision * np.abs(curvature.diagonal())):
        # The curvature may be mere rounding, as for a variable that no alternative differs in.
        step = np.eye(len(point))[k] * np.sqrt(mean_weight / abs(curvature[k, k]))
        if inside[k] and abs(fall(step)) < _NO_FALL and abs(fall(-step)) < _NO_FALL:
            unidentified[k], inside[k] = True, False
    if not inside.any():
        return Diagnosis(unidentified, diverging)

    block = np.ix_(inside, inside)
    scales = parameter_scales(curvature[block])
    bend, spread = (matrix[block] / scales / scales[:, None] for matrix in (curvature, here.bhhh))
    variances, vectors = np.linalg.eigh(spread)
    still = vectors[:, variances < 1e3 * precision * max(variances.max(), 1.0)]
    bends, rotation = np.linalg.eigh(still.T @ bend @ still)
    ridges = still @ rotation[:, np.abs(bends) < 1e-3]
    unidentified[inside] = (ridges**2).sum(axis=1) > 1e-4

    # Coordinates in which each standard error is 1, with the ridges left out.
    bends, vectors = np.linalg.eigh(bend + ridges @ ridges.T)
    whitening = vectors / np.sqrt(np.maximum(np.abs(bends), precision))
    ratios, rotation = np.linalg.eigh(whitening.T @ (spread + ridges @ ridges.T) @ whitening)
    directions = whitening @ rotation
    faded = directions[:, ratios < _FADED]
    slopes = faded.T @ (here.gradient[inside] / scales)
    if slopes.any():
        onwards = np.zeros(len(point))
        onwards[inside] = faded @ slopes / np.linalg.norm(slopes) * np.sqrt(mean_weight) / scales
        if fall(onwards) < _NO_FALL:
            diverging[inside] = (faded**2).sum(axis=1) > 0.5 * (directions**2).sum(axis=1)
    return Diagnosis(unidentified, diverging & ~unidentified)
