"""The matrices behind the standard errors, and the covariances that follow from them."""

from dataclasses import dataclass, replace

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.kernels.base import Need, Objective
from biogeme_star.kernels.rebased import Rebased
from biogeme_star.solver.records import Solution

# An eigenvalue below this share of the largest is the rounding of a sum over many rows.
_SINGULAR = 1e-13


def scaled_inverse(matrix: Floats) -> Floats:
    """A pseudo-inverse that does not take a variable in large units for a singularity."""
    matrix = np.nan_to_num(matrix)
    scales = np.sqrt(np.abs(matrix.diagonal()))
    squares = np.outer(*[np.where(scales > 0, scales, np.inf)] * 2)
    return np.linalg.pinv(matrix / squares, _SINGULAR, hermitian=True) / squares


@dataclass(frozen=True, eq=False)
class Information:
    """In the coordinates φ, where the parameters are ``basis``·φ if there is a basis."""

    hessian: Floats | None
    #: Σ w·g·gᵀ for counts. For sampling weights, the filling Σ w²·g·gᵀ of the sandwich
    #: (Manski and Lerman, 1977) or, with no Hessian, the inverse of the whole sandwich.
    bhhh: Floats
    sampled: bool = False
    basis: Floats | None = None

    def unrebased(self) -> tuple[Floats | None, Floats]:
        """The Hessian and the BHHH matrix for the parameters themselves."""
        if self.basis is None:
            return self.hessian, self.bhhh
        inverse = np.linalg.inv(self.basis)
        hessian = None if self.hessian is None else inverse.T @ self.hessian @ inverse
        return hessian, inverse.T @ self.bhhh @ inverse

    def covariances(self) -> dict[str, Floats]:
        """By Biogeme's name for each kind."""
        matrices = {'bhhh': scaled_inverse(self.bhhh)}
        if self.hessian is not None:
            classical = scaled_inverse(-self.hessian)
            matrices |= {'rao_cramer': classical, 'robust': classical @ self.bhhh @ classical}
            if self.sampled:
                # The filling's own inverse would shrink with the square of the weights.
                matrices['bhhh'] = matrices['robust']
        if self.basis is None:
            return matrices
        return {kind: self.basis @ matrix @ self.basis.T for kind, matrix in matrices.items()}


def information_at(
    objective: Objective, solution: Solution, full: Sample, inert: Mask
) -> Information:
    hessian, bhhh = solution.evaluation.hessian, solution.evaluation.bhhh
    assert bhhh is not None
    # The entries of a parameter without effect are rounding, which scaling would blow up.
    kept = np.outer(~inert, ~inert)
    hessian, bhhh = None if hessian is None else hessian * kept, bhhh * kept
    problem = objective.problem
    if problem.sampled:
        squared = replace(full, weights=full.weights * problem.weights[full.units])
        filling = objective.evaluate(solution.point, squared, Need.BHHH).bhhh
        assert filling is not None
        bhhh = bhhh @ scaled_inverse(filling * kept) @ bhhh if hessian is None else filling * kept
    basis = objective.basis if isinstance(objective, Rebased) else None
    return Information(hessian, bhhh, problem.sampled, basis)
