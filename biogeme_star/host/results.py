"""Build Biogeme's results object."""

from dataclasses import MISSING, fields
from datetime import timedelta
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.results_processing import EstimationResults, RawEstimationResults

from biogeme_star import graph
from biogeme_star.algorithm import StarNewton
from biogeme_star.arrays import Floats
from biogeme_star.data.problem import Model
from biogeme_star.data.table import Table
from biogeme_star.errors import StarError
from biogeme_star.host.draws import kept_draws
from biogeme_star.host.specification import free_betas
from biogeme_star.host.star_results import (
    COUNTS,
    DIVERGING,
    NO_ROBUST_ERROR,
    SAMPLING,
    UNIDENTIFIED,
    StarResults,
    with_star_statistics,
)
from biogeme_star.solver.records import Status
from biogeme_star.studies.fit import Fit
from biogeme_star.studies.optima import Optima, Optimum

_REFUSED = 'STAR, which refused the model'
_OPTIMA_SHOWN = 10


def as_star_results(results: EstimationResults) -> StarResults:
    if isinstance(results, StarResults):
        return results
    return StarResults(results.raw_estimation_results)


def was_interrupted(results: EstimationResults) -> bool:
    cause = (results.optimization_messages or {}).get('Cause of termination')
    return bool(cause == Status.INTERRUPTED.value)


def cluster_of(results: EstimationResults) -> str | None:
    """The column by which the errors are clustered."""
    return str((results.optimization_messages or {}).get('Clusters')).partition(', by ')[2] or None


def saved_results(biogeme: BIOGEME) -> StarResults | None:
    saved = biogeme.retrieve_saved_estimates()
    return None if saved is None or was_interrupted(saved) else as_star_results(saved)


def with_history(results: EstimationResults) -> Any:
    if not isinstance(results, StarResults) or results.star_iterations is None:
        raise StarError(
            'These results hold no history. Only the results that a STAR estimation has just '
            'returned do: the YAML file does not keep it.'
        )
    return results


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


def _messages(fit: Fit, algorithm: StarNewton, model: Model) -> dict[str, Any]:
    solution = fit.solution
    method = 'Newton' if fit.used_hessians else 'BFGS'
    weights = SAMPLING if fit.sampled else COUNTS
    messages = {
        'Algorithm': f'STAR ({method} trust region, {algorithm.schedule} schedule)',
        'Evaluation path': fit.path,
        'Reason for the general path': fit.reason,
        'Weights': None if model.weight is graph.ONE else weights,
        'Clusters': algorithm.cluster and f'{fit.clusters}, by {algorithm.cluster}',
        'Cause of termination': solution.status.value,
        UNIDENTIFIED: ', '.join(fit.unidentified) or None,
        DIVERGING: ', '.join(fit.diverging) or None,
        NO_ROBUST_ERROR: ', '.join(fit.without_scores) or None,
        **({} if fit.optima is None else _search_messages(fit.optima)),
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
    biogeme: BIOGEME, algorithm: StarNewton, model: Model, table: Table, fit: Fit
) -> StarResults:
    evaluation, database = fit.solution.evaluation, biogeme.database
    draws = kept_draws(biogeme) if model.draw_types else None
    null, information = biogeme.null_loglikelihood, fit.information
    hessian, bhhh = information.unrebased()
    values = {
        'model_name': biogeme.model_name,
        'user_notes': biogeme.user_notes,
        'beta_names': list(model.names),
        'beta_values': fit.solution.point.tolist(),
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
        'monte_carlo': draws is not None,
        'number_of_draws': int(biogeme.number_of_draws),
        'types_of_draws': None if draws is None else dict(model.draw_types),
        'number_of_excluded_data': database.number_of_excluded_data,
        'draws_processing_time': timedelta(0) if draws is None else draws.duration,
        'optimization_messages': _messages(fit, algorithm, model),
        'convergence': fit.converged,
        'bootstrap': [],
        'bootstrap_time': None,
    }
    rebased = None
    if information.basis is not None:
        rebased = {
            name: _listed(getattr(information, name)) for name in ('basis', 'hessian', 'bhhh')
        }
    optima = [fit.optimum] if fit.optima is None else fit.optima.ranked()
    raw = RawEstimationResults(**values)
    return with_star_statistics(StarResults, raw, rebased, fit.solution.iterations, optima)


def was_refused(results: EstimationResults) -> bool:
    return bool(results.optimization_messages.get('Algorithm') == _REFUSED)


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
        'optimization_messages': {'Algorithm': _REFUSED, 'Cause of termination': str(error)},
        'convergence': False,
    }
    return StarResults(RawEstimationResults(**values))


def without_derivatives(results: StarResults) -> StarResults:
    """The results in the form that ``quick_estimate`` returns."""
    return results.changed(gradient=[], hessian=[[]], bhhh=[[]], initial_log_likelihood=None)
