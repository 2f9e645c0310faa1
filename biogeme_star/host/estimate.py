"""``estimate`` and ``quick_estimate`` under STAR, with the side effects that Biogeme's have."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from numbers import Real

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.expressions import Beta

from biogeme_star.algorithm import StarNewton
from biogeme_star.arrays import Floats
from biogeme_star.errors import OptionError
from biogeme_star.estimation import Estimator, Fit
from biogeme_star.host.expressions import walk
from biogeme_star.host.results import (
    StarResults,
    build_results,
    without_derivatives,
    write_html,
    write_yaml,
)
from biogeme_star.host.saved_iterations import SavedIterations
from biogeme_star.host.specification import prepare
from biogeme_star.model.problem import Model
from biogeme_star.reporting.progress import iteration_reporter
from biogeme_star.resampling import Bootstrap, bootstrap
from biogeme_star.solver.records import Iteration, Status

logger = logging.getLogger('biogeme.star')


def starting_point(model: Model, values: Mapping[str, float] | None) -> Floats:
    """The model's initial values, except where ``values`` has one."""
    values = values or {}
    if unknown := [name for name in values if name not in model.names]:
        logger.warning('STAR: these starting values match no free parameter: %s', unknown)
    point = [values.get(name, own) for name, own in zip(model.names, model.initial, strict=True)]
    for name, value in zip(model.names, point, strict=True):
        if not isinstance(value, Real) or not math.isfinite(value):
            raise OptionError(f'The starting value of {name!r} must be a number, not {value!r}.')
    return np.array(point, dtype=np.float64)


def log_outcome(name: str, fit: Fit) -> None:
    if fit.unidentified:
        logger.warning(
            'STAR, %s: the data does not identify these parameters, so their values and '
            'standard errors mean nothing: %s',
            name,
            ', '.join(fit.unidentified),
        )
    if fit.diverging:
        logger.warning(
            'STAR, %s: these parameters diverge. Bound them, fix them or remove them: %s',
            name,
            ', '.join(fit.diverging),
        )
    level = logging.INFO if fit.converged else logging.WARNING
    outcome = 'converged' if fit.converged else 'did not converge'
    logger.log(level, 'STAR, %s: %s (%s). %s.', name, outcome, fit.path, fit.solution.status.value)


def _fit(
    biogeme: BIOGEME, algorithm: StarNewton, starting_values: Mapping[str, float] | None
) -> tuple[Estimator, Fit, StarResults]:
    estimator = prepare(biogeme, algorithm)
    problem = estimator.problem
    saved = SavedIterations(biogeme, problem.model.names)
    resumed = replace(problem.model, initial=starting_point(problem.model, saved.read()))
    start = starting_point(resumed, starting_values)
    with iteration_reporter(biogeme.model_name) as report:

        def observe(record: Iteration, point: Floats) -> None:
            saved.write(point)
            report(record)

        fit = estimator.fit(start, observer=observe)
    saved.write(fit.solution.point)
    log_outcome(biogeme.model_name, fit)
    # Biogeme rebuilds these when it next needs them. It simulates a panel by person.
    biogeme.use_flatten_database = biogeme.database.is_panel()
    biogeme._function_evaluator = None
    return estimator, fit, build_results(biogeme, algorithm, problem.model, problem.table, fit)


def quick_estimate(biogeme: BIOGEME, algorithm: StarNewton) -> StarResults:
    return without_derivatives(_fit(biogeme, algorithm, None)[2])


def estimate(
    biogeme: BIOGEME,
    algorithm: StarNewton,
    starting_values: Mapping[str, float] | None = None,
    run_bootstrap: bool = False,
    yaml_file_name: str | None = None,
) -> StarResults:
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
        began = time.perf_counter()
        replicates = _replicates(biogeme, to_bootstrap, fit.solution.point, set(fit.unidentified))
        raw = results.raw_estimation_results
        raw.optimization_messages['Bootstrap replicates'] = _summary(replicates)
        complete = not replicates.skipped
        if len(replicates.estimates) > 1:
            raw.bootstrap = [point.tolist() for point in replicates.estimates]
            raw.bootstrap_time = timedelta(seconds=time.perf_counter() - began)
    if biogeme.generate_yaml:
        write_yaml(biogeme, results, yaml_file_name, complete)
    if biogeme.generate_html:
        write_html(biogeme, results)


def _summary(replicates: Bootstrap) -> str:
    text = f'{len(replicates.estimates)} used, {replicates.failed} left out for not converging'
    return text + (f', {replicates.skipped} not run' if replicates.skipped else '')


def _replicates(
    biogeme: BIOGEME, estimator: Estimator, start: Floats, unidentified: set[str]
) -> Bootstrap:
    count, workers = int(biogeme.bootstrap_samples), int(biogeme.number_of_jobs)
    replicates = bootstrap(estimator, start, unidentified, count, workers)
    if replicates.failed:
        logger.warning(
            'STAR, %s: bootstrap replicates: %s.', biogeme.model_name, _summary(replicates)
        )
    return replicates


def resume_bootstrap(
    biogeme: BIOGEME, algorithm: StarNewton, estimated_parameters: Mapping[str, float]
) -> list[Floats]:
    """The replicates for results that Biogeme loaded from a file with an unfinished bootstrap."""
    estimator = prepare(biogeme, algorithm)
    fit = estimator.fit(starting_point(estimator.problem.model, estimated_parameters))
    replicates = _replicates(biogeme, estimator, fit.solution.point, set(fit.unidentified))
    if replicates.skipped:
        raise KeyboardInterrupt
    return replicates.estimates
