"""``simulate``, ``confidence_intervals`` and single log likelihoods under STAR."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Expression
from biogeme.parameters import Parameters

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.audit.checks import audit_forecast, is_by_row
from biogeme_star.data.problem import Model, Problem
from biogeme_star.data.table import Table
from biogeme_star.draws.sources import Draws
from biogeme_star.errors import ModelError, OptionError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.integrals import holds_likelihood
from biogeme_star.host.read.draws import evaluator_draws, simulation_draws
from biogeme_star.host.read.expressions import read_expression
from biogeme_star.host.read.specification import (
    read_formulas,
    read_options,
    read_outputs,
    with_adaptive_integrals,
)
from biogeme_star.likelihood.simulation import quantiles
from biogeme_star.options import Method
from biogeme_star.studies.forecast import Forecast

# A prepared simulation keeps a copy of its cells, to notice any edit. This many take 128 MB.
_MOST_KEPT_CELLS = 2**24
DrawSource = Callable[[BIOGEME, dict[str, str], int], dict[str, Draws]]


def _read(biogeme: BIOGEME, formula: Expression) -> Node:
    return read_expression(formula, bool(biogeme.numerically_safe))


class _Prepared(NamedTuple):
    """An object's last simulation, and all that it was made from."""

    recipe: tuple[Any, ...]
    cells: list[Any]
    forecast: Forecast


_last: WeakKeyDictionary[BIOGEME, _Prepared] = WeakKeyDictionary()


def _cells(table: Table) -> list[Any]:
    """As bits, so that NaN equals itself."""
    return [table.starts, table.order, *(x.view(np.int64) for x in table.columns.values())]


def _simulator(
    biogeme: BIOGEME,
    algorithm: Method,
    model: Model,
    draws: DrawSource,
    counted: Mask | None = None,
) -> Forecast:
    """``counted`` are the units of an estimation. Without one, Biogeme takes a panel by row."""
    by_person = biogeme.use_flatten_database or Op.PANEL_SUM in model.log_likelihood.kinds
    by_person |= counted is not None
    table = Table.from_database(biogeme.database, model.variables, by_person)
    formulas, parts = model.log_likelihood.args, []
    is_adaptive = [algorithm.integration == 'adaptive' and holds_likelihood(x) for x in formulas]
    for kind in sorted(set(is_adaptive)):
        positions = [position for position, own in enumerate(is_adaptive) if own == kind]
        part = replace(model, log_likelihood=graph.outputs(formulas[k] for k in positions))
        part = with_adaptive_integrals(biogeme, part) if kind else part
        parts.append((positions, part, draws(biogeme, part.draw_types, table.units)))
    threads, shortcuts = read_options(biogeme, algorithm).threads, algorithm.evaluator == 'auto'
    recipe = (
        [(positions, part.log_likelihood, own) for positions, part, own in parts],
        (model.names, model.missing_data, table.rows, threads, shortcuts),
    )
    last, is_kept = _last.get(biogeme), counted is None
    is_kept &= table.rows * len(table.columns) <= _MOST_KEPT_CELLS
    if (
        is_kept
        and last
        and last.recipe == recipe
        and all(map(np.array_equal, last.cells, _cells(table)))
    ):
        return last.forecast
    if is_kept:
        table = table.with_columns({name: x.copy() for name, x in table.columns.items()})
    problems, by_row = [], counted is None and is_by_row(model.log_likelihood, table)
    for positions, part, own in parts:
        audited = audit_forecast(part, table, counted, by_row)
        problems.append((positions, Problem(*audited, np.ones(table.units), own)))
    forecast = Forecast(problems, threads, shortcuts, by_row)
    if is_kept:
        _last[biogeme] = _Prepared(recipe, _cells(table), forecast)
    return forecast


def all_formulas(biogeme: BIOGEME, algorithm: Method, counted: Mask | None = None) -> Forecast:
    return _simulator(biogeme, algorithm, read_outputs(biogeme), simulation_draws, counted)


def theta_of(model: Model, values: Mapping[str, float] | None) -> Floats:
    if not isinstance(values, Mapping):
        raise OptionError(
            'The values of the Betas must be a dict, such as results.get_beta_values(), '
            f'not {type(values).__name__}.'
        )
    if missing := [name for name in model.names if name not in values]:
        raise OptionError(f'There is no value for these Betas: {", ".join(missing)}.')
    try:
        return np.array([float(values[name]) for name in model.names])
    except (TypeError, ValueError) as error:
        raise OptionError(f'The value of a Beta is not a number: {error}') from error


def theta_or_initial(model: Model, values: Mapping[str, float]) -> Floats:
    return theta_of(model, dict(zip(model.names, model.initial, strict=True)) | dict(values))


def simulate(
    biogeme: BIOGEME, algorithm: Method, the_beta_values: Mapping[str, float] | None
) -> pd.DataFrame:
    simulator = all_formulas(biogeme, algorithm)
    (values,) = simulator(theta_of(simulator.model, the_beta_values)[None])
    return pd.DataFrame(values.T, columns=list(biogeme.formulas))


def confidence_intervals(
    biogeme: BIOGEME,
    algorithm: Method,
    beta_values: Sequence[Mapping[str, float]],
    interval_size: float = 0.9,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if not (isinstance(interval_size, Real) and 0 <= interval_size <= 1):
        raise OptionError(f'interval_size must be from 0 to 1, not {interval_size!r}.')
    if not (beta_values := list(beta_values)):
        raise OptionError(
            'There are no values of the Betas to take intervals over. Without a bootstrap, '
            'call get_betas_for_sensitivity_analysis with use_bootstrap=False.'
        )
    simulator, tail = all_formulas(biogeme, algorithm), (1 - interval_size) / 2
    thetas = np.array([theta_of(simulator.model, values) for values in beta_values])
    left, right = (
        pd.DataFrame(values.T, np.arange(values.shape[1]), list(biogeme.formulas))
        for values in simulator(thetas, partial(quantiles, shares=[tail, 1 - tail]))
    )
    return left, right


def _total(biogeme: BIOGEME, algorithm: Method, values: Mapping[str, float]) -> float:
    def root() -> Node:
        weight = graph.ONE if biogeme.weight is None else _read(biogeme, biogeme.weight)
        return graph.outputs(
            [graph.when(weight, graph.multiply(weight, _read(biogeme, biogeme.log_like)))]
        )

    if biogeme.log_like is None:
        raise ModelError('No log likelihood function has been specified.')
    model = read_formulas(biogeme, root)
    theta = theta_or_initial(model, values)
    return float(_simulator(biogeme, algorithm, model, evaluator_draws)(theta[None]).sum())


def initial_value(biogeme: BIOGEME, algorithm: Method) -> float:
    return _total(biogeme, algorithm, {})


def stand_in(database: Database, formulas: Any, **settings: Any) -> BIOGEME:
    """An object that reads no file. Its constructor would renumber the rows of a real database."""
    biogeme = BIOGEME(Database.dummy_database(), formulas, parameters=Parameters(), **settings)
    biogeme.database = database
    return biogeme


def single_formula(
    algorithm: Method,
    expression: Expression,
    database: Database,
    number_of_draws: int,
    the_betas: Mapping[str, float],
    second_derivatives_mode: Any,
    numerically_safe: bool,
    use_jit: bool,
) -> float:
    """For Biogeme's ``calculate_single_formula_from_expression``."""
    draws = max(number_of_draws or 1, 1)
    biogeme = stand_in(
        database, expression, number_of_draws=draws, numerically_safe=numerically_safe
    )
    biogeme.use_flatten_database = database.is_panel()
    return _total(biogeme, algorithm, the_betas)
