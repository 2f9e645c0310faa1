"""Find the parameters that the data does not pin down at the end of a search.

At a regular optimum the variance of the scores is about the curvature of the log likelihood
(the information equality). Along a ridge both vanish, and on the way to infinity the variance
fades faster than the curvature. An evaluation further on then tells the cases apart. Nothing
here depends on a variable's units.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from biogeme_star.arrays import Floats, Mask
from biogeme_star.kernels.base import Evaluation
from biogeme_star.solver.evaluator import Evaluator

#: Below this ratio of score variance to curvature, a direction deserves a probe.
FADED = 0.02
# One standard error from a regular optimum, the log likelihood is lower by 0.5.
_NO_DECREASE = 0.02
# A ridge has a score variance within this many roundings of 0. If it is curved, its scaled
# curvature is that of the gradient that remains.
_ROUNDINGS, _FLAT = 1e3, 1e-3
# A parameter is on a ridge if the squared cosine of its angle to it is above this.
_INVOLVED = 1e-4
# A parameter diverges if this share of its variance lies along faded directions.
_MOSTLY = 0.5
# A parameter this close to 0, in its own errors, is probed. A regular one costs one evaluation.
_FAINT = 0.05


@dataclass(frozen=True)
class Diagnosis:
    unidentified: Mask
    diverging: Mask
    #: Those of the unidentified that have no effect at all, even alone.
    inert: Mask
    #: Those that lie on a plateau, whatever the coordinates.
    flat: Mask

    @property
    def meaningful(self) -> Mask:
        """The entries of a matrix that are more than rounding, which scaling would blow up."""
        tied = ~(self.inert | self.flat)
        return np.outer(tied, tied) | np.diag(~self.inert)


def _ridges(curvature: Floats, score_variance: Floats, precision: float) -> Floats:
    """Orthonormal directions in which no score moves and the log likelihood is straight."""
    variances, vectors = np.linalg.eigh(score_variance)
    still = vectors[:, variances < _ROUNDINGS * precision * max(variances.max(), 1.0)]
    curvatures, rotation = np.linalg.eigh(still.T @ curvature @ still)
    return still @ rotation[:, np.abs(curvatures) < _FLAT]


def _clusters(projector: Floats) -> list[Mask]:
    """The sets of parameters that ridges tie together."""
    count, labels = connected_components(np.abs(projector) > _INVOLVED)
    on_a_ridge = projector.diagonal() > _INVOLVED
    return [members for label in range(count) if (members := (labels == label) & on_a_ridge).any()]


def _flat(point: Floats, errors: Floats, decreases: Callable[[Floats], bool]) -> Mask:
    """The parameters whose faint curvature is that of a plateau. Infinite errors are left out.

    The shares of classes that coincide are such: the least gap between the classes curves them.
    """
    flat = np.zeros(len(point), dtype=bool)
    t_values = np.where(np.isfinite(errors), np.abs(point) / errors, np.inf)
    for k in np.argsort(t_values):
        step = np.where(np.arange(len(point)) == k, errors, 0)
        if t_values[k] > _FAINT or decreases(step) or decreases(-step):
            break
        flat[k] = True
    return flat


def diagnose(evaluator: Evaluator, point: Floats, here: Evaluation) -> Diagnosis:
    assert here.bhhh is not None
    unscaled = here.bhhh
    if here.hessian is not None and np.isfinite(here.hessian).all():
        unscaled = -here.hessian
    lower, upper = evaluator.lower, evaluator.upper
    mean_weight, precision = evaluator.mean_weight, evaluator.objective.precision
    scales = evaluator.scales(unscaled)
    curvature, variance = (matrix / scales / scales[:, None] for matrix in (unscaled, here.bhhh))
    # A bound that the gradient presses on settles its parameter.
    on_a_bound = (point <= lower) | (point >= upper)
    pressed = on_a_bound & (np.abs(here.gradient) / scales > np.sqrt(precision * mean_weight))
    settled = pressed | (lower == upper)
    for matrix in (curvature, variance):
        matrix[settled], matrix[:, settled] = 0, 0
        matrix[settled, settled] = 1

    def decreases(step: Floats) -> bool:
        there = evaluator(np.clip(point + step, lower, upper), evaluator.full)
        return not here.value - there.value < _NO_DECREASE * mean_weight

    def is_redundant(step: Floats) -> bool:
        """Whether a few draws show that the step changes nothing but the rounding."""
        if (few := evaluator.objective.on_few_draws(evaluator.full)) is None:
            return False
        first, last = (evaluator(np.clip(x, lower, upper), few) for x in (point, point + step))
        return abs(last.value - first.value) <= _ROUNDINGS * precision * abs(first.value)

    def is_open(step: Floats) -> Mask:
        """Whether no bound lies ahead."""
        return np.isinf(np.where(step > 0, upper, lower))

    unidentified, diverging, inert = np.zeros((3, len(point)), dtype=bool)
    ridges = _ridges(curvature, variance, precision)
    projector = ridges @ ridges.T
    for members in _clusters(projector):
        # Far enough out, a diverging parameter looks flat too, but only on its outer side.
        outwards = members * (projector @ (point * scales * members)) / scales
        matters = outwards.any() and not is_redundant(-outwards)
        if matters and decreases(-outwards) and not decreases(outwards):
            diverging |= members & is_open(outwards)[members].all()
        else:
            unidentified |= members
            inert |= members & (members.sum() == 1)

    # Coordinates in which each standard error is 1, with the ridges left out.
    curvatures, vectors = np.linalg.eigh(curvature + projector)
    whitening = vectors / np.sqrt(np.maximum(np.abs(curvatures), precision))
    ratios, rotation = np.linalg.eigh(whitening.T @ (variance + projector) @ whitening)
    directions = whitening @ rotation
    faded = directions[:, ratios < FADED]
    slopes = faded.T @ (here.gradient * ~settled / scales)
    suspects = (faded**2).sum(axis=1) > _MOSTLY * (directions**2).sum(axis=1)
    # Uphill and, since on a plateau the slope may point back to 0, outwards.
    for direction in (faded @ slopes, suspects * point * scales):
        length = np.sqrt(np.maximum(np.abs(curvatures), precision) @ (vectors.T @ direction) ** 2)
        if not length > 0:
            continue
        onwards = direction / length * np.sqrt(mean_weight) / scales
        # A probe that a bound cuts short proves nothing.
        reached = (lower < point + onwards) & (point + onwards < upper)
        runaways = suspects & is_open(onwards)
        if runaways.any() and reached[suspects].all() and not decreases(onwards):
            diverging |= runaways
            break
    diverging &= ~unidentified & ~on_a_bound
    errors = np.sqrt(mean_weight / np.abs(unscaled.diagonal()))
    flat = _flat(point, np.where(unidentified | diverging | on_a_bound, np.inf, errors), decreases)
    return Diagnosis(unidentified | flat, diverging, inert, flat)
