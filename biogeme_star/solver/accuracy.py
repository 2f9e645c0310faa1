"""What the error of the points does to the log likelihood, the estimates and their errors."""

from functools import cached_property

import numpy as np
from scipy.linalg import qr

from biogeme_star.arrays import Floats, Mask
from biogeme_star.likelihood.objective import Evaluation, weighted_outer_product
from biogeme_star.reduction.points import Survey

# The standard deviations that the points may leave. Three of each are within 0.3 in the log
# likelihood, and 0.1 standard errors in an estimate. The last is the share of the worst error.
VALUE_TOLERANCE, ESTIMATE_TOLERANCE, ERROR_TOLERANCE = 0.1, 0.03, 0.03
# The points of a search may leave more in the log likelihood, which gets further ones at the end.
# The estimates' bias is at most that deviation times their own.
_SEARCH_TOLERANCE = 0.5
# Noise in the Hessian falls slowly, so the standard errors alone get this share of a pass's budget.
_BUDGET_FOR_ERRORS = 0.25
# A score variance under this share of the curvature has vanished, as it does at a deviation of 0.
_VANISHED = 0.1
# In units of the parameters' own, a score variance under this is rounding: an exact ridge.
_ROUNDING = 1e-10
# A direction is a ridge if this share of its score variance is the points' noise, although that
# noise is under this in units of the parameters' own variances.
_MOSTLY_NOISE, _FAINT_NOISE = 0.4, 1e-4
# A parameter moves along a ridge if it has this share of the largest move. Noise gives about 0.1%.
_ON_A_RIDGE = 0.02
# Where the score variance is 1, a curvature counts as at least this.
_LEAST_CURVATURE = 0.1


class Accuracy:
    """Only the ``free`` parameters are judged. ``hessian`` may be of other points nearby."""

    def __init__(self, survey: Survey, free: Mask, hessian: Floats | None) -> None:
        self._survey, weights = survey, survey.sample.weights
        self._scale = survey.weight_scale
        self._weights = weights / self._scale
        scores = np.nan_to_num(survey.own[1:], posinf=0, neginf=0)
        self.evaluation = Evaluation(float(survey.own[0] @ weights), survey.own[1:] @ weights)
        information = weighted_outer_product(scores, self._weights)
        #: Whether a parameter's robust error is its usual size, and so worth being exact.
        self.is_regular = np.ones(len(free), dtype=bool)
        if hessian is not None:
            curvatures = np.nan_to_num(np.abs(hessian.diagonal())) / self._scale
            self.is_regular = information.diagonal() >= _VANISHED * curvatures
            information += np.diag(curvatures * ~self.is_regular)
        self._sizes = np.sqrt(information.diagonal())
        free = free & (self._sizes > 0) & np.isfinite(self._sizes)
        self._whitening = self._whitened(information, free)
        self.ridges, self.held = self._ridges()
        if self.held.any():
            self._whitening = self._whitened(information, free & ~self.held)
        if hessian is not None:
            self._measure_vanished_directions_by(hessian)
        self._inverse, self._relative_error = np.eye(self._whitening.shape[1]), 0.0
        slopes = self._whitening.T @ (scores @ self._weights)
        noise = self._whitening.T @ (survey.errors[1:] * self._weights)
        # The slopes hold the noise of these points, and of those that the last search had.
        excess = max(slopes @ slopes - 2 * np.vdot(noise, noise), 0)
        #: How far the optimum still is, in standard errors for each parameter.
        self.distance = float(np.sqrt(excess / max(len(slopes), 1)))

    def _whitened(self, information: Floats, free: Mask) -> Floats:
        """As columns, directions in which the scores are uncorrelated and have the variance 1."""
        sizes = self._sizes[free]
        variances, vectors = np.linalg.eigh(
            information[np.ix_(free, free)] / sizes / sizes[:, None]
        )
        kept = variances > _ROUNDING
        directions = np.zeros((len(free), kept.sum()))
        directions[free] = vectors[:, kept] / np.sqrt(variances[kept]) / sizes[:, None]
        return directions

    def _ridges(self) -> tuple[Mask, Mask]:
        """The parameters on ridges of the exact integral, and one to hold on each ridge."""
        noise = self._survey.noise(np.sqrt(self._weights))
        shares, rotation = np.linalg.eigh(self._whitening.T @ noise @ self._whitening)
        moves = self._whitening @ rotation * np.nan_to_num(self._sizes, posinf=0)[:, None]
        moves = moves[
            :, (shares > _MOSTLY_NOISE) & (shares < _FAINT_NOISE * (moves**2).sum(axis=0))
        ]
        held = np.zeros(len(moves), dtype=bool)
        if moves.size:
            moves /= np.abs(moves).max(axis=0)
            held[qr(moves.T, mode='r', pivoting=True)[1][: moves.shape[1]]] = True
        return (np.abs(moves) > _ON_A_RIDGE).any(axis=1), held

    def _curvatures(self, hessian: Floats) -> tuple[Floats, Floats]:
        whitened = self._whitening.T @ np.nan_to_num(hessian) @ self._whitening / self._scale
        curvatures, vectors = np.linalg.eigh(whitened)
        return np.maximum(np.abs(curvatures), _LEAST_CURVATURE), vectors

    def _measure_vanished_directions_by(self, hessian: Floats) -> None:
        """Scores may vanish in a combination of parameters. Its error is then the classical."""
        curvatures, vectors = self._curvatures(hessian)
        vanished = _VANISHED * curvatures > 1
        self._whitening = self._whitening @ vectors / np.where(vanished, np.sqrt(curvatures), 1)
        self.is_regular &= self._whitening**2 @ np.where(vanished, -1, 1) >= 0

    def _inverse_of(self, hessian: Floats) -> Floats:
        curvatures, vectors = self._curvatures(hessian)
        return vectors / curvatures @ vectors.T

    def _robust_errors(self, inverse: Floats) -> Floats:
        errors = np.linalg.norm(self._whitening @ inverse, axis=1)
        return np.where(errors > 0, errors, np.inf)

    def use_hessians(self, own: Floats, rival: Floats | None) -> None:
        """At an optimum: the Hessian on these points and, to judge it by, on independent ones."""
        self._inverse = self._inverse_of(own)
        if rival is not None:
            ratios = self._robust_errors(self._inverse) / self._robust_errors(
                self._inverse_of(rival)
            )
            gaps = np.nan_to_num(np.abs(np.log(ratios[self.is_regular])))
            self._relative_error = float(gaps.max(initial=0) / 2**0.5)

    @cached_property
    def _moves(self) -> Floats:
        """How far each unit's error moves each estimate."""
        covariance = self._whitening @ self._inverse @ self._whitening.T
        return covariance @ (self._survey.errors[1:] * self._weights)

    @cached_property
    def _squares(self) -> Floats:
        return (self._moves / self._robust_errors(self._inverse)[:, None]) ** 2

    @property
    def value_error(self) -> float:
        return float(np.linalg.norm(self._survey.errors[0] * self._weights))

    @property
    def estimate_error(self) -> float:
        """That of the worst estimate, in its standard errors."""
        return float(np.sqrt(self._squares.sum(axis=1).max()))

    def beside(self, other: Survey) -> tuple[float, float]:
        """How far the log likelihood and the worst estimate move under another integrand."""
        value, *gradient = np.nan_to_num(other.own - self._survey.own) @ self._weights
        move = self._whitening @ self._inverse @ self._whitening.T @ gradient
        return abs(value), float(np.abs(move / self._robust_errors(self._inverse)).max())

    @cached_property
    def variances(self) -> Floats:
        """Each unit's part in the worst of the three variances, where 1 in all is allowed."""
        by_value = (self._survey.errors[0] * self._weights / _SEARCH_TOLERANCE) ** 2
        by_scores = self._squares.sum(axis=0)
        excess = max(
            self.estimate_error / ESTIMATE_TOLERANCE, self._relative_error / ERROR_TOLERANCE
        )
        both = by_value + by_scores * excess**2 / (by_scores.sum() or 1)
        return both * max(by_value.sum(), excess**2) / (both.sum() or 1)

    @property
    def passes(self) -> bool:
        return bool(self.variances.sum() <= 1)

    @property
    def budget_share(self) -> float:
        is_exact = (
            self.value_error <= _SEARCH_TOLERANCE and self.estimate_error <= ESTIMATE_TOLERANCE
        )
        return _BUDGET_FOR_ERRORS if is_exact else 1.0

    @property
    def widening(self) -> tuple[float, Floats]:
        """What the points leave in a covariance V: it becomes factor·V + addend."""
        return float(np.exp(2 * min(self._relative_error, 1))), self._moves @ self._moves.T
