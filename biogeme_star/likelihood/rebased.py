"""An objective in other coordinates, in which nearly collinear variables are far apart.

Calendar years and their squares differ from a straight line in the 7th digit. Their Hessian
does in the 14th, which is rounding. Scores and gradients keep enough digits, so the matrices
are formed from those, along the directions that need it.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.cholesky import exceeds
from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.objective import Evaluation, Need, Objective, weighted_outer_product

# Shares of the variance of the parameters' own scores, in units of the arithmetic's precision.
# Below the first, a covariance loses more than 6 of its 16 digits.
_WEAK = 1e6
# Below this times the precision again, the scores themselves cancel to rounding.
_VOID = 1e9


def weak_directions(
    objective: Objective, theta: Floats, full: Sample, bhhh: Floats, movable: Mask
) -> Floats:
    """As columns, those that the data determine but that ``bhhh`` has too few digits for."""
    scales = np.sqrt(bhhh.diagonal())
    chosen = np.flatnonzero(movable & (scales > 0))
    scaled = bhhh[np.ix_(chosen, chosen)] / scales[chosen] / scales[chosen, None]
    if exceeds(scaled, _WEAK * objective.precision):
        return np.zeros((len(theta), 0))
    variances, vectors = np.linalg.eigh(scaled)
    weak = variances < _WEAK * objective.precision
    directions = np.zeros((len(theta), weak.sum()))
    if not weak.any():
        return directions
    directions[chosen] = vectors[:, weak] / scales[chosen, None]
    void, few = _VOID * objective.precision**2, objective.on_few_draws(full)
    if few and objective.bhhh_along(theta, few, directions).trace() <= void:
        return directions[:, :0]
    variances, rotation = np.linalg.eigh(objective.bhhh_along(theta, full, directions))
    real = variances > void
    # A step of 1 then moves a unit's log likelihood by about 1.
    return directions @ rotation[:, real] * np.sqrt(full.weights.sum() / variances[real])


class Rebased(Objective):
    """θ = basis·φ, where each weak direction has taken the place of one parameter.

    ``scales`` are the standard deviations of a unit's scores.
    """

    def __init__(self, original: Objective, directions: Floats, scales: Floats) -> None:
        super().__init__(original.problem, original.threads)
        self._original = original
        self.path, self.cost, self.precision = original.path, original.cost, original.precision
        scaled = directions * scales[:, None]
        scaled /= np.abs(scaled).max(axis=0)
        self.replaced: Integers = qr(scaled.T, mode='r', pivoting=True)[1][: scaled.shape[1]]
        self.basis = np.eye(len(scales))
        self.basis[:, self.replaced] = directions
        #: For each new coordinate, as a column, the parameters that it moves.
        self.support = np.eye(len(scales), dtype=bool)
        self.support[:, self.replaced] = np.abs(scaled) > np.sqrt(self.precision)
        # The error of a difference is least at the cube root of the scores' rounding.
        self._steps = np.cbrt(self.precision * np.abs(directions.T * scales).max(axis=1))

    def draws(self, sample: Sample) -> int:
        return self._original.draws(sample)

    def block_rows(self, sample: Sample, need: Need) -> int:
        return self._original.block_rows(sample, need)

    def block_scores(self, phi: Floats, block: Sample) -> tuple[Floats, Floats]:
        values, scores = self._original.block_scores(self.basis @ phi, block)
        return values, self.basis.T @ scores

    def evaluate_block(self, phi: Floats, block: Sample, need: Need) -> Evaluation:
        theta, basis = self.basis @ phi, self.basis
        plain = self._original.evaluate_block(theta, block, need & Need.HESSIAN)
        result = Evaluation(plain.value, basis.T @ plain.gradient)
        if plain.hessian is not None:
            hessian = basis.T @ plain.hessian @ basis
            for k, step in zip(self.replaced, self._steps, strict=True):
                above, below = (
                    self._original.evaluate_block(theta + h * basis[:, k], block, Need.GRADIENT)
                    for h in (step, -step)
                )
                hessian[k] = hessian[:, k] = (
                    basis.T @ (above.gradient - below.gradient) / (2 * step)
                )
            result = replace(result, hessian=hessian)
        if Need.BHHH in need:
            scores = self.block_scores(phi, block)[1]
            result = replace(result, bhhh=weighted_outer_product(scores, block.weights))
        return result
