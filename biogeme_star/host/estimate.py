"""``estimate`` and ``quick_estimate`` under STAR, with the side effects that Biogeme's have."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import NoReturn

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.expressions import Beta
from biogeme.filenames import get_new_file_name
from biogeme.results_processing import EstimationResults

from biogeme_star.arrays import Floats
from biogeme_star.data.problem import Model
from biogeme_star.errors import OptionError
from biogeme_star.host.read.specification import free_betas, prepare
from biogeme_star.host.read.trees import walk
from biogeme_star.host.star_results import StarResults, as_star_results
from biogeme_star.host.write.reports import write_html, write_yaml
from biogeme_star.host.write.results import (
    build_results,
    data_name,
    saved_results,
    without_derivatives,
)
from biogeme_star.host.write.saved_iterations import SavedIterations
from biogeme_star.options import Method
from biogeme_star.solver.fit import Estimator, Fit
from biogeme_star.solver.records import Iteration, Status
from biogeme_star.studies.optima import Optima
from biogeme_star.studies.progress import iteration_reporter
from biogeme_star.studies.resampling import bootstrap, uninterrupted
from biogeme_star.studies.starts import best_fit

logger = logging.getLogger('biogeme.star')

_WARNINGS = {
    'unidentified': 'the data does not identify these parameters, so their values mean nothing '
    'and they have no standard errors',
    'diverging': 'these parameters diverge. Bound them, fix them or remove them',
    'without_scores': 'these parameters have no robust error, because their scores do not vary '
    'among the persons, rows or clusters. One of those alone may determine them, or a deviation '
    'may be 0. Use the Rao-Cramér errors',
}


def starting_theta(model: Model, values: Mapping[str, float] | None) -> Floats:
    """The model's initial values, except where ``values`` has one."""
    values = values or {}
    if unknown := [name for name in values if name not in model.names]:
        logger.warning('STAR: these starting values match no free parameter: %s', unknown)
    theta = [values.get(name, own) for name, own in zip(model.names, model.initial, strict=True)]
    for name, value in zip(model.names, theta, strict=True):
        if not isinstance(value, Real) or not math.isfinite(value):
            raise OptionError(f'The starting value of {name!r} must be a number, not {value!r}.')
    return np.array(theta, dtype=np.float64)


def resumed_theta(
    model: Model, saved: SavedIterations, values: Mapping[str, float] | None
) -> Floats:
    """Given values come before those of a saved iteration, and those before the initial ones."""
    return starting_theta(replace(model, initial=starting_theta(model, saved.read())), values)


def findings(fit: Fit, optima: Optima | None) -> Iterator[tuple[int, str]]:
    """What the log says of a fit, with the levels."""
    for field, text in _WARNINGS.items():
        if names := getattr(fit, field):
            yield logging.WARNING, f'{text}: {", ".join(names)}'
    if (integration := fit.integration) is not None and integration.widening is not None:
        cause = (
            'the budget of points ended first' if integration.points else 'more draws are needed'
        )
        text = (
            f'{cause}. The log likelihood may be off by {integration.value_error:.2g}, and an '
            f'estimate by {integration.estimate_error:.2g} standard errors. The standard errors '
            'include that.'
        )
        yield logging.WARNING, text
    if optima and (highest := max(each.value for each in optima.found)) > fit.value + 0.01:
        text = f'another start reached {highest:.3f}, but at no regular optimum.'
        yield logging.WARNING, f'{text} See biogeme_star.optima(results).'
    level = logging.INFO if fit.converged else logging.WARNING
    outcome = 'converged' if fit.converged else 'did not converge'
    yield level, f'{outcome} ({fit.path}). {fit.solution.status.value}.'


def log_outcome(name: str, fit: Fit, optima: Optima | None = None) -> None:
    for level, text in findings(fit, optima):
        logger.log(level, 'STAR, %s: %s', name, text)


def _fit(
    biogeme: BIOGEME, algorithm: Method, starting_values: Mapping[str, float] | None
) -> tuple[Estimator, Fit, StarResults]:
    estimator = prepare(biogeme, algorithm)
    problem = estimator.problem
    saved = SavedIterations(biogeme, problem.model.names)
    start = resumed_theta(problem.model, saved, starting_values)
    with iteration_reporter(biogeme.model_name) as report:

        def observe(record: Iteration) -> None:
            saved.write(record.theta)
            report(record)

        fit, optima = best_fit(estimator, start, observe)
    saved.write(fit.solution.theta)
    log_outcome(biogeme.model_name, fit, optima)
    # Biogeme rebuilds these when it next needs them. It simulates a panel by person.
    biogeme.use_flatten_database = biogeme.database.is_panel()
    biogeme._function_evaluator, biogeme.star_algorithm = None, algorithm
    results = build_results(biogeme, algorithm, problem.model, problem.table, fit, optima)
    return estimator, fit, results


def quick_estimate(biogeme: BIOGEME, algorithm: Method) -> StarResults:
    return without_derivatives(_fit(biogeme, algorithm, None)[2])


def estimate(
    biogeme: BIOGEME,
    algorithm: Method,
    starting_values: Mapping[str, float] | None = None,
    run_bootstrap: bool = False,
    yaml_file_name: str | None = None,
    recycle: bool = False,
) -> StarResults:
    if recycle and (saved := saved_results(biogeme)) is not None:
        return saved
    estimator, fit, results = _fit(biogeme, algorithm, starting_values)
    estimates = results.get_beta_values()
    for leaf in walk(biogeme.formulas.values()):
        if isinstance(leaf, Beta) and leaf.is_free:
            leaf.init_value = estimates[leaf.name]
    finish(biogeme, results, fit, estimator if run_bootstrap else None, yaml_file_name)
    return results


def finish(
    biogeme: BIOGEME,
    results: StarResults,
    fit: Fit,
    to_bootstrap: Estimator | None,
    yaml_file_name: str | None = None,
) -> None:
    """Run any bootstrap and write the reports."""
    complete = True
    interrupted = fit.solution.status is Status.INTERRUPTED
    if to_bootstrap is not None and biogeme.bootstrap_samples and not interrupted:
        if biogeme.generate_yaml:
            yaml_file_name = write_yaml(biogeme, results, yaml_file_name, complete=False)
        complete = _add_bootstrap(biogeme, results, to_bootstrap, fit)
    if biogeme.generate_yaml:
        write_yaml(biogeme, results, yaml_file_name, complete)
    if biogeme.generate_html:
        write_html(biogeme, results)


def _add_bootstrap(biogeme: BIOGEME, results: StarResults, estimator: Estimator, fit: Fit) -> bool:
    """Returns whether every replicate ran."""
    began, raw = time.perf_counter(), results.raw_estimation_results
    replicates = bootstrap(estimator, fit, int(biogeme.bootstrap_samples))
    summary = f'{len(replicates.estimates)} used, {replicates.failed} left out for not converging'
    summary += f', {replicates.skipped} not run' if replicates.skipped else ''
    raw.optimization_messages['Bootstrap replicates'] = summary
    if replicates.failed:
        logger.warning('STAR, %s: bootstrap replicates: %s.', biogeme.model_name, summary)
    raw.bootstrap, raw.bootstrap_time = [], None
    if len(replicates.estimates) > 1:
        raw.bootstrap = [theta.tolist() for theta in replicates.estimates]
        raw.bootstrap_time = timedelta(seconds=time.perf_counter() - began)
    return not replicates.skipped


def estimate_or_load(
    biogeme: BIOGEME,
    algorithm: Method,
    yaml_file_name: str | None = None,
    starting_values: Mapping[str, float] | None = None,
    run_bootstrap: bool = False,
) -> StarResults:
    name = str(yaml_file_name or get_new_file_name(biogeme.model_name, 'yaml'))
    if not Path(name).exists():
        results = estimate(biogeme, algorithm, starting_values, run_bootstrap, name)
    else:
        logger.info('STAR: the results are read from %s.', name)
        results = as_star_results(EstimationResults.from_yaml_file(filename=name))
        _check_origin(biogeme, results, name)
        results = _completed(biogeme, algorithm, results, name, run_bootstrap)
        biogeme.star_algorithm = algorithm
    return diagnose_draws(biogeme, algorithm, results)


def estimate_or_load_without_star(
    self: BIOGEME,
    yaml_file_name: str | None = None,
    starting_values: dict[str, float] | None = None,
    run_bootstrap: bool = False,
) -> NoReturn:
    raise OptionError('In Biogeme 3.3.2, estimate_or_load needs algorithm=star_newton.')


def _check_origin(biogeme: BIOGEME, saved: StarResults, name: str) -> None:
    # As in Biogeme, a panel's results may bear its name before it was flattened.
    is_plain = saved.data_name == biogeme.database.name
    database = biogeme.database.name if is_plain else data_name(biogeme.database)
    for what, theirs, ours in (
        ('model name', saved.model_name, biogeme.model_name),
        ('database name', saved.data_name, database),
        ('parameters', sorted(saved.beta_names), sorted(free_betas(biogeme))),
    ):
        if theirs != ours:
            raise OptionError(
                f'{name} holds the results of another model. It has the {what} {theirs!r}, '
                f'and this model has {ours!r}.'
            )


def _refitted(
    biogeme: BIOGEME, algorithm: Method, estimates: Mapping[str, float]
) -> tuple[Estimator, Fit]:
    estimator = prepare(biogeme, algorithm)
    start = starting_theta(estimator.problem.model, estimates)
    return estimator, uninterrupted(estimator.fit(start, is_refit=True))


def _completed(
    biogeme: BIOGEME, algorithm: Method, saved: StarResults, name: str, run_bootstrap: bool
) -> StarResults:
    """Saved results, with whatever Ctrl-C or a killed run left undone."""
    raw = saved.raw_estimation_results
    # Biogeme has had these flags since 3.3.4.
    gradient, hessian, replicates = (
        getattr(raw, f'{part}_complete', True) for part in ('gradient_bhhh', 'hessian', 'bootstrap')
    )
    if saved.star_facts.was_interrupted or not (gradient and hessian):
        logger.info('STAR: they are unfinished, so the estimation resumes from them.')
        wanted = run_bootstrap or not replicates
        results = estimate(biogeme, algorithm, saved.get_beta_values(), wanted, name)
        if not biogeme.generate_yaml:
            write_yaml(biogeme, results, name, complete=True)
        return results
    if not replicates:
        estimator, fit = _refitted(biogeme, algorithm, saved.get_beta_values())
        write_yaml(biogeme, saved, name, _add_bootstrap(biogeme, saved, estimator, fit))
        if biogeme.generate_html:
            write_html(biogeme, saved)
    return saved


def diagnose_draws(biogeme: BIOGEME, algorithm: Method, results: StarResults) -> StarResults:
    """Biogeme's own check of the draws, if its parameters ask for it (since 3.3.4)."""
    if (
        getattr(biogeme, 'monte_carlo_diagnostic_auto', False)
        and not results.star_facts.was_interrupted
    ):
        biogeme.check_monte_carlo_stability(estimation_results=results, algorithm=algorithm)
    return results


def resume_bootstrap(
    biogeme: BIOGEME, algorithm: Method, estimated_parameters: Mapping[str, float]
) -> list[Floats]:
    """The replicates for Biogeme's ``complete_estimation_results``."""
    refitted = _refitted(biogeme, algorithm, estimated_parameters)
    replicates = bootstrap(*refitted, int(biogeme.bootstrap_samples))
    if replicates.skipped:
        raise KeyboardInterrupt
    return replicates.estimates
