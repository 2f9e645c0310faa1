"""Read what is to be estimated, and how, from a BIOGEME object."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Beta, Draws
from joblib import cpu_count

from biogeme_star.algorithm import StarNewton
from biogeme_star.errors import ModelError
from biogeme_star.estimation import Estimator, Options
from biogeme_star.host.draws import generate_draws
from biogeme_star.host.expressions import read_expression, walk
from biogeme_star.model import graph
from biogeme_star.model.audit import audit
from biogeme_star.model.problem import Model, Problem, Table
from biogeme_star.solver.records import Settings


def read_model(biogeme: BIOGEME) -> Model:
    if biogeme.log_like is None:
        raise ModelError('No log likelihood function has been specified.')
    leaves = walk(biogeme.formulas.values())
    # As in Biogeme, a name keeps its first place and takes its last definition.
    betas = {leaf.name: leaf for leaf in leaves if isinstance(leaf, Beta) and leaf.is_free}
    lower = [-np.inf if beta.lower_bound is None else beta.lower_bound for beta in betas.values()]
    upper = [np.inf if beta.upper_bound is None else beta.upper_bound for beta in betas.values()]
    for beta, low, high in zip(betas.values(), lower, upper, strict=True):
        if not low <= high:
            raise ModelError(f'The bounds of {beta.name!r}, {low} and {high}, leave it no value.')
        if not np.isfinite(beta.init_value):
            raise ModelError(f'The starting value of {beta.name!r} is {beta.init_value}.')
    return Model(
        log_likelihood=read_expression(biogeme.log_like),
        weight=graph.ONE if biogeme.weight is None else read_expression(biogeme.weight),
        names=tuple(betas),
        initial=np.array([beta.init_value for beta in betas.values()], dtype=np.float64),
        lower=np.array(lower, dtype=np.float64),
        upper=np.array(upper, dtype=np.float64),
        draw_types={leaf.name: leaf.draw_type for leaf in leaves if isinstance(leaf, Draws)},
        numerically_safe=bool(biogeme.numerically_safe),
        missing_data=float(biogeme.missing_data),
    )


def remember_labels(database: Database) -> None:
    """Keep the user's row labels for our messages: ``BIOGEME(...)`` is about to drop them."""
    index = database.dataframe.index
    if not index.equals(pd.RangeIndex(len(index))):
        database.star_labels = index


def read_table(database: Database, variables: Iterable[str]) -> Table:
    frame = database.dataframe
    labels = getattr(database, 'star_labels', frame.index)
    if len(labels) != len(frame):
        labels = frame.index
    return Table.from_frame(frame, variables, labels, database.panel_column)


def read_options(biogeme: BIOGEME, algorithm: StarNewton) -> Options:
    settings = Settings(
        tolerance=float(biogeme.tolerance),
        max_iterations=int(biogeme.max_iterations),
        initial_radius=float(biogeme.initial_radius),
        second_derivatives=biogeme.second_derivatives_mode.value,
    )
    # For Biogeme, the seed 0 means none.
    seed = (int(biogeme.seed) or None) if algorithm.seed is None else int(algorithm.seed)
    return Options(algorithm, settings, int(biogeme.number_of_threads) or cpu_count(), seed)


def prepare(
    biogeme: BIOGEME, algorithm: StarNewton, other_variables: Iterable[str] = ()
) -> Estimator:
    """Read and audit the model and its data as they are now, and get the draws."""
    model = read_model(biogeme)
    table = read_table(biogeme.database, [*model.variables, *other_variables])
    model, table, weights = audit(model, table)
    draws = generate_draws(biogeme, model.draw_types, table.units)
    return Estimator(Problem(model, table, weights, draws), read_options(biogeme, algorithm))
