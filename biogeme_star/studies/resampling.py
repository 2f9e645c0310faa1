"""Bootstrap replicates and validation folds. Each is a weight vector on the prepared model."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.problem import Problem
from biogeme_star.errors import DataError
from biogeme_star.parallel.jobs import run_jobs
from biogeme_star.solver.fit import Estimator, Fit
from biogeme_star.solver.integration import Integration
from biogeme_star.solver.records import Status
from biogeme_star.studies.progress import progress_bar

logger = logging.getLogger('biogeme.star')


@dataclass(frozen=True)
class Bootstrap:
    #: The estimates of the replicates that converged, in the order of the replicates.
    estimates: list[Floats]
    failed: int
    #: How many were not run because of Ctrl-C.
    skipped: int


def uninterrupted(fit: Fit) -> Fit:
    """For a fit among many: Ctrl-C must stop them all."""
    if fit.solution.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    return fit


def _refit(
    estimator: Estimator, start: Floats, weights: Floats, integration: Integration | None = None
) -> Fit:
    fit = estimator.fit(
        start, weights, is_refit=True, initial_value=np.nan, integration=integration
    )
    return uninterrupted(fit)


def _resampled(problem: Problem, seed: np.random.SeedSequence) -> Floats:
    """Clusters or units, with replacement. A unit that counts for several is that many."""
    rng, weights = np.random.default_rng(seed), problem.weights
    if problem.clusters is not None:
        count = problem.clusters.max() + 1
        return (
            weights
            * np.bincount(rng.integers(count, size=count), minlength=count)[problem.clusters]
        )
    units = np.flatnonzero(weights)
    if problem.sampled or (weights[units] == 1).all():
        return weights * np.bincount(rng.choice(units, len(units)), minlength=len(weights))
    total = weights.sum()
    return rng.multinomial(math.ceil(total), weights / total) * (total / math.ceil(total))


@dataclass(frozen=True, eq=False)
class _Original:
    estimator: Estimator
    theta: Floats
    #: The reciprocals of the standard errors, roughly.
    scales: Floats
    unidentified: set[str]
    integration: Integration | None


def _replicate(original: _Original, seed: np.random.SeedSequence) -> Floats | None:
    """The estimates, or ``None`` if they do not converge, lose a parameter or swap classes."""
    estimator, labels, start = original.estimator, original.estimator.labels, original.theta
    weights = _resampled(estimator.problem, seed)
    fit = _refit(estimator, start, weights, original.integration)
    relabelled = labels.with_classes_of(start, fit.solution.theta, original.scales)
    if relabelled is not None:
        fit = _refit(estimator, relabelled, weights, original.integration)
        if labels.with_classes_of(start, fit.solution.theta, original.scales) is not None:
            return None
    if not (fit.converged and original.unidentified.issuperset(fit.unidentified)):
        return None
    return labels.with_signs_of(start, fit.solution.theta, original.scales)


def bootstrap(estimator: Estimator, fit: Fit, count: int) -> Bootstrap:
    scales = np.sqrt(np.abs(fit.information.unrebased()[1].diagonal()))
    original = _Original(
        estimator, fit.solution.theta, scales, set(fit.unidentified), fit.integration
    )
    seeds = np.random.SeedSequence(estimator.options.seed).spawn(count)
    thetas: dict[int, Floats | None] = {}
    try:
        with progress_bar('Bootstrap', count) as bar:
            thetas.update(run_jobs(_replicate, original, seeds, estimator.options.workers, bar))
    except KeyboardInterrupt:
        logger.warning('STAR: the bootstrap was interrupted after %d replicates.', len(thetas))
    estimates = [theta for _, theta in sorted(thetas.items()) if theta is not None]
    return Bootstrap(estimates, len(thetas) - len(estimates), count - len(thetas))


def _fold(estimator: Estimator, job: tuple[Floats, Integers]) -> Fit:
    start, held_out = job
    weights = estimator.problem.weights.copy()
    weights[held_out] = 0
    if not weights.any():
        raise DataError('A validation fold leaves nothing to estimate on. Use fewer slices.')
    return _refit(estimator, start, weights)


def fit_folds(estimator: Estimator, start: Floats, held_out: list[Integers]) -> list[Fit]:
    """For each set of units, the fit on all the others."""
    jobs = [(start, units) for units in held_out]
    with progress_bar('Validation', len(jobs)) as bar:
        fits = dict(run_jobs(_fold, estimator, jobs, estimator.options.workers, bar))
    return [fits[number] for number in range(len(jobs))]
