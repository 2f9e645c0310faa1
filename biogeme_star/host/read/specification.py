"""Read what is to be estimated, and how, from a BIOGEME object."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.expressions import Beta, Draws, Expression
from biogeme.expressions.bayesian import Dimension
from joblib import cpu_count

from biogeme_star import graph
from biogeme_star.data.audit.checks import audit, check_memory, cluster_numbers
from biogeme_star.data.audit.random_terms import check_integrals
from biogeme_star.data.problem import Model, Problem
from biogeme_star.data.table import Table
from biogeme_star.errors import ModelError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.integrals import over_standard_normals
from biogeme_star.host.read.draws import distributions, estimation_draws
from biogeme_star.host.read.expressions import Reading, read_expression
from biogeme_star.host.read.notes import apply_notes
from biogeme_star.host.read.trees import walk
from biogeme_star.host.read.weights import are_sampling_weights
from biogeme_star.memory import without_garbage_collection
from biogeme_star.options import Method
from biogeme_star.solver.fit import Estimator, Options
from biogeme_star.solver.records import Settings


def _free_betas(formulas: Collection[Expression], leaves: list[Expression]) -> dict[str, Beta]:
    first = [leaf for leaf in leaves if isinstance(leaf, Beta) and leaf.is_free]
    if len(betas := {beta.name: beta for beta in first}) == len(first):
        return betas
    last = [x for x in walk(formulas, backwards=True) if isinstance(x, Beta) and x.is_free]
    return betas | {beta.name: beta for beta in reversed(last)}


def free_betas(biogeme: BIOGEME) -> dict[str, Beta]:
    """Those in use. As in Biogeme, a name has its first place and its last definition."""
    return _free_betas(biogeme.formulas.values(), walk(biogeme.formulas.values()))


def read_formulas(biogeme: BIOGEME, root: Callable[[], Node]) -> Model:
    """A model without weights. ``root`` reads its formula, once the Betas have their values."""
    leaves = walk(biogeme.formulas.values())
    apply_notes(leaves)
    betas = _free_betas(biogeme.formulas.values(), leaves)
    lower = [-np.inf if beta.lower_bound is None else beta.lower_bound for beta in betas.values()]
    upper = [np.inf if beta.upper_bound is None else beta.upper_bound for beta in betas.values()]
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


def with_adaptive_integrals(biogeme: BIOGEME, model: Model) -> Model:
    """The model over standard normal variables. One with a user's own generator stays as it is."""
    root, known = model.log_likelihood, distributions(biogeme, model.draw_types)
    has_own = any(draw.payload not in known for draw in graph.find([root], Op.DRAW))
    if has_own or root.kinds.isdisjoint(graph.INTEGRALS):
        return model
    check_integrals(root, may_nest=True)
    draws = (leaf for leaf in walk(biogeme.formulas.values()) if isinstance(leaf, Draws))
    per_person = {leaf.name for leaf in draws if leaf.draw_dimension == Dimension.INDIVIDUALS}
    root = over_standard_normals(root, known, per_person)
    names = tuple(draw.payload for draw in graph.find([root], Op.DRAW))
    return replace(
        model,
        log_likelihood=root,
        random_variables=names,
        draw_types={},
        declared_draws=model.draw_types,
    )


def read_outputs(biogeme: BIOGEME) -> Model:
    """All the formulas of the object, for a simulation."""
    read, formulas = Reading(bool(biogeme.numerically_safe), {}), list(biogeme.formulas.values())
    return read_formulas(biogeme, lambda: graph.outputs(read.all_of(formulas)))


def read_model(biogeme: BIOGEME, is_adaptive: bool = False) -> Model:
    if biogeme.log_like is None:
        raise ModelError('No log likelihood function has been specified.')
    safe = bool(biogeme.numerically_safe)
    model = read_formulas(biogeme, lambda: read_expression(biogeme.log_like, safe))
    model = with_adaptive_integrals(biogeme, model) if is_adaptive else model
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


def read_options(biogeme: BIOGEME, algorithm: Method) -> Options:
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


def cluster_column(algorithm: Method) -> list[str]:
    return [] if algorithm.cluster is None else [algorithm.cluster]


def checked_problem(model: Model, table: Table, sampled: bool, cluster: str | None) -> Problem:
    """The audited problem, as yet without its draws."""
    audited, masked, weights = audit(model, table)
    clusters = None
    if cluster is not None:
        clusters = cluster_numbers(table, cluster, weights, model.missing_data)
    return Problem(audited, masked, weights, {}, sampled, clusters, (model.log_likelihood, table))


@without_garbage_collection()
def read_problem(biogeme: BIOGEME, algorithm: Method, variables: Iterable[str] = ()) -> Problem:
    """The model and its data as they are now, with these variables too."""
    model = read_model(biogeme, algorithm.integration == 'adaptive')
    table = Table.from_database(
        biogeme.database, [*model.variables, *variables, *cluster_column(algorithm)]
    )
    check_memory(model, table, read_options(biogeme, algorithm).threads)
    sampled = are_sampling_weights(biogeme.database, algorithm.weights, model, table)
    return checked_problem(model, table, sampled, algorithm.cluster)


def prepare(biogeme: BIOGEME, algorithm: Method) -> Estimator:
    problem = read_problem(biogeme, algorithm)
    draws = estimation_draws(biogeme, problem.model.draw_types, problem.table.units)
    return Estimator(replace(problem, draws=draws), read_options(biogeme, algorithm))
