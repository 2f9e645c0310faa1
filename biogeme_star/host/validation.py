"""``validate`` under STAR."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.model_elements import ModelElements, RegularAdapter
from biogeme.results_processing import EstimationResults
from biogeme.validation import ValidationResult
from biogeme.validation.prepare_validation import split

from biogeme_star.data.audit.checks import group_numbers
from biogeme_star.data.problem import Problem
from biogeme_star.errors import OptionError
from biogeme_star.host.estimate import log_outcome, starting_theta
from biogeme_star.host.read.draws import simulation_draws
from biogeme_star.host.read.specification import read_options, read_problem
from biogeme_star.host.simulation import all_formulas
from biogeme_star.host.star_results import facts_of
from biogeme_star.options import Method
from biogeme_star.solver.fit import Estimator
from biogeme_star.studies.resampling import fit_folds


class _Fold(ValidationResult):
    """Builds Biogeme's own view of the fold only on request, since that flattens a panel."""

    def __init__(
        self,
        biogeme: BIOGEME,
        fold: tuple[pd.Index, pd.Index],
        values: pd.DataFrame,
        estimates: dict[str, float],
    ) -> None:
        self._biogeme, (self._kept, self._held_out) = biogeme, fold
        self.simulated_values, self.estimates = values, estimates

    def _elements(self, units: pd.Index, names: list[str]) -> ModelElements:
        self._biogeme.use_flatten_database = self._biogeme.database.is_panel()
        whole = self._biogeme.model_elements
        database = Database(whole.database.name, whole.database.dataframe.iloc[units])
        return ModelElements(
            expressions=dict(zip(names, whole.expressions.values(), strict=True)),
            adapter=RegularAdapter(database),
            draws_management=whole.draws_management.extract_slice(units),
            use_jit=whole.use_jit,
        )

    @cached_property
    def estimation_modeling_elements(self) -> ModelElements:
        return self._elements(self._kept, list(self._biogeme.formulas))

    @cached_property
    def validation_modeling_elements(self) -> ModelElements:
        return self._elements(self._held_out, list(self.simulated_values.columns))


def _folds(problem: Problem, slices: int, groups: str | None) -> list[tuple[pd.Index, pd.Index]]:
    """Biogeme's own split, so that a seed gives the same folds."""
    table, units = problem.table, pd.DataFrame(index=pd.RangeIndex(problem.table.units))
    if groups is not None:
        missing_data = problem.model.missing_data
        units[groups] = group_numbers(table, groups, problem.weights, missing_data, 'group')
    most = table.units if groups is None else units[groups].nunique()
    if not 2 <= slices <= most:
        raise OptionError(f'The number of slices must be from 2 to {most}, not {slices}.')
    return [(fold.estimation, fold.validation) for fold in split(units, slices, groups)]


def validate(
    biogeme: BIOGEME,
    algorithm: Method,
    estimation_results: EstimationResults,
    slices: int,
    groups: str | None = None,
) -> list[ValidationResult]:
    # A cluster in two folds would let each forecast its own rows.
    groups = groups or algorithm.cluster or facts_of(estimation_results).cluster
    problem = read_problem(biogeme, algorithm, [] if groups is None else [groups])
    # In Biogeme's order, since both use NumPy's global stream.
    folds = _folds(problem, slices, groups)
    draws = simulation_draws(biogeme, problem.model.draw_types, problem.table.units)
    estimator = Estimator(replace(problem, draws=draws), read_options(biogeme, algorithm))
    start = starting_theta(estimator.problem.model, estimation_results.get_beta_values())
    held_out = [units.to_numpy() for _, units in folds]
    fits = fit_folds(estimator, start, held_out)
    simulator, results = all_formulas(biogeme, algorithm, counted=problem.weights > 0), []
    for number, (fold, units, fit) in enumerate(zip(folds, held_out, fits, strict=True), 1):
        log_outcome(f'{biogeme.model_name}, validation fold {number}', fit)
        ordered = np.sort(units)
        (values,) = simulator(fit.solution.theta[None], units=ordered)
        names = [f'{name} [validation fold {number}]' for name in biogeme.formulas]
        frame = pd.DataFrame(values.T[np.searchsorted(ordered, units)], columns=names)
        estimates = dict(zip(problem.model.names, fit.solution.theta.tolist(), strict=True))
        results.append(_Fold(biogeme, fold, frame, estimates))
    return results
