"""Refuse a model or data that would give a wrong estimate, and condition what remains."""

from dataclasses import replace

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.data.cells import Cells, without_bad_cells, without_undefined_terms
from biogeme_star.data.choices import check_observations, without_empty_alternatives
from biogeme_star.data.problem import Model
from biogeme_star.data.random_terms import check_halton_sequences, check_integrals, outside
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError, ModelError
from biogeme_star.graph import Node
from biogeme_star.graph.linear import with_utility_differences


def audit(model: Model, table: Table) -> tuple[Model, Table, Floats]:
    """A model and a table with the same likelihood and no bad cell, and the units' weights."""
    _check_structure(model.log_likelihood, table)
    weights = checked_weights(model.weight, table, model.missing_data)
    counted = np.repeat(weights > 0, table.lengths)
    cells = without_bad_cells(Cells(model.log_likelihood, table, counted, model.missing_data))
    cells = without_undefined_terms(without_empty_alternatives(cells))
    check_observations(cells)
    check_halton_sequences(cells, model.draw_types)
    _check_person_level_variables(cells)
    return replace(model, log_likelihood=with_utility_differences(cells.root)), cells.table, weights


def _check_structure(root: Node, table: Table) -> None:
    if not root.parameters:
        raise ModelError('There is no parameter to estimate in the log likelihood.')
    if 'panel_sum' in root.kinds and table.starts is None:
        raise ModelError(
            'The model uses PanelLikelihoodTrajectory, but the database is not a panel. '
            'Call database.panel(...) with the column that identifies a person.'
        )
    check_integrals(root)


def checked_weights(weight: Node, table: Table, missing_data: float) -> Floats:
    if not weight.is_data:
        raise ModelError('The weight must depend on the data alone, not on parameters or draws.')
    if weight is graph.ONE:
        return np.ones(table.units)
    without_bad_cells(Cells(weight, table, np.ones(table.rows, dtype=bool), missing_data))
    weights = table.values_of(weight)
    for fault, rows in (
        ('is not a finite number', ~np.isfinite(weights)),
        ('is negative', weights < 0),
        ("differs from that of the person's first row", table.varies_within_units(weights)),
    ):
        if rows.any():
            name = graph.describe(weight)
            raise DataError(f'The weight {name} {fault} in {table.locate(rows)}.')
    if not weights.any():
        raise DataError(f'The weight {graph.describe(weight)} is 0 in every row.')
    return np.array(table.per_unit(weights))


def _check_person_level_variables(cells: Cells) -> None:
    table = cells.table
    for node in outside(cells.root, 'panel_sum') if table.starts is not None else ():
        if node.op == 'column':
            rows = table.varies_within_units(np.nan_to_num(table.values_of(node))) & cells.counted
            if rows.any():
                raise ModelError(
                    f'The database is a panel and {node.payload!r} is used outside '
                    'PanelLikelihoodTrajectory, but it varies within a person in '
                    f'{table.locate(rows)}.'
                )
