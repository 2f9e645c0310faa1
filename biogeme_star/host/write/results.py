"""Build Biogeme's results object."""

from dataclasses import MISSING, fields
from datetime import timedelta
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.results_processing import RawEstimationResults

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.data.problem import Model
from biogeme_star.data.table import Table
from biogeme_star.host.facts import CAUSE, CLUSTERS, COUNTS, SAMPLING, VALUE_ERROR, WEIGHTS, Facts
from biogeme_star.host.read.specification import free_betas
from biogeme_star.host.star_results import StarResults, as_star_results
from biogeme_star.options import Method
from biogeme_star.solver.fit import Fit
from biogeme_star.solver.integration import Integration
from biogeme_star.solver.records import Status
from biogeme_star.studies.optima import Optima, Optimum

_OPTIMA_SHOWN = 10


def saved_results(biogeme: BIOGEME) -> StarResults | None:
    saved = biogeme.retrieve_saved_estimates()
    results = saved and as_star_results(saved)
    return None if results is None or results.star_facts.was_interrupted else results


def describe(optimum: Optimum) -> str:
    if optimum.status is Status.CONVERGED and optimum.unidentified:
        return 'not identified'
    return optimum.status.name.lower().replace('_', ' ')


def _search_messages(optima: Optima) -> dict[str, str | None]:
    dropped = f', {optima.dropped} given up early' * bool(optima.dropped)
    others = [
        f'{each.value:.3f}' + f' ({describe(each)})' * (describe(each) != 'converged')
        for each in optima.ranked()[1:]
    ]
    shown = others[:_OPTIMA_SHOWN] + ['...'] * (len(others) > _OPTIMA_SHOWN)
    return {
        'Starts': f'{optima.starts} run, {optima.best.starts} reached the best{dropped}',
        'Other optima': ', '.join(shown) or None,
    }


def _integration_messages(integration: Integration) -> dict[str, Any]:
    method = "The model's own draws"
    if (points := integration.points) is not None:
        counts = points.counts_at(points.levels)
        method = f'Adaptive, {points.count} points on average ({counts.min()} to {counts.max()})'
    widened = '. The standard errors include its error' * (integration.widening is not None)
    return {
        'Integration': method + widened,
        VALUE_ERROR: float(f'{integration.value_error:.2g}'),
        'Integration error of the estimates': float(f'{integration.estimate_error:.2g}'),
    }


def messages_of(
    fit: Fit, algorithm: Method, model: Model, optima: Optima | None = None
) -> dict[str, Any]:
    solution = fit.solution
    method = 'Newton' if fit.used_hessians else 'BFGS'
    weights = SAMPLING if fit.sampled else COUNTS
    messages = {
        'Algorithm': f'STAR ({method} trust region, {algorithm.schedule} schedule)',
        'Evaluation path': fit.path,
        'Reason for the general path': fit.reason,
        WEIGHTS: None if model.weight is graph.ONE else weights,
        CLUSTERS: algorithm.cluster and f'{fit.clusters}, by {algorithm.cluster}',
        CAUSE: solution.status.value,
        **Facts(fit.unidentified, fit.diverging, fit.without_scores).lists,
        **({} if optima is None else _search_messages(optima)),
        **({} if fit.integration is None else _integration_messages(fit.integration)),
        'Relative gradient': solution.relative_gradient,
        'Number of iterations': len(solution.iterations),
        'Passes over the data': round(solution.epochs, 2),
        'Optimization time': timedelta(seconds=fit.seconds),
    }
    return {key: value for key, value in messages.items() if value is not None}


def _listed(array: Floats | None) -> Any:
    """Nested lists for YAML, in which Biogeme writes NaN as null."""
    return None if array is None else np.where(np.isnan(array), None, array).tolist()  # type: ignore[call-overload]


def _bounds(values: Floats) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]


def data_name(database: Database) -> str:
    return f'flat {database.name}' if database.is_panel() else str(database.name)


def build_results(
    biogeme: BIOGEME,
    algorithm: Method,
    model: Model,
    table: Table,
    fit: Fit,
    optima: Optima | None = None,
) -> StarResults:
    evaluation, database = fit.solution.evaluation, biogeme.database
    draws = vars(biogeme).get('star_draws') if model.draw_types else None
    declared = model.declared_draws or model.draw_types
    null, information = biogeme.null_loglikelihood, fit.information
    hessian, bhhh = information.unrebased()
    values = {
        'model_name': biogeme.model_name,
        'user_notes': biogeme.user_notes,
        'beta_names': list(model.names),
        'beta_values': fit.solution.theta.tolist(),
        'lower_bounds': _bounds(model.lower),
        'upper_bounds': _bounds(model.upper),
        'gradient': _listed(evaluation.gradient),
        'hessian': _listed(hessian),
        'bhhh': _listed(bhhh),
        'null_log_likelihood': None if null is None else float(null),
        'initial_log_likelihood': fit.initial_value if np.isfinite(fit.initial_value) else None,
        'final_log_likelihood': evaluation.value,
        'data_name': data_name(database),
        'sample_size': table.units,
        'number_of_observations': table.rows,
        'monte_carlo': bool(declared),
        'number_of_draws': int(biogeme.number_of_draws),
        'types_of_draws': dict(declared) or None,
        'number_of_excluded_data': database.number_of_excluded_data,
        'draws_processing_time': timedelta(0) if draws is None else draws.duration,
        'optimization_messages': messages_of(fit, algorithm, model, optima),
        'convergence': fit.converged,
        'bootstrap': [],
        'bootstrap_time': None,
    }
    rebased = None
    if information.basis is not None:
        rebased = {
            name: _listed(getattr(information, name)) for name in ('basis', 'hessian', 'bhhh')
        }
    ranked = [Optimum.of(fit)] if optima is None else optima.ranked()
    irregular = fit.unidentified, fit.diverging, fit.without_scores
    was_interrupted = fit.solution.status is Status.INTERRUPTED
    error = fit.integration.value_error if fit.integration else 0.0
    facts = Facts(*irregular, fit.sampled, algorithm.cluster, was_interrupted, value_error=error)
    return StarResults(
        RawEstimationResults(**values), fit.solution.iterations, rebased, ranked, facts
    )


def refused_results(biogeme: BIOGEME, error: Exception) -> StarResults:
    """Unconverged, and worse than any other, so that a search takes the model for invalid."""
    betas = free_betas(biogeme)
    values: dict[str, Any] = {
        field.name: None for field in fields(RawEstimationResults) if field.default is MISSING
    }
    values |= {
        'model_name': biogeme.model_name,
        'beta_names': list(betas),
        'beta_values': [beta.init_value for beta in betas.values()],
        'gradient': [],
        'hessian': [[]],
        'bhhh': [[]],
        'final_log_likelihood': -float(np.finfo(np.float32).max),
        'sample_size': len(biogeme.database.dataframe),
        'optimization_messages': {'Algorithm': 'STAR, which refused the model', CAUSE: str(error)},
        'convergence': False,
    }
    return StarResults(RawEstimationResults(**values), None, None, None, Facts(was_refused=True))


def without_derivatives(results: StarResults) -> StarResults:
    """The results in the form that ``quick_estimate`` returns."""
    return results.changed(gradient=[], hessian=[[]], bhhh=[[]], initial_log_likelihood=None)
