"""``estimate_catalog`` under STAR. The entries share one table and run as separate jobs."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.catalog import CentralController, Configuration, SelectedConfigurationsIterator
from biogeme.exceptions import ValueOutOfRange
from biogeme.results_processing import EstimationResults
from biogeme.tools.unique_ids import ModelNames

from biogeme_star.algorithm import StarNewton
from biogeme_star.arrays import Floats
from biogeme_star.estimation import Estimator, Fit, Options
from biogeme_star.host.draws import generate_draws
from biogeme_star.host.estimate import finish, log_outcome, starting_point
from biogeme_star.host.results import build_results, saved_results, without_derivatives
from biogeme_star.host.saved_iterations import SavedIterations
from biogeme_star.host.specification import read_model, read_options, read_table
from biogeme_star.jobs import run_jobs
from biogeme_star.model.audit import audit
from biogeme_star.model.problem import Model, Problem, Table
from biogeme_star.resampling import fit_as_job

_DrawTypes = tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False)
class _Common:
    table: Table
    draws: dict[_DrawTypes, dict[str, Floats]]
    options: Options

    def estimator(self, model: Model) -> Estimator:
        draws = self.draws[tuple(model.draw_types.items())]
        return Estimator(Problem(*audit(model, self.table), draws), self.options)


def _fit_entry(common: _Common, job: tuple[Model, Floats]) -> Fit:
    return fit_as_job(common.estimator(job[0]), job[1])


def _entries(biogeme: BIOGEME, selected: set[Configuration] | None) -> dict[str, tuple[Any, Model]]:
    """For each configuration, a BIOGEME object that bears its name, and its model."""
    limit = biogeme.maximum_number_catalog_expressions
    controller = CentralController(biogeme.log_like, maximum_number_of_configurations=limit)
    if selected is None and not 0 < (controller.number_of_configurations() or 0) <= limit:
        raise ValueOutOfRange(
            f'The catalog has {controller.number_of_configurations()} specifications, more than '
            f'maximum_number_catalog_expressions={limit}. Raise that, or use biogeme.assisted.'
        )
    if biogeme.short_names is None:
        biogeme.short_names = ModelNames(prefix=biogeme.model_name)
    entries = {}
    for configuration in SelectedConfigurationsIterator(controller, selected):
        controller.set_configuration(configuration)
        entry = copy.copy(biogeme)
        entry.model_name = biogeme.short_names(configuration.get_string_id())
        entry.user_notes = biogeme.user_notes or configuration.get_html()
        entries[configuration.get_string_id()] = entry, read_model(biogeme)
    return entries


def _common(biogeme: BIOGEME, algorithm: StarNewton, entries: list[tuple[Any, Model]]) -> _Common:
    variables = dict.fromkeys(name for _, model in entries for name in model.variables)
    table = read_table(biogeme.database, variables)
    draws, kept = {}, {}
    for entry, model in entries:
        types = tuple(model.draw_types.items())
        if types not in draws:
            if biogeme.seed:
                np.random.seed(biogeme.seed)  # noqa: NPY002 - as Biogeme does for each entry
            entry.star_draws = None
            draws[types] = generate_draws(entry, model.draw_types, table.units)
            kept[types] = entry.star_draws
        entry.star_draws = kept[types]
    return _Common(table, draws, read_options(biogeme, algorithm))


def estimate_catalog(
    biogeme: BIOGEME,
    algorithm: StarNewton,
    selected_configurations: set[Configuration] | None = None,
    quick_estimate: bool = False,
    run_bootstrap: bool = False,
    recycle: bool = False,
) -> dict[str, EstimationResults]:
    entries = _entries(biogeme, selected_configurations)
    results = {
        key: saved_results(entry) if recycle else None for key, (entry, _) in entries.items()
    }
    keys = [key for key in entries if results[key] is None]
    common = _common(biogeme, algorithm, [entries[key] for key in keys])
    jobs = [
        (model, starting_point(model, SavedIterations(entry, model.names).read()))
        for entry, model in map(entries.__getitem__, keys)
    ]
    for number, fit in run_jobs(_fit_entry, common, jobs, int(biogeme.number_of_jobs), 'Catalog'):
        entry, model = entries[keys[number]]
        SavedIterations(entry, model.names).write(fit.solution.point)
        log_outcome(entry.model_name, fit)
        whole = build_results(entry, algorithm, model, common.table, fit)
        results[keys[number]] = without_derivatives(whole) if quick_estimate else whole
        if not quick_estimate:
            finish(entry, whole, fit, common.estimator(model) if run_bootstrap else None)
    return results
