"""``estimate_catalog`` under STAR. The entries share one table and run as separate jobs."""

import copy
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.catalog import CentralController, Configuration, SelectedConfigurationsIterator
from biogeme.exceptions import ValueOutOfRange
from biogeme.results_processing import EstimationResults
from biogeme.tools.unique_ids import ModelNames

from biogeme_star.arrays import Floats
from biogeme_star.data.problem import Model
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError, ModelError, StarError
from biogeme_star.host.estimate import diagnose_draws, findings, finish, starting_theta
from biogeme_star.host.read.draws import KeptDraws, generate_draws
from biogeme_star.host.read.specification import (
    checked_problem,
    cluster_column,
    read_model,
    read_options,
)
from biogeme_star.host.read.weights import are_sampling_weights
from biogeme_star.host.star_results import StarResults
from biogeme_star.host.write.results import build_results, saved_results, without_derivatives
from biogeme_star.host.write.saved_iterations import SavedIterations
from biogeme_star.options import Method
from biogeme_star.parallel.jobs import run_jobs
from biogeme_star.solver.fit import Estimator, Fit, Options
from biogeme_star.studies.optima import Optima
from biogeme_star.studies.progress import progress_bar
from biogeme_star.studies.resampling import uninterrupted
from biogeme_star.studies.starts import best_fit

logger = logging.getLogger('biogeme.star')

_DrawTypes = tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False)
class _Entry:
    configuration: Configuration
    #: A copy of the user's object that bears the entry's name.
    biogeme: BIOGEME
    model: Model


@dataclass(frozen=True, eq=False)
class _Common:
    table: Table
    draws: dict[_DrawTypes, KeptDraws]
    options: Options
    #: Whether the weights are sampling weights.
    sampled: bool

    def draws_of(self, model: Model) -> KeptDraws | None:
        return self.draws.get(tuple(model.draw_types.items()))

    def estimator(self, model: Model) -> Estimator:
        problem = checked_problem(model, self.table, self.sampled, self.options.algorithm.cluster)
        draws = self.draws_of(model)
        return Estimator(replace(problem, draws=draws.values if draws else {}), self.options)


def _fit_entry(common: _Common, job: tuple[Model, Floats]) -> tuple[Fit, Optima | None] | StarError:
    try:
        fit, optima = best_fit(common.estimator(job[0]), job[1])
        return uninterrupted(fit), optima
    except (DataError, ModelError) as error:
        return error


def _fitted(common: _Common, jobs: list[tuple[Model, Floats]]) -> Iterator[tuple[int, Any]]:
    with progress_bar('Catalog', len(jobs)) as bar:
        yield from run_jobs(_fit_entry, common, jobs, common.options.workers, bar)


def _common(biogeme: BIOGEME, algorithm: Method, models: Sequence[Model]) -> _Common:
    variables = dict.fromkeys(name for model in models for name in model.variables)
    table = Table.from_database(biogeme.database, [*variables, *cluster_column(algorithm)])
    draws = {}
    for model in models:
        types = tuple(model.draw_types.items())
        if types and types not in draws:
            if biogeme.seed:
                np.random.seed(biogeme.seed)  # noqa: NPY002 - as Biogeme does for each entry
            draws[types] = generate_draws(
                biogeme, model.draw_types, (table.units, int(biogeme.number_of_draws))
            )
    sampled = are_sampling_weights(biogeme.database, algorithm.weights, models[0], table)
    return _Common(table, draws, read_options(biogeme, algorithm), sampled)


class _Catalog:
    def __init__(
        self, biogeme: BIOGEME, algorithm: Method, selected: set[Configuration] | None
    ) -> None:
        self._biogeme, limit = biogeme, biogeme.maximum_number_catalog_expressions
        self.controller = CentralController(
            biogeme.log_like, maximum_number_of_configurations=limit
        )
        count = self.controller.number_of_configurations()
        if selected is None and not 0 < (count or 0) <= limit:
            raise ValueOutOfRange(
                f'The catalog has {count} specifications, more than '
                f'maximum_number_catalog_expressions={limit}. Raise that, or use biogeme.assisted.'
            )
        if biogeme.short_names is None:
            biogeme.short_names = ModelNames(prefix=biogeme.model_name)
        self.entries: dict[str, _Entry] = {}
        self.refusals: dict[str, StarError] = {}
        #: For each level and text of the log, the entries that it is about.
        self.findings: dict[tuple[int, str], list[str]] = {}
        for configuration in SelectedConfigurationsIterator(self.controller, selected):
            self.controller.set_configuration(configuration)
            key, named = configuration.get_string_id(), copy.copy(biogeme)
            named.model_name = biogeme.short_names(key)
            named.user_notes = biogeme.user_notes or configuration.get_html()
            try:
                model = read_model(biogeme, algorithm.integration == 'adaptive')
                Table.from_database(biogeme.database, model.variables)
                self.entries[key] = _Entry(configuration, named, model)
            except (DataError, ModelError) as error:
                self.refusals[key] = error

    def estimate(
        self, algorithm: Method, keys: Sequence[str], quick: bool, run_bootstrap: bool
    ) -> Iterator[tuple[str, StarResults]]:
        entries = [self.entries[key] for key in keys]
        common = _common(self._biogeme, algorithm, [entry.model for entry in entries])
        files = [SavedIterations(entry.biogeme, entry.model.names) for entry in entries]
        jobs = [
            (entry.model, starting_theta(entry.model, file.read()))
            for entry, file in zip(entries, files, strict=True)
        ]
        for number, outcome in _fitted(common, jobs):
            if isinstance(outcome, StarError):
                self.refusals[keys[number]] = outcome
                continue
            (fit, optima), named, model = outcome, entries[number].biogeme, entries[number].model
            named.star_draws = named.star_simulation_draws = common.draws_of(model)
            files[number].write(fit.solution.theta)
            for finding in findings(fit, optima):
                self.findings.setdefault(finding, []).append(keys[number])
            results = build_results(named, algorithm, model, common.table, fit, optima)
            if not quick:
                finish(named, results, fit, common.estimator(model) if run_bootstrap else None)
                self._diagnose_draws(entries[number], algorithm, results)
            yield keys[number], without_derivatives(results) if quick else results

    def log(self) -> None:
        for key, error in self.refusals.items():
            self.findings.setdefault((logging.WARNING, f'left out. {error}'), []).append(key)
        for (level, text), about in self.findings.items():
            is_about_all = 1 < len(about) == len(self.entries | self.refusals)
            names = 'every specification' if is_about_all else ' | '.join(sorted(about))
            logger.log(level, 'STAR, %s: %s', names, text)

    def _diagnose_draws(self, entry: _Entry, algorithm: Method, results: StarResults) -> None:
        selected = self.controller.get_configuration()
        self.controller.set_configuration(entry.configuration)
        diagnose_draws(entry.biogeme, algorithm, results)
        self.controller.set_configuration(selected)


def estimate_catalog(
    biogeme: BIOGEME,
    algorithm: Method,
    selected_configurations: set[Configuration] | None = None,
    quick_estimate: bool = False,
    run_bootstrap: bool = False,
    recycle: bool = False,
) -> dict[str, EstimationResults]:
    catalog = _Catalog(biogeme, algorithm, selected_configurations)
    results = {k: saved_results(e.biogeme) if recycle else None for k, e in catalog.entries.items()}
    try:
        if keys := [key for key, saved in results.items() if saved is None]:
            results.update(catalog.estimate(algorithm, keys, quick_estimate, run_bootstrap))
    except BaseException:
        # The entries that have finished have their files, so their warnings count.
        catalog.log()
        raise
    estimated = {key: found for key, found in results.items() if found is not None}
    if catalog.refusals and not estimated:
        raise next(iter(catalog.refusals.values()))
    catalog.log()
    return estimated
