"""Bootstrap replicates and validation folds. Each is a weight vector on the prepared model."""

import logging
from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.errors import DataError
from biogeme_star.estimation import Estimator, Fit
from biogeme_star.jobs import run_jobs
from biogeme_star.solver.records import Status

logger = logging.getLogger('biogeme.star')


@dataclass(frozen=True)
class Bootstrap:
    #: The estimates of the replicates that converged, in the order of the replicates.
    estimates: list[Floats]
    failed: int
    #: How many were not run because of Ctrl-C.
    skipped: int


def fit_as_job(estimator: Estimator, start: Floats, weights: Floats | None = None) -> Fit:
    """A fit among many: Ctrl-C must stop them all."""
    fit = estimator.fit(start, weights)
    if fit.solution.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    return fit


def _replicate(estimator: Estimator, job: tuple[Floats, np.random.SeedSequence]) -> Fit:
    start, seed = job
    weights = estimator.problem.weights
    units = np.flatnonzero(weights)
    drawn = np.random.default_rng(seed).choice(units, len(units))
    return fit_as_job(estimator, start, weights * np.bincount(drawn, minlength=len(weights)))


def bootstrap(
    estimator: Estimator, start: Floats, unidentified: set[str], count: int, workers: int
) -> Bootstrap:
    """Replicates from ``start``. One that loses a parameter beyond ``unidentified`` fails."""
    jobs = [(start, seed) for seed in np.random.SeedSequence(estimator.options.seed).spawn(count)]
    points: dict[int, Floats | None] = {}
    try:
        for number, fit in run_jobs(_replicate, estimator, jobs, workers, 'Bootstrap'):
            sound = fit.converged and unidentified.issuperset(fit.unidentified)
            points[number] = fit.solution.point if sound else None
    except KeyboardInterrupt:
        logger.warning('STAR: the bootstrap was interrupted after %d replicates.', len(points))
    estimates = [point for _, point in sorted(points.items()) if point is not None]
    return Bootstrap(estimates, len(points) - len(estimates), count - len(points))


def _fold(estimator: Estimator, job: tuple[Floats, Integers]) -> Fit:
    start, held_out = job
    weights = estimator.problem.weights.copy()
    weights[held_out] = 0
    if not weights.any():
        raise DataError('A validation fold leaves nothing to estimate on. Use fewer slices.')
    return fit_as_job(estimator, start, weights)


def fit_folds(
    estimator: Estimator, start: Floats, held_out: list[Integers], workers: int
) -> list[Fit]:
    """For each set of units, the fit on all the others."""
    jobs = [(start, units) for units in held_out]
    fits = dict(run_jobs(_fold, estimator, jobs, workers, 'Validation'))
    return [fits[number] for number in range(len(jobs))]
