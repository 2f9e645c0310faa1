"""The matrices behind the standard errors, and the covariances that follow from them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import coo_array

from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.cholesky import sound_factor
from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.objective import Evaluation, Need, Objective
from biogeme_star.likelihood.rebased import Rebased
from biogeme_star.solver.records import Solution
from biogeme_star.threads import map_in_threads

# An eigenvalue below this share of the largest is the rounding of a sum over many rows.
_SINGULAR = 1e-13
# A regular parameter's score variance is about its curvature. That of one person's own parameter
# is only what the search leaves: twice the tolerance at most, or 1.2e-5 by default.
_VANISHED = 1e-4


def _scales(matrix: Floats) -> Floats:
    scales = np.sqrt(np.abs(matrix.diagonal()))
    return np.where(scales > 0, scales, np.inf)


def scaled_inverse(matrix: Floats) -> Floats:
    """A pseudo-inverse that does not take a variable in large units for a singularity."""
    matrix = np.nan_to_num(matrix)
    squares = np.outer(*[_scales(matrix)] * 2)
    if (factor := sound_factor(matrix := matrix / squares)) is None:
        return np.linalg.pinv(matrix, _SINGULAR, hermitian=True) / squares
    upper, _ = lapack.dpotri(factor)
    return (upper + np.triu(upper, 1).T) / squares


def square_root(covariance: Floats) -> Floats:
    """R with R·Rᵀ = covariance, right for a small variance beside a large one. NaN counts as 0."""
    covariance = np.nan_to_num(covariance)
    variances, vectors = np.linalg.eigh(covariance / np.outer(*[_scales(covariance)] * 2))
    return np.sqrt(np.abs(covariance.diagonal()))[:, None] * vectors * np.sqrt(variances.clip(0))


@dataclass(frozen=True, eq=False)
class Information:
    """In the coordinates φ, where the parameters are ``basis``·φ if there is a basis."""

    hessian: Floats | None
    #: Σ w·g·gᵀ for counts. For sampling weights or clusters, the meat of the sandwich or,
    #: with no Hessian, the inverse of the whole sandwich.
    bhhh: Floats
    has_meat: bool = False
    basis: Floats | None = None

    def unrebased(self) -> tuple[Floats | None, Floats]:
        """The Hessian and the BHHH matrix for the parameters themselves."""
        if self.basis is None:
            return self.hessian, self.bhhh
        inverse = np.linalg.inv(self.basis)
        hessian = None if self.hessian is None else inverse.T @ self.hessian @ inverse
        return hessian, inverse.T @ self.bhhh @ inverse

    @cached_property
    def _sandwiches(self) -> dict[str, tuple[Floats, Floats]]:
        """By Biogeme's name for each kind, A and B in the covariance A·B·A of φ."""
        parts = {'bhhh': (scaled_inverse(self.bhhh), self.bhhh)}
        if self.hessian is not None:
            bread = scaled_inverse(-self.hessian)
            parts |= {'rao_cramer': (bread, -self.hessian), 'robust': (bread, self.bhhh)}
            if self.has_meat:
                # The meat's own inverse is no covariance.
                parts['bhhh'] = parts['robust']
        return parts

    @cached_property
    def covariances(self) -> dict[str, Floats]:
        """Those of the parameters."""
        matrices, has_hessian = {}, self.hessian is not None
        for kind, (bread, meat) in self._sandwiches.items():
            is_robust = kind == 'robust' or (kind == 'bhhh' and self.has_meat and has_hessian)
            own = bread @ meat @ bread if is_robust else bread
            matrices[kind] = own if self.basis is None else self.basis @ own @ self.basis.T
        return matrices

    @property
    def design_effects(self) -> float:
        """The sum of the ratios of robust to classical variances. NaN without a Hessian."""
        return float(np.vdot(*self._sandwiches['robust'])) if self.hessian is not None else np.nan

    def is_saddle_across(self, on_bounds: Mask) -> bool:
        """Whether the likelihood curves upwards beyond some bounds, once the others adjust."""
        if self.hessian is None or not on_bounds.any():
            return False
        block = scaled_inverse(-self.hessian)[np.ix_(on_bounds, on_bounds)]
        return bool(np.linalg.eigvalsh(block / np.outer(*[_scales(block)] * 2)).min() < -_SINGULAR)

    def holding(self, held: Mask) -> 'Information':
        """As if these parameters were fixed."""
        assert self.hessian is not None
        kept = np.outer(~held, ~held)
        return replace(self, hessian=self.hessian * kept, bhhh=self.bhhh * kept)

    def widened(self, factor: float, addend: Floats) -> 'Information':
        """With each covariance V of the parameters as factor·V + addend."""
        if self.basis is not None:
            addend = np.linalg.solve(self.basis, np.linalg.solve(self.basis, addend).T)
        if self.hessian is None:
            return replace(self, bhhh=scaled_inverse(factor * scaled_inverse(self.bhhh) + addend))
        bread = scaled_inverse(-self.hessian)
        curvature = scaled_inverse(factor * bread + addend)
        robust = factor * bread @ self.bhhh @ bread + addend
        return replace(self, hessian=-curvature, bhhh=curvature @ robust @ curvature)

    def root(self, kind: str, without_scores: Mask) -> Floats:
        """R with R·Rᵀ the parameters' covariance. Those ``without_scores`` take the classical."""
        bread, meat = self._sandwiches[kind]
        # The root of the whole product would lose the narrow directions of collinear variables.
        root = bread @ square_root(meat)
        root = root if self.basis is None else self.basis @ root
        if kind == 'rao_cramer' or self.hessian is None or not without_scores.any():
            return root
        return np.hstack([root, self.root('rao_cramer', without_scores) * without_scores[:, None]])


def _sums_by_cluster(
    theta: Floats, clusters: Integers, objective: Objective, block: Sample
) -> tuple[Integers, Floats]:
    own, ranks = np.unique(clusters[block.units], return_inverse=True)
    members = coo_array((block.weights, (ranks, np.arange(len(block)))))
    return own, members @ objective.block_scores(theta, block)[1].T


def _meat(objective: Objective, theta: Floats, full: Sample) -> Floats | None:
    """The variance of the gradient, where that is not the BHHH matrix."""
    problem = objective.problem
    if (clusters := problem.clusters) is not None:
        # Liang and Zeger (1986), with the usual correction for the number of clusters.
        count = len(np.unique(clusters[full.units]))
        sums = np.zeros((clusters.max() + 1, len(theta)))
        rows = objective.block_rows(full, Need.GRADIENT)
        blocks = full.blocks(problem.table.lengths, rows)
        of_block = partial(_sums_by_cluster, theta, clusters, objective)
        for own, parts in map_in_threads(of_block, blocks, objective.threads):
            sums[own] += parts
        return sums.T @ sums * (count / (count - 1))
    if problem.sampled:
        # Σ w²·g·gᵀ (Manski and Lerman, 1977).
        squared = replace(full, weights=full.weights * problem.weights[full.units])
        return objective.evaluate(theta, squared, Need.BHHH).bhhh
    return None


def information_at(
    objective: Objective, solution: Solution, full: Sample, kept: Mask, robust: bool
) -> Information:
    """With only the entries ``kept``. ``robust`` is off where nobody reads the errors."""
    hessian, bhhh = solution.evaluation.hessian, solution.evaluation.bhhh
    assert bhhh is not None
    hessian, bhhh = None if hessian is None else hessian * kept, bhhh * kept
    meat = _meat(objective, solution.theta, full) if robust else None
    if meat is not None:
        bhhh = bhhh @ scaled_inverse(meat * kept) @ bhhh if hessian is None else meat * kept
    basis = objective.basis if isinstance(objective, Rebased) else None
    return Information(hessian, bhhh, meat is not None, basis)


def vanishing_scores(here: Evaluation) -> Mask:
    """The parameters whose scores are only what the search has left, in every unit."""
    if here.hessian is None or here.bhhh is None:
        return np.zeros(len(here.gradient), dtype=bool)
    return here.bhhh.diagonal() < _VANISHED * np.abs(here.hessian.diagonal())


def without_scores(here: Evaluation, information: Information) -> Mask:
    """The parameters whose scores vanish in every unit or cluster, and so leave no sandwich.

    That is so if one unit or one cluster alone determines a parameter.
    """
    vanished = vanishing_scores(here)
    if information.has_meat and not (information.hessian is None or here.bhhh is None):
        # The scale of the weights is in all the ratios alike.
        ratios = information.unrebased()[1].diagonal() / here.bhhh.diagonal()
        vanished |= ratios < _VANISHED * np.nan_to_num(ratios, posinf=0).max()
    return vanished
