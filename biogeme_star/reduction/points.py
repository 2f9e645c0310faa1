"""Fit each unit's points to its posterior, measure their error, and add points where it arises."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.draws.lattice import COUNTS_BY_LEVEL, Points
from biogeme_star.graph.integrals import inner_terms
from biogeme_star.likelihood.objective import Objective, weighted_outer_product

# The budget. A unit has at most this many points times rows, which bounds the memory.
_MOST_FOR_A_UNIT = 2**20
# The units have at most this many points on average. A pass has at most this many points times
# rows, about a few seconds, unless that leaves under this many on average.
_MOST_ON_AVERAGE, _MOST_IN_A_PASS, _ALWAYS_ALLOWED = 2**14, 2**28, 2**8
# Nor may a Hessian take more nanoseconds of ``Cost`` than this, as one of many variables would.
_MOST_WORK = 2**33
# Up to this many points times rows, a pass takes no longer than the solver's own work.
_FREE_POINTS, _HIGHEST_FREE_LEVEL = 2**18, 8
# New points aim at this share of the allowed variance, so that the next measure will pass too.
_AIM = 0.5
# A unit gains at most this many levels at once, since better fitted points may do with fewer.
_MOST_NEW_LEVELS = 3
# The levels are raised together, by one of these offsets. Less growth than this repays no pass.
_OFFSETS, _LEAST_GROWTH = np.arange(0, len(COUNTS_BY_LEVEL), 1 / 16).tolist(), 1.2
# This many effective points, for each variable and one more, show a posterior well enough.
_EFFECTIVE_FOR_A_VARIABLE, _MOST_FITTING_PASSES = 3, 8
# Points that have missed a posterior are drawn in, to this share of their covariance's determinant.
# These three did best for 1 to 12 variables, on the models of benchmarks/integrals.py.
_SHRINKAGE = 0.1
# With more variables, few points count, and each fit would add more noise than it removes. So for
# each further variable, the old mean and covariance count as this many more points, and the
# shrinkage fades at this rate. These did best for 8 to 30 variables.
_FEW_VARIABLES, _MEAN_INERTIA, _COVARIANCE_INERTIA, _FADING = 7, 0.3, 7, 0.12
#: Beyond this many deviations, the prior's density would underflow in a few dimensions.
FARTHEST_MEAN = 12.0


def points_of_the_prior(problem: Problem, sample: Sample, level: int | None = None) -> Sample:
    """By default with enough points for a first fit, and for the moments of the posteriors."""
    names, table = problem.model.random_variables, problem.table
    if level is None:
        is_sharp = table.rows > 2 * table.units and len(names) > 1
        free = min(int(np.log2(_FREE_POINTS / table.rows)), _HIGHEST_FREE_LEVEL)
        level = max(5 + is_sharp + (len(names) > 4) + (len(names) > 8), free)
    return replace(
        sample, points=Points.of_the_prior(names, problem.model.classes, sample.units, level)
    )


def _with_moments(theta: Floats, objective: Objective, block: Sample) -> Floats:
    values, scores, posterior, variables = objective.block_posterior(theta, block)
    assert block.points is not None
    units, classes, size = block.points.means.shape
    # The mean of a signed integrand has signed shares.
    shares = np.abs(posterior).reshape(units * classes, -1)
    shares /= shares.sum(axis=1, keepdims=True)
    z = np.stack([x.reshape(shares.shape) for x in variables[:size]], axis=1)
    means = (z @ shares[..., None])[..., 0]
    z -= means[..., None]
    covariances = ((z * shares[:, None]) @ z.transpose(0, 2, 1)).reshape(len(z), -1)
    effective = 1 / np.einsum('nr,nr->n', shares, shares)
    moments = np.column_stack([effective, means, covariances]).reshape(units, -1)
    return np.vstack([values, scores, moments.T])


def _values_and_scores(theta: Floats, objective: Objective, block: Sample) -> Floats:
    return np.vstack(objective.block_scores(theta, block))


@dataclass(frozen=True, eq=False)
class Survey:
    """Each unit's value and scores at ``theta`` on a sample's points, and how exact they are."""

    objective: Objective
    theta: Floats
    sample: Sample

    @cached_property
    def _figures(self) -> Floats:
        function = _with_moments if self.sample.points else _values_and_scores
        return self.objective.by_unit(partial(function, self.theta), self.sample)

    @property
    def weight_scale(self) -> float:
        """What weights hold besides counts: the size of sampling weights, or of a reduction."""
        problem = self.objective.problem
        counts = 1 if problem.sampled else problem.weights[problem.weights > 0].mean()
        return float(self.sample.weights.mean() / counts)

    @property
    def own(self) -> Floats:
        """The values, and then the scores for each parameter."""
        return self._figures[: 1 + len(self.theta)]

    @property
    def rival(self) -> Sample:
        """Independent points or, for a user's own draws, the first half of them."""
        if self.sample.points is not None:
            return self.sample.independent
        return replace(self.sample, draws=max(1, self.objective.draws(self.sample) // 2))

    @cached_property
    def _rivals(self) -> Floats:
        return self.objective.by_unit(partial(_values_and_scores, self.theta), self.rival)

    @cached_property
    def errors(self) -> Floats:
        """Like ``own``. Their squares estimate the variances that the points leave."""
        errors = (self.own - self._rivals) / np.sqrt(2 if self.sample.points else 1)
        return np.nan_to_num(errors, posinf=0, neginf=0)

    def noise(self, weights: Floats) -> Floats:
        """The covariance that the points give the weighted sum of the scores."""
        return weighted_outer_product(self.errors[1:], weights**2)

    @property
    def _moments(self) -> Floats:
        """By unit and class: Kish's effective number of points, the mean and the covariance."""
        classes = self.objective.problem.model.classes
        return self._figures[1 + len(self.theta) :].T.reshape(len(self.sample), classes, -1)

    def fitted(self) -> Points:
        """New points around the posteriors that these have shown."""
        old = self.sample.points
        assert old is not None
        size, effective = old.dimensions, self._moments[..., :1, None]
        means, found = np.split(self._moments[..., 1:], [size], axis=2)
        # A few points cannot show a covariance, so the old one counts as a point for each variable.
        # Where one point has all the weight, the posterior is narrower or lies further that way.
        earlier, further = old.roots @ old.roots.swapaxes(2, 3), max(0, size - _FEW_VARIABLES)
        doubt = 1 - effective[..., 0] / (effective[..., 0] + _MEAN_INERTIA * further)
        means = means - doubt * (means - old.means)
        move, inertia = means - old.means, size + _COVARIANCE_INERTIA * further
        narrower = _SHRINKAGE ** (1 / size / (1 + _FADING * further)) * earlier
        covariances = effective * found.reshape(earlier.shape) + inertia * narrower
        covariances /= effective + inertia
        covariances += move[..., None] * move[:, :, None] / (effective + 1) ** 2
        is_known = np.isfinite(covariances).all(axis=(2, 3))[..., None]
        roots = np.linalg.cholesky(np.where(is_known[..., None], covariances, earlier))
        means = np.where(is_known, means, old.means).clip(-FARTHEST_MEAN, FARTHEST_MEAN)
        return replace(old, means=means, roots=roots, replicate=old.replicate + 2)

    def on(self, points: Points) -> 'Survey':
        return replace(self, sample=replace(self.sample, points=points))

    def settled(self) -> 'Survey':
        """On fitted points. A unit is fitted again, on more of them, until enough have counted."""
        points, survey, left = self.fitted(), self, np.arange(len(self.sample))
        enough = _EFFECTIVE_FOR_A_VARIABLE * (1 + points.dimensions)
        for number in range(1, _MOST_FITTING_PASSES):
            if not len(left := left[(survey._moments[..., 0] < enough).any(axis=1)]):
                break
            own = replace(points[left], replicate=points.replicate + 2 * number)
            if not self.objective.cost.other_draws:
                own = replace(own, levels=own.levels + number // 2)
            survey = replace(self, sample=replace(self.sample[left], points=own))
            new = survey.fitted()
            points.means[left], points.roots[left] = new.means, new.roots
        return self.on(points)

    def grown(self, variances: Floats, budget_share: float) -> 'Survey | None':
        levels = _more_levels(self.objective, self.sample, variances, budget_share)
        return None if levels is None else self.on(replace(self.fitted(), levels=levels))

    def resolved(self, least: float, share: float = 0.0) -> 'Resolved':
        """Add points until the value's deviation is under ``least``, or this share of itself."""
        sample, pair = self.sample, np.array([self.own[0], self._rivals[0]])
        scale = self.weight_scale
        while True:
            value = float(pair.mean(axis=0) @ sample.weights)
            allowed = max(least, share * abs(np.nan_to_num(value, neginf=0)) / scale)
            errors = (
                np.nan_to_num(pair[0] - pair[1], posinf=0, neginf=0) / 2 * sample.weights / scale
            )
            levels = _more_levels(self.objective, sample, (errors / allowed) ** 2)
            points = sample.points
            if levels is None or points is None:
                return Resolved(sample, value, float(np.linalg.norm(errors)))
            changed = np.flatnonzero(levels != points.levels)
            sample = replace(sample, points=replace(points, levels=levels))
            for values, own in zip(pair, (sample, sample.independent), strict=True):
                values[changed] = self.objective.values(self.theta, own[changed])


class Resolved(NamedTuple):
    sample: Sample
    #: The mean over two sets of points, and its standard deviation.
    value: float
    error: float


def first_survey(objective: Objective, theta: Floats, sample: Sample) -> Survey:
    return Survey(objective, theta, points_of_the_prior(objective.problem, sample)).settled()


def _more_levels(
    objective: Objective, sample: Sample, variances: Floats, budget_share: float = 1.0
) -> Integers | None:
    """Enough to bring the sum of these variances under 1. ``None`` if none need or may be added."""
    points, table, model = sample.points, objective.problem.table, objective.problem.model
    if points is None or variances.sum() <= 1:
        return None
    counts = COUNTS_BY_LEVEL[points.levels]
    terms = model.classes * inner_terms(model.log_likelihood)
    lengths = terms * table.lengths[sample.selector]
    point_work = objective.cost.hessian * len(sample) / objective.problem.number_of_draws
    affordable = budget_share * min(_MOST_IN_A_PASS / lengths.sum(), _MOST_WORK / point_work)
    budget = min(max(affordable, _ALWAYS_ALLOWED), _MOST_ON_AVERAGE)
    highest = np.searchsorted(COUNTS_BY_LEVEL, _MOST_FOR_A_UNIT // lengths, 'right') - 1
    highest = np.minimum(highest, points.levels + _MOST_NEW_LEVELS).clip(points.levels)
    # One difference is a rough measure, so a unit also answers for the others of its level.
    typical = np.bincount(points.levels, variances**0.5) / np.bincount(points.levels).clip(1)
    variances = (3 * variances + typical[points.levels] ** 2) / 4
    # The variance falls as this power of the points: measured for 1 to 12 variables.
    rate = min(1 + 4 / points.dimensions, 3)
    urgency = np.log2(variances / (counts * lengths) + 1e-300) / (rate + 1)
    if objective.cost.other_draws:
        # Each number of points is compiled anew, so all the units get the same.
        urgency, highest = np.zeros(len(counts)), np.full_like(highest, highest.min())

    def levels(offset: float) -> Integers:
        added = np.floor(urgency - urgency.max() + offset).astype(np.intp)
        return np.clip(points.levels + added, points.levels, highest)

    def is_enough(offset: float) -> bool:
        return (variances * (counts / COUNTS_BY_LEVEL[levels(offset)]) ** rate).sum() <= _AIM

    def work(offset: float) -> float:
        return COUNTS_BY_LEVEL[levels(offset)] @ lengths

    too_dear = bisect_right(_OFFSETS, float(budget * lengths.sum()), key=work)
    offset = _OFFSETS[max(0, min(bisect_left(_OFFSETS, True, key=is_enough), too_dear - 1))]
    gain = work(offset) / (counts @ lengths)
    if gain <= (1 if is_enough(offset) else _LEAST_GROWTH):
        return None
    return levels(offset)
