"""Read and audit the posterior that Biogeme would sample."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.expressions import DistributedParameter, Draws, Expression
from biogeme.expressions.bayesian import Dimension

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.bayes.priors import Prior, latent_variable, prior_of
from biogeme_star.data.audit.checks import checked_weights
from biogeme_star.data.problem import Problem
from biogeme_star.data.table import Table
from biogeme_star.errors import ModelError, NotApplicable
from biogeme_star.graph import Node, Op
from biogeme_star.graph.numeric import Program
from biogeme_star.host.read.expressions import Reading
from biogeme_star.host.read.specification import checked_problem, free_betas, read_model
from biogeme_star.host.read.trees import walk

logger = logging.getLogger('biogeme.star')
ROWS, PERSONS = Dimension.OBS.value, Dimension.INDIVIDUALS.value


class Array(NamedTuple):
    """A variable of the results that has a value for each row or person."""

    formula: Node
    dimension: str


@dataclass(frozen=True, eq=False)
class Posterior:
    """Each unit has a standard normal variable for each of the ``latents``.

    Those are parameters in the problem's formula, but are not among the names of its model.
    """

    problem: Problem
    priors: list[Prior]
    latents: tuple[str, ...]
    arrays: dict[str, Array]

    @cached_property
    def log_prior(self) -> Node:
        """That of the Betas on their unbounded scales, as a formula of their own values."""
        return graph.add(*(graph.add(x.log_density, x.log_jacobian) for x in self.priors))

    def with_prior(self, log_likelihood: Node) -> Node:
        """Each unit bears an equal part of it."""
        share = graph.constant(1 / self.problem.table.units)
        return graph.add(log_likelihood, graph.multiply(share, self.log_prior))

    def with_latents(self, root: Node) -> Problem:
        """A problem whose parameters are the Betas, and then the latents."""
        return self.problem.with_root(root, names=(*self.problem.model.names, *self.latents))

    def at(self, formulas: list[Node], values: Floats) -> Floats:
        """Formulas of the Betas alone. The first axis of the values is the Betas."""
        known = {prior.parameter: x for prior, x in zip(self.priors, values, strict=True)}
        return np.array([np.broadcast_to(x, values.shape[1:]) for x in Program(formulas)(known)])

    def bounded(self, unbounded: Floats) -> Floats:
        return self.at([prior.bounded for prior in self.priors], unbounded)


def _check_form(root: Node) -> None:
    if not root.kinds.isdisjoint({Op.PANEL_SUM, *graph.INTEGRALS}):
        raise ModelError(
            'A Bayesian estimation takes the log probability of one row, given its draws. Leave '
            'out MonteCarlo, IntegrateNormal and PanelLikelihoodTrajectory.'
        )
    for node in graph.find([root], Op.FOREIGN):
        if not node.is_data:
            raise NotApplicable(f'only Biogeme has a formula for {node.payload.template}')


def _check_panel(log_like: Expression, distributed: dict[str, Node], table: Table) -> None:
    inside = {id(x) for x in walk([log_like]) if isinstance(x, DistributedParameter)}
    if bare := [x.name for x in walk([log_like], known=inside) if isinstance(x, Draws)]:
        raise ModelError(
            f'In a panel, the draws {bare[0]!r} belong to a person, and must stand inside a '
            'DistributedParameter.'
        )
    for name, formula in distributed.items():
        for column in graph.find([formula], Op.COLUMN):
            if (rows := table.varies_within_units(table.values_of(column))).any():
                raise ModelError(
                    f'{name!r} has one value for each person, but {column.payload!r} varies '
                    f'within a person in {table.locate(rows)}.'
                )


def read_posterior(biogeme: BIOGEME) -> Posterior:
    # Biogeme's PyMC formulas have no safe mode.
    model, read, leaves = read_model(biogeme), Reading(False, {}), walk([biogeme.log_like])
    (root,) = read.all_of([biogeme.log_like])
    _check_form(root)
    table = Table.from_database(biogeme.database, model.variables)
    # The results work their arrays out later, when the user may have edited the frame.
    table = table.with_columns({name: x.copy() for name, x in table.columns.items()})
    distributed = {x.name: read(x) for x in leaves if isinstance(x, DistributedParameter)}
    if table.starts is None:
        checked_weights(model.weight, table, model.missing_data)
        root = graph.when(model.weight, graph.multiply(model.weight, root))
    else:
        _check_panel(biogeme.log_like, distributed, table)
        root = Node(Op.PANEL_SUM, (root,))
        if model.weight is not graph.ONE:
            logger.warning("STAR: as in Biogeme, a panel's posterior takes no weights.")
    draws = {Node(Op.DRAW, payload=x.name): x for x in leaves if isinstance(x, Draws)}
    normals = {node: graph.parameter(f'({node.payload})') for node in draws}
    written = graph.rewrite(root, normals)
    model = replace(model, log_likelihood=written, weight=graph.ONE, draw_types={})
    problem = checked_problem(model, table, sampled=False, cluster=None)

    latents = {normals[node]: latent_variable(x, normals[node]) for node, x in draws.items()}
    problem = problem.with_root(graph.rewrite(problem.model.log_likelihood, latents))
    problem = replace(problem, as_written=(graph.rewrite(written, latents), table))
    own = {node: latents[normal] for node, normal in normals.items()}
    unit = ROWS if table.starts is None else PERSONS
    arrays = {node.payload: Array(formula, unit) for node, formula in own.items()}
    for name, formula in distributed.items():
        if unit == PERSONS:
            arrays[f'{name}_per_individual'] = Array(graph.rewrite(formula, own), PERSONS)
        arrays[name] = Array(graph.rewrite(formula, own), ROWS)
    arrays[biogeme.log_like_name] = Array(problem.model.log_likelihood, unit)
    betas = free_betas(biogeme).values()
    priors = list(map(prior_of, betas, model.lower.tolist(), model.upper.tolist()))
    return Posterior(problem, priors, tuple(x.payload for x in normals.values()), arrays)
