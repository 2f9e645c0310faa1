"""Estimate a model on reduced data only, and say how uncertain that leaves it."""

from dataclasses import replace

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.results_processing import EstimationResults

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.errors import OptionError
from biogeme_star.host.estimate import log_outcome
from biogeme_star.host.read.specification import prepare
from biogeme_star.host.write.results import build_results
from biogeme_star.options import Method, check_whole
from biogeme_star.reduction.schedules import Population
from biogeme_star.solver.fit import Estimator, Fit
from biogeme_star.solver.information import scaled_inverse

_UNITS_PER_PARAMETER = 200
_LEAST_UNITS = 5000


def _information(estimator: Estimator, fit: Fit, sample: Sample) -> Floats:
    """The inverse of a sandwich covariance whose meat includes the reduction's variance.

    A unit of weight w that stands for a bucket of weight W adds W·(W - w)·g·gᵀ to it. That is
    exact for buckets of unrelated rows, and errs on the safe side for similar ones.
    """
    form = Form() if fit.integration is None else fit.integration.form
    sample = replace(sample, points=fit.integration.points if fit.integration else None)
    own = estimator.problem.weights[sample.units]
    variance = (own if estimator.problem.sampled else 1) + np.maximum(sample.weights - own, 0)
    inflated = replace(sample, weights=sample.weights * variance)
    objective = estimator.selection_in(form).objective
    basis = fit.information.basis
    theta = fit.solution.theta
    directions = np.eye(len(theta)) if basis is None else basis
    meat, bread = objective.bhhh_along(theta, inflated, directions), fit.information.hessian
    if bread is None:
        bread = objective.bhhh_along(theta, sample, directions)
    return bread @ scaled_inverse(meat) @ bread


def rough_estimate(
    model: BIOGEME, *, size: int | None = None, seed: int | None = None
) -> EstimationResults:
    """Approximate results from ``size`` weighted rows, or persons in a panel.

    Every kind of standard error in them includes the error of the reduction. No file is
    written, and the model's starting values stay as they are.
    """
    if not isinstance(model, BIOGEME):
        raise OptionError(f'Expected a BIOGEME object, not a {type(model).__name__}.')
    algorithm = Method(schedule='full', seed=seed)
    if size is not None:
        check_whole('size', size)
    estimator = prepare(model, algorithm)
    problem = estimator.problem
    size = size or max(_LEAST_UNITS, _UNITS_PER_PARAMETER * len(problem.model.names))
    population = Population.of(problem)
    rng = np.random.default_rng(estimator.options.seed)
    sample = population.balanced(size, rng, cuts=2)
    weights = np.zeros(problem.table.units)
    weights[sample.units] = sample.weights
    fit = estimator.fit(problem.model.initial, weights)

    information = _information(estimator, fit, sample)
    fit = replace(fit, information=replace(fit.information, hessian=-information, bhhh=information))
    results = build_results(model, algorithm, problem.model, problem.table, fit)
    raw = results.raw_estimation_results
    note = (
        f'APPROXIMATE: estimated on {len(sample)} of {len(population.full)} observations or persons'
    )
    raw.model_name = f'{model.model_name} (approximate)'
    raw.user_notes = ' '.join(filter(None, [f'{note}.', model.user_notes]))
    raw.optimization_messages['Algorithm'] = f'STAR on reduced data only. {note}'
    log_outcome(raw.model_name, fit)
    return results
