"""``simulate``, ``confidence_intervals`` and single log likelihoods under STAR."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Expression
from biogeme.parameters import Parameters

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.audit.checks import audit_forecast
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
    with_adaptive_integrals,
)
from biogeme_star.options import Method
from biogeme_star.studies.forecast import Forecast

DrawSource = Callable[[BIOGEME, dict[str, str], int], dict[str, Draws]]


def _read(biogeme: BIOGEME, formula: Expression) -> Node:
    return read_expression(formula, bool(biogeme.numerically_safe))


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
        part, masked = audit_forecast(part, table, counted)
        own = draws(biogeme, part.draw_types, table.units)
        parts.append((positions, Problem(part, masked, np.ones(table.units), own)))
    return Forecast(parts, read_options(biogeme, algorithm).threads, algorithm.evaluator == 'auto')


def all_formulas(biogeme: BIOGEME, algorithm: Method, counted: Mask | None = None) -> Forecast:
    def root() -> Node:
        return graph.outputs(_read(biogeme, formula) for formula in biogeme.formulas.values())

    return _simulator(biogeme, algorithm, read_formulas(biogeme, root), simulation_draws, counted)


def _theta(model: Model, values: Mapping[str, float] | None) -> Floats:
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


def simulate(
    biogeme: BIOGEME, algorithm: Method, the_beta_values: Mapping[str, float] | None
) -> pd.DataFrame:
    simulator = all_formulas(biogeme, algorithm)
    (values,) = simulator(_theta(simulator.model, the_beta_values)[None])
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
    thetas = np.array([_theta(simulator.model, values) for values in beta_values])
    left, right = (
        pd.DataFrame(values.T, np.arange(values.shape[1]), list(biogeme.formulas))
        for values in simulator(thetas, [tail, 1 - tail])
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
    theta = _theta(model, dict(zip(model.names, model.initial, strict=True)) | dict(values))
    return float(_simulator(biogeme, algorithm, model, evaluator_draws)(theta[None]).sum())


def initial_value(biogeme: BIOGEME, algorithm: Method) -> float:
    return _total(biogeme, algorithm, {})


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
    # The constructor renumbers the rows of its database, so it gets a stand-in.
    biogeme = BIOGEME(
        Database.dummy_database(),
        expression,
        parameters=Parameters(),
        number_of_draws=max(number_of_draws or 1, 1),
        numerically_safe=numerically_safe,
    )
    biogeme.database, biogeme.use_flatten_database = database, database.is_panel()
    return _total(biogeme, algorithm, the_betas)
