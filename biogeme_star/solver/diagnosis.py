"""Find the parameters that the data does not pin down at the end of a search.

At a regular optimum the scores vary about as much as the log likelihood bends (the
information equality). Along a ridge both vanish, and on the way to infinity the scores
fade faster than the bend does. An evaluation further on then tells the cases apart.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from biogeme_star.arrays import Floats, Mask
from biogeme_star.objectives.base import Evaluation
from biogeme_star.solver.evaluator import Evaluator

# Below this ratio of score variance to curvature, a direction deserves a probe.
_FADED = 0.02
# One standard error from a regular optimum, the log likelihood is lower by 0.5.
_NO_FALL = 0.02


@dataclass(frozen=True)
class Diagnosis:
    unidentified: Mask
    diverging: Mask


def _ridges(bend: Floats, spread: Floats, precision: float) -> Floats:
    """Orthonormal directions in which no score moves and the log likelihood hardly bends."""
    variances, vectors = np.linalg.eigh(spread)
    still = vectors[:, variances < 1e3 * precision * max(variances.max(), 1.0)]
    bends, rotation = np.linalg.eigh(still.T @ bend @ still)
    return still @ rotation[:, np.abs(bends) < 1e-3]


def _clusters(projector: Floats) -> list[Mask]:
    """The sets of parameters that ridges tie together."""
    count, labels = connected_components(np.abs(projector) > 1e-4)
    on_a_ridge = projector.diagonal() > 1e-4
    return [members for label in range(count) if (members := (labels == label) & on_a_ridge).any()]


def diagnose(evaluator: Evaluator, point: Floats, here: Evaluation) -> Diagnosis:
    assert here.bhhh is not None
    curvature = here.bhhh
    if here.hessian is not None and np.isfinite(here.hessian).all():
        curvature = -here.hessian
    mean_weight, precision = evaluator.full.weights.mean(), evaluator.objective.precision
    scales = evaluator.scales(curvature)
    bend, spread = (matrix / scales / scales[:, None] for matrix in (curvature, here.bhhh))
    # A bound that the gradient presses on settles its parameter.
    on_a_bound = (point <= evaluator.lower) | (point >= evaluator.upper)
    pressed = on_a_bound & (np.abs(here.gradient) / scales > np.sqrt(precision * mean_weight))
    settled = pressed | (evaluator.lower == evaluator.upper)
    for matrix in (bend, spread):
        matrix[settled], matrix[:, settled] = 0, 0
        matrix[settled, settled] = 1

    def falls(step: Floats) -> bool:
        there = evaluator(np.clip(point + step, evaluator.lower, evaluator.upper), evaluator.full)
        return not here.value - there.value < _NO_FALL * mean_weight

    unidentified, diverging = np.zeros((2, len(point)), dtype=bool)
    ridges = _ridges(bend, spread, precision)
    projector = ridges @ ridges.T
    for members in _clusters(projector):
        # Far enough out, a diverging parameter looks flat too, but only on its outer side.
        outwards = members * (projector @ (point * scales * members)) / scales
        one_sided = outwards.any() and falls(-outwards) and not falls(outwards)
        (diverging if one_sided else unidentified)[members] = True

    # Coordinates in which each standard error is 1, with the ridges left out.
    bends, vectors = np.linalg.eigh(bend + projector)
    whitening = vectors / np.sqrt(np.maximum(np.abs(bends), precision))
    ratios, rotation = np.linalg.eigh(whitening.T @ (spread + projector) @ whitening)
    directions = whitening @ rotation
    faded = directions[:, ratios < _FADED]
    slopes = faded.T @ (here.gradient * ~settled / scales)
    if slopes.any():
        onwards = faded @ slopes / np.linalg.norm(slopes) * np.sqrt(mean_weight) / scales
        if not falls(onwards):
            diverging |= (faded**2).sum(axis=1) > 0.5 * (directions**2).sum(axis=1)
    return Diagnosis(unidentified, diverging & ~unidentified & ~on_a_bound)
