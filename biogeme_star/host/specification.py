"""Read what is to be estimated, and how, from a BIOGEME object."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Beta, Draws, PanelLikelihoodTrajectory
from joblib import cpu_count

from biogeme_star import graph
from biogeme_star.algorithm import StarNewton
from biogeme_star.data.audit import audit
from biogeme_star.data.problem import Model, Problem
from biogeme_star.data.table import Table
from biogeme_star.errors import ModelError
from biogeme_star.host.draws import estimation_draws
from biogeme_star.host.expressions import read_expression
from biogeme_star.host.trees import walk
from biogeme_star.solver.records import Settings
from biogeme_star.studies.fit import Estimator, Options

#: The key, in a frame's ``attrs``, of the column whose weights come from a lossy reduction.
REDUCED = 'biogeme_star sampling weights'


def _apply_pending_values(biogeme: BIOGEME) -> None:
    """Biogeme's ``change_init_values`` reaches only the flat copies of a trajectory's formula."""
    for trajectory in walk(biogeme.formulas.values()):
        if isinstance(trajectory, PanelLikelihoodTrajectory):
            values = vars(trajectory).pop('star_pending_values', {})
            for leaf in walk([trajectory]) if values else ():
                if isinstance(leaf, Beta) and leaf.name in values:
                    leaf.init_value = values[leaf.name]


def free_betas(biogeme: BIOGEME) -> dict[str, Beta]:
    """Those in use. As in Biogeme, a name has its first place and its last definition."""
    first, last = (
        [
            leaf
            for leaf in walk(biogeme.formulas.values(), backwards)
            if isinstance(leaf, Beta) and leaf.is_free
        ]
        for backwards in (False, True)
    )
    return {beta.name: beta for beta in (*first, *reversed(last))}


def read_model(biogeme: BIOGEME) -> Model:
    if biogeme.log_like is None:
        raise ModelError('No log likelihood function has been specified.')
    if biogeme.database.is_panel():
        _apply_pending_values(biogeme)
    betas, safe = free_betas(biogeme), bool(biogeme.numerically_safe)
    lower = [-np.inf if beta.lower_bound is None else beta.lower_bound for beta in betas.values()]
    upper = [np.inf if beta.upper_bound is None else beta.upper_bound for beta in betas.values()]
    for beta, low, high in zip(betas.values(), lower, upper, strict=True):
        if not low <= high:
            raise ModelError(f'The bounds of {beta.name!r}, {low} and {high}, leave it no value.')
        if not np.isfinite(beta.init_value):
            raise ModelError(f'The starting value of {beta.name!r} is {beta.init_value}.')
    leaves = walk(biogeme.formulas.values())
    return Model(
        log_likelihood=read_expression(biogeme.log_like, safe),
        weight=graph.ONE if biogeme.weight is None else read_expression(biogeme.weight, safe),
        names=tuple(betas),
        initial=np.array([beta.init_value for beta in betas.values()], dtype=np.float64),
        lower=np.array(lower, dtype=np.float64),
        upper=np.array(upper, dtype=np.float64),
        draw_types={leaf.name: leaf.draw_type for leaf in leaves if isinstance(leaf, Draws)},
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
        newton=algorithm.curvature == 'newton',
        second_derivatives=biogeme.second_derivatives_mode.value,
    )
    # For Biogeme, the seed 0 means none.
    seed = (int(biogeme.seed) or None) if algorithm.seed is None else int(algorithm.seed)
    threads = int(biogeme.number_of_threads) or cpu_count()
    return Options(algorithm, settings, threads, int(biogeme.number_of_jobs) or cpu_count(), seed)


def weights_meaning(biogeme: BIOGEME, algorithm: StarNewton, model: Model) -> str:
    """That of the algorithm, unless it is 'auto' and the weights come from a lossy reduction."""
    columns = [node.payload for node in graph.find([model.weight], 'column')]
    is_reduced = biogeme.database.dataframe.attrs.get(REDUCED) in columns
    return 'sampling' if algorithm.weights == 'auto' and is_reduced else algorithm.weights


def checked_problem(model: Model, table: Table, meaning: str) -> Problem:
    """The audited problem, as yet without its draws."""
    model, table, weights = audit(model, table)
    sampled = meaning == 'sampling' or (meaning == 'auto' and bool((weights % 1).any()))
    return Problem(model, table, weights, {}, sampled and model.weight is not graph.ONE)


def read_problem(biogeme: BIOGEME, algorithm: StarNewton, variables: Iterable[str] = ()) -> Problem:
    """The model and its data as they are now, with these variables too."""
    model = read_model(biogeme)
    table = read_table(biogeme.database, [*model.variables, *variables])
    return checked_problem(model, table, weights_meaning(biogeme, algorithm, model))


def prepare(biogeme: BIOGEME, algorithm: StarNewton) -> Estimator:
    problem = read_problem(biogeme, algorithm)
    draws = estimation_draws(biogeme, problem.model.draw_types, problem.table.units)
    return Estimator(replace(problem, draws=draws), read_options(biogeme, algorithm))
