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
from biogeme_star.cholesky import exceeds
from biogeme_star.likelihood.objective import Evaluation
from biogeme_star.solver.evaluator import Evaluator

#: Below this ratio of score variance to curvature, a direction deserves a probe.
FADED = 0.02
# One standard error from a regular optimum, the log likelihood is lower by 0.5.
_NO_DECREASE = 0.02
# A ridge has a score variance within this many roundings of 0. If it is curved, its scaled
# curvature is that of the gradient that remains.
_ROUNDINGS, _FLAT = 1e3, 1e-3
# Ridges tie two parameters together if their projector has an entry above this share of the most.
_TIED = 1e-4
# A parameter diverges if this share of its variance lies along faded directions.
_MOSTLY = 0.5
# A parameter this close to 0, in its own errors, is probed. A regular one costs one evaluation.
_FAINT = 0.05


@dataclass(frozen=True)
class Diagnosis:
    unidentified: Mask
    diverging: Mask
    #: Those of either kind that have no effect where they are, even alone.
    inert: Mask
    #: Those that lie on a plateau, whatever the coordinates.
    flat: Mask

    @property
    def meaningful(self) -> Mask:
        """The entries of a matrix that are more than rounding, which scaling would blow up."""
        tied = ~(self.inert | self.flat)
        return np.outer(tied, tied) | np.diag(~self.inert)


def _ridges(curvature: Floats, score_variance: Floats, precision: float) -> tuple[Floats, float]:
    """The projector on the directions in which no score moves and the log likelihood is straight.

    With it comes the least entry that counts. A direction whose variance is v may lean on others
    by √(v / their variance) and mean nothing by it.
    """
    variances, vectors = np.linalg.eigh(score_variance)
    rounding = precision * max(variances.max(), 1.0)
    is_still = variances < _ROUNDINGS * rounding
    still = vectors[:, is_still]
    curvatures, rotation = np.linalg.eigh(still.T @ curvature @ still)
    ridges = still @ rotation[:, np.abs(curvatures) < _FLAT]
    leaning = variances[is_still].max(initial=rounding) / variances[~is_still].min(initial=1.0)
    return ridges @ ridges.T, min(_ROUNDINGS * leaning, _TIED)


def _tied_sets(projector: Floats, noise: float) -> list[Mask]:
    """The sets of parameters that ridges tie together. A small estimate moves little along one."""
    moves = np.sqrt(np.abs(projector.diagonal()))
    on_a_ridge = moves**2 > noise
    ties = (np.abs(projector) > _TIED * np.outer(moves, moves)) & np.outer(on_a_ridge, on_a_ridge)
    count, labels = connected_components(ties)
    return [members for label in range(count) if (members := (labels == label) & on_a_ridge).any()]


def _flat(theta: Floats, errors: Floats, decreases: Callable[[Floats], bool]) -> Mask:
    """The parameters whose faint curvature is that of a plateau. Infinite errors are left out.

    The shares of classes that coincide are such: the least gap between the classes curves them.
    """
    flat = np.zeros(len(theta), dtype=bool)
    t_values = np.where(np.isfinite(errors), np.abs(theta) / errors, np.inf)
    for k in np.argsort(t_values):
        step = np.where(np.arange(len(theta)) == k, errors, 0)
        if t_values[k] > _FAINT or decreases(step) or decreases(-step):
            break
        flat[k] = True
    return flat


def _are_faint(theta: Floats, variances: Floats, curvatures: Floats, mean_weight: float) -> Mask:
    """The parameters that may be so far out that their derivatives are only rounding.

    Doubling one moves no score, and the information equality fails for it.
    """
    is_regular = (FADED * curvatures < variances) & (FADED * variances < curvatures)
    is_faint = np.abs(theta) * np.sqrt(variances / mean_weight) < _FAINT
    return ~is_regular & is_faint & (theta != 0)


def _decreases(evaluator: Evaluator, probe: Floats, value: float) -> bool:
    there = evaluator(np.clip(probe, evaluator.lower, evaluator.upper), evaluator.full)
    return not value - there.value < _NO_DECREASE * evaluator.mean_weight


def lost_far_out(evaluator: Evaluator, theta: Floats, value: float, suspects: Mask) -> Mask:
    """The suspects that can double at no loss and meet no bound, although 0 would not do."""
    lost = suspects & evaluator.is_unbounded(theta)
    alone = [np.where(np.arange(len(theta)) == k, theta, 0) for k in np.flatnonzero(lost)]
    for outwards in alone:
        lost[outwards != 0] = _decreases(evaluator, theta - outwards, value)
    # One may run away only as far as another does, as a class's constant does with a dummy.
    if lost.any() and _decreases(evaluator, theta + theta * lost, value):
        for outwards in (step for step in alone if lost[step != 0].any()):
            lost[outwards != 0] = not _decreases(evaluator, theta + outwards, value)
    return lost


def diagnose(evaluator: Evaluator, theta: Floats, here: Evaluation) -> Diagnosis:
    assert here.bhhh is not None
    unscaled = here.bhhh
    if here.hessian is not None and np.isfinite(here.hessian).all():
        unscaled = -here.hessian
    lower, upper = evaluator.lower, evaluator.upper
    mean_weight, precision = evaluator.mean_weight, evaluator.objective.precision

    def decreases(step: Floats) -> bool:
        return _decreases(evaluator, theta + step, here.value)

    def is_redundant(step: Floats) -> bool:
        """Whether a few draws show that the step changes nothing but the rounding."""
        if (few := evaluator.objective.on_few_draws(evaluator.full)) is None:
            return False
        first, last = (evaluator(np.clip(x, lower, upper), few) for x in (theta, theta + step))
        return abs(last.value - first.value) <= _ROUNDINGS * precision * abs(first.value)

    is_faint = _are_faint(theta, here.bhhh.diagonal(), unscaled.diagonal(), mean_weight)
    lost = lost_far_out(evaluator, theta, here.value, is_faint)
    scales = evaluator.scales(unscaled * np.outer(~lost, ~lost))
    curvature, variance = (matrix / scales / scales[:, None] for matrix in (unscaled, here.bhhh))
    # A bound that the gradient presses on settles its parameter.
    on_a_bound = (theta <= lower) | (theta >= upper)
    pressed = on_a_bound & (np.abs(here.gradient) / scales > np.sqrt(precision * mean_weight))
    settled = pressed | lost | (lower == upper)
    for matrix in (curvature, variance):
        matrix[settled], matrix[:, settled] = 0, 0
        matrix[settled, settled] = 1

    unidentified, diverging, inert = np.zeros_like(lost), lost.copy(), lost.copy()

    def with_plateaus() -> Diagnosis:
        errors = np.sqrt(mean_weight / np.abs(unscaled.diagonal()))
        flat = _flat(
            theta, np.where(unidentified | diverging | on_a_bound, np.inf, errors), decreases
        )
        return Diagnosis(unidentified | flat, diverging, inert, flat)

    # Without a ridge or a faded direction, no eigenvector is needed.
    least = _ROUNDINGS * precision * max(variance.trace(), 1)
    if (
        not lost.any()
        and exceeds(curvature, least)
        and exceeds(variance - FADED * curvature, least)
    ):
        return with_plateaus()
    projector, noise = _ridges(curvature, variance, precision)
    for members in _tied_sets(projector, noise):
        # Far enough out, a diverging parameter looks flat too, but only on its outer side.
        outwards = members * (projector @ (theta * scales * members)) / scales
        matters = outwards.any() and not is_redundant(-outwards)
        if matters and decreases(-outwards) and not decreases(outwards):
            diverging |= members & evaluator.is_unbounded(outwards)[members].all()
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
    for direction in (faded @ slopes, suspects * theta * scales):
        length = np.sqrt(np.maximum(np.abs(curvatures), precision) @ (vectors.T @ direction) ** 2)
        if not length > 0:
            continue
        onwards = direction / length * np.sqrt(mean_weight) / scales
        # A probe that a bound cuts short proves nothing.
        reached = (lower < theta + onwards) & (theta + onwards < upper)
        runaways = suspects & evaluator.is_unbounded(onwards)
        if runaways.any() and reached[suspects].all() and not decreases(onwards):
            diverging |= runaways
            break
    diverging &= ~unidentified & ~on_a_bound
    return with_plateaus()
