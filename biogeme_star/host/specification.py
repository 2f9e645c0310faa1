"""Read what is to be estimated, and how, from a BIOGEME object."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Beta, Draws, PanelLikelihoodTrajectory
from joblib import cpu_count

from biogeme_star import graph
from biogeme_star.algorithm import StarNewton
from biogeme_star.data.audit import audit, check_memory, cluster_numbers
from biogeme_star.data.problem import Model, Problem
from biogeme_star.data.table import Table
from biogeme_star.errors import ModelError
from biogeme_star.graph import Node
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


def read_formulas(biogeme: BIOGEME, root: Callable[[], Node]) -> Model:
    """A model without weights. ``root`` reads its formula, once the Betas have their values."""
    if biogeme.database.is_panel():
        _apply_pending_values(biogeme)
    betas = free_betas(biogeme)
    lower = [-np.inf if beta.lower_bound is None else beta.lower_bound for beta in betas.values()]
    upper = [np.inf if beta.upper_bound is None else beta.upper_bound for beta in betas.values()]
    leaves = walk(biogeme.formulas.values())
    return Model(
        log_likelihood=root(),
        weight=graph.ONE,
        names=tuple(betas),
        initial=np.array([beta.init_value for beta in betas.values()], dtype=np.float64),
        lower=np.array(lower, dtype=np.float64),
        upper=np.array(upper, dtype=np.float64),
        draw_types={leaf.name: leaf.draw_type for leaf in leaves if isinstance(leaf, Draws)},
        missing_data=float(biogeme.missing_data),
    )


def read_model(biogeme: BIOGEME) -> Model:
    if biogeme.log_like is None:
        raise ModelError('No log likelihood function has been specified.')
    safe = bool(biogeme.numerically_safe)
    model = read_formulas(biogeme, lambda: read_expression(biogeme.log_like, safe))
    for name, start, low, high in zip(
        model.names, model.initial, model.lower, model.upper, strict=True
    ):
        if not low <= high:
            raise ModelError(f'The bounds of {name!r}, {low:g} and {high:g}, leave it no value.')
        if not np.isfinite(start):
            raise ModelError(f'The starting value of {name!r} is {start}.')
    return (
        model
        if biogeme.weight is None
        else replace(model, weight=read_expression(biogeme.weight, safe))
    )


def remember_labels(database: Database) -> None:
    """Keep the user's row labels for our messages: ``BIOGEME(...)`` is about to drop them."""
    index = database.dataframe.index
    if not index.equals(pd.RangeIndex(len(index))):
        database.star_labels = index


def read_table(database: Database, variables: Iterable[str], by_person: bool = True) -> Table:
    frame = database.dataframe
    labels = getattr(database, 'star_labels', frame.index)
    if len(labels) != len(frame):
        labels = frame.index
    return Table.from_frame(frame, variables, labels, database.panel_column if by_person else None)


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


def cluster_column(algorithm: StarNewton) -> list[str]:
    return [] if algorithm.cluster is None else [algorithm.cluster]


def checked_problem(model: Model, table: Table, meaning: str, cluster: str | None) -> Problem:
    """The audited problem, as yet without its draws."""
    model, table, weights = audit(model, table)
    sampled = meaning == 'sampling' or (meaning == 'auto' and bool((weights % 1).any()))
    clusters = None if cluster is None else cluster_numbers(table, cluster, weights)
    return Problem(model, table, weights, {}, sampled and model.weight is not graph.ONE, clusters)


def read_problem(biogeme: BIOGEME, algorithm: StarNewton, variables: Iterable[str] = ()) -> Problem:
    """The model and its data as they are now, with these variables too."""
    model = read_model(biogeme)
    table = read_table(biogeme.database, [*model.variables, *variables, *cluster_column(algorithm)])
    check_memory(model, table, read_options(biogeme, algorithm).threads)
    return checked_problem(
        model, table, weights_meaning(biogeme, algorithm, model), algorithm.cluster
    )


def prepare(biogeme: BIOGEME, algorithm: StarNewton) -> Estimator:
    problem = read_problem(biogeme, algorithm)
    draws = estimation_draws(biogeme, problem.model.draw_types, problem.table.units)
    return Estimator(replace(problem, draws=draws), read_options(biogeme, algorithm))
