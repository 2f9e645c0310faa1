"""Refuse a model or data that would give a wrong estimate, and condition what remains."""

from dataclasses import replace

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.data.cells import Cells, without_bad_cells, without_undefined_terms
from biogeme_star.data.choices import check_keys, check_observations, without_empty_alternatives
from biogeme_star.data.problem import Model
from biogeme_star.data.random_terms import check_halton_sequences, check_integrals, outside
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError, ModelError
from biogeme_star.graph import Node
from biogeme_star.graph.linear import with_utility_differences
from biogeme_star.memory import available_memory

# For weights, samples, choices and masks: measured on MNL-L at a hundred times its rows.
_BYTES_PER_ROW = 64
# Those that the solver and the results hold at once.
_SQUARE_MATRICES = 20


def audit(model: Model, table: Table) -> tuple[Model, Table, Floats]:
    """A model and a table with the same likelihood and no bad cell, and the units' weights."""
    if not model.log_likelihood.parameters:
        raise ModelError('There is no parameter to estimate in the log likelihood.')
    _check_structure(model.log_likelihood, table)
    weights = checked_weights(model.weight, table, model.missing_data)
    counted = np.repeat(weights > 0, table.lengths)
    cells = without_bad_cells(Cells(model.log_likelihood, table, counted, model.missing_data))
    cells = without_undefined_terms(without_empty_alternatives(cells))
    check_observations(cells)
    check_halton_sequences(cells, model.draw_types)
    _check_person_level_variables(cells)
    return replace(model, log_likelihood=with_utility_differences(cells.root)), cells.table, weights


def audit_forecast(model: Model, table: Table, counted: Mask | None) -> tuple[Model, Table]:
    """The same for the ``outputs`` of a simulation, in which NaN and infinity are values."""
    formulas = model.log_likelihood.args
    _check_structure(model.log_likelihood, table)
    # A column that is merely passed on, an identifier say, keeps its cells.
    computed = graph.outputs(graph.ZERO if node.op == 'column' else node for node in formulas)
    rows = np.ones(table.rows, dtype=bool) if counted is None else np.repeat(counted, table.lengths)
    cells = without_bad_cells(Cells(computed, table, rows, model.missing_data))
    check_keys(cells)
    pairs = zip(formulas, cells.root.args, strict=True)
    root = graph.outputs(node if node.op == 'column' else clean for node, clean in pairs)
    _check_person_level_variables(replace(cells, root=root))
    return replace(model, log_likelihood=root), cells.table


def cluster_numbers(table: Table, column: str, weights: Floats) -> Integers:
    values, counted = table.columns[column], np.repeat(weights > 0, table.lengths)
    for fault, rows in (
        ('is not a finite number', ~np.isfinite(values)),
        ('varies within a person', table.varies_within_units(values)),
    ):
        if (rows & counted).any():
            raise DataError(f'The cluster {column!r} {fault} in {table.locate(rows & counted)}.')
    numbers = np.zeros(table.units, dtype=np.intp)
    numbers[weights > 0] = np.unique(table.per_unit(values)[weights > 0], return_inverse=True)[1]
    if not numbers.any():
        raise DataError(f'The cluster {column!r} has one value. Clustered errors need many.')
    return numbers


def check_memory(model: Model, table: Table, threads: int) -> None:
    """Of what is never worked out block by block."""
    available = available_memory()
    matrices = 8 * len(model.names) ** 2 * (_SQUARE_MATRICES + 4 * threads)
    if (needed := matrices + _BYTES_PER_ROW * table.rows) > available:
        rows = (available - matrices) // _BYTES_PER_ROW
        raise ModelError(
            f'{table.rows} rows and {len(model.names)} parameters need {needed / 1e9:.2f} GB '
            f'besides the table, and {available / 1e9:.2f} GB are free. '
            + (f'At most {rows} rows would fit.' if rows > 0 else 'Not even one row would fit.')
        )


def _check_structure(root: Node, table: Table) -> None:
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
