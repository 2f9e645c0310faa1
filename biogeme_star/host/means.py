"""Read formulas and a database for the weighted means that a study reports."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from biogeme.database import Database
from biogeme.expressions import Expression, Variable, validate_and_convert

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.audit.checks import audit_forecast, checked_weights, group_numbers, is_by_row
from biogeme_star.data.audit.random_terms import outside
from biogeme_star.data.problem import Problem
from biogeme_star.data.table import Table
from biogeme_star.errors import OptionError
from biogeme_star.graph import Node, Op
from biogeme_star.host.read.draws import simulation_draws
from biogeme_star.host.read.specification import read_outputs, with_adaptive_integrals
from biogeme_star.host.simulation import stand_in, theta_of
from biogeme_star.studies.means import Means

Formulas: TypeAlias = Mapping[str, Expression] | Sequence[Expression] | Expression
Weight: TypeAlias = Expression | str | None


def named(formulas: Formulas) -> dict[str, Expression]:
    """Formulas without names are numbered from 0."""
    if not isinstance(formulas, Mapping):
        several = formulas if isinstance(formulas, list | tuple) else [formulas]
        formulas = {str(number): formula for number, formula in enumerate(several)}
    if not formulas or not all(isinstance(x, Expression) for x in formulas.values()):
        raise OptionError('The formulas must be Biogeme expressions, in a dict by their names.')
    return dict(formulas)


def _over_its_draws(formula: Node) -> Node:
    is_random = any(node.op == Op.DRAW for node in outside(formula, Op.MONTE_CARLO))
    return Node(Op.MONTE_CARLO, (formula,)) if is_random else formula


class ReadMeans:
    """``names`` are the Betas in use, and ``segments`` the values of the columns ``by``."""

    def __init__(
        self,
        values: Mapping[str, float],
        database: Database,
        formulas: dict[str, Expression],
        weight: Weight = None,
        by: Sequence[str] = (),
    ) -> None:
        weight = Variable(weight) if isinstance(weight, str) else weight
        expressions = [*formulas.values(), validate_and_convert(1 if weight is None else weight)]
        biogeme = stand_in(database, {str(k): x for k, x in enumerate(expressions)})
        model = read_outputs(biogeme)
        *own, factor = model.log_likelihood.args
        products = map(
            _over_its_draws, [*(graph.when(factor, graph.multiply(factor, x)) for x in own), factor]
        )
        model = replace(model, log_likelihood=graph.outputs(products))
        by_person = Op.PANEL_SUM in model.log_likelihood.kinds
        table = Table.from_database(database, [*model.variables, *by], by_person)
        if factor.is_data:
            checked_weights(factor, replace(table, starts=None), model.missing_data)
        self.names, self.theta = model.names, theta_of(model, values)
        self.segments, numbers = _segments(table, by, model.missing_data)
        by_row = is_by_row(model.log_likelihood, table)
        model, table = audit_forecast(with_adaptive_integrals(biogeme, model), table, None, by_row)
        draws = simulation_draws(biogeme, model.draw_types, table.units)
        problem = Problem(model, table, np.ones(table.units), draws)
        self.means = Means(problem, list(formulas), numbers, self.theta, by_row)

    def checked(self) -> Floats:
        """The means and their gradients at the given values."""
        found = self.means(self.theta)
        if not np.isfinite(found[..., 0]).all():
            self.means.refuse_undefined_rows(self.theta)
        return found


def _segments(
    table: Table, by: Sequence[str], missing_data: float
) -> tuple[list[tuple[float, ...]], Integers]:
    if not by:
        return [()], np.zeros(table.units, dtype=np.intp)
    for name in by:
        group_numbers(table, name, np.ones(table.units), missing_data, 'segment')
    index = pd.MultiIndex.from_arrays([table.per_unit(table.columns[name]) for name in by])
    numbers, segments = index.factorize(sort=True)
    return list(segments), numbers
