"""Refuse a model or data that would give a wrong estimate, and condition what remains."""

from dataclasses import replace

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.data.audit.cells import (
    Cells,
    is_bad,
    refuse_bad_cells,
    refuse_undefined_terms,
    with_masked_results,
)
from biogeme_star.data.audit.choices import (
    check_keys,
    check_observations,
    without_empty_alternatives,
)
from biogeme_star.data.audit.random_terms import check_halton_sequences, check_integrals, outside
from biogeme_star.data.problem import Model
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError, ModelError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.linear import with_utility_differences
from biogeme_star.graph.printing import describe
from biogeme_star.graph.quotients import with_whole_quotients
from biogeme_star.memory import available_memory

# For weights, samples, choices and masks: measured on MNL-L at a hundred times its rows.
_BYTES_PER_ROW = 64
# Those that the solver and the results hold at once.
_SQUARE_MATRICES = 20


def _checked_cells(root: Node, table: Table, counted: Mask, missing_data: float) -> Cells:
    """What an estimation and a forecast both begin with."""
    cells = Cells.of(root, table, counted, missing_data)
    refuse_bad_cells(cells)
    return without_empty_alternatives(cells)


def audit(model: Model, table: Table) -> tuple[Model, Table, Floats]:
    """A model and a table with the same likelihood and finite data, and the units' weights."""
    if not model.log_likelihood.parameters:
        raise ModelError('There is no parameter to estimate in the log likelihood.')
    _check_structure(model.log_likelihood, table)
    weights = checked_weights(model.weight, table, model.missing_data)
    counted = np.repeat(weights > 0, table.lengths)
    cells = _checked_cells(model.log_likelihood, table, counted, model.missing_data)
    refuse_undefined_terms(cells)
    check_observations(cells)
    check_halton_sequences(cells, model.draw_types)
    cells = with_masked_results(cells)
    _check_person_level_variables(cells)
    return replace(model, log_likelihood=with_utility_differences(cells.root)), cells.table, weights


def audit_forecast(
    model: Model, table: Table, counted: Mask | None, by_row: bool = False
) -> tuple[Model, Table]:
    """The same for the ``outputs`` of a simulation, in which NaN and infinity are values.

    A unit that is not ``counted`` is never refused. A value that rests on its bad cells is NaN.
    """
    formulas, all_rows = model.log_likelihood.args, np.ones(table.rows, dtype=bool)
    _check_structure(model.log_likelihood, table)
    # A column that is merely passed on, an identifier say, keeps its cells.
    computed = graph.outputs(graph.ZERO if node.op == Op.COLUMN else node for node in formulas)
    rows = all_rows if counted is None else np.repeat(counted, table.lengths)
    cells = _checked_cells(computed, table, rows, model.missing_data)
    check_keys(cells)
    undefined = {
        node
        for node, relevant in cells.doubtful_results.items()
        if not np.isfinite(cells.table.values_of(node)[relevant]).all()
    }
    root = with_whole_quotients(cells.root, undefined)
    cells = with_masked_results(replace(cells, root=root, counted=all_rows))
    pairs = zip(formulas, cells.root.args, strict=True)
    root = graph.outputs(node if node.op == Op.COLUMN else clean for node, clean in pairs)
    if not by_row:
        _check_person_level_variables(replace(cells, root=root, counted=rows))
    return replace(model, log_likelihood=root), cells.table


def group_numbers(
    table: Table, column: str, weights: Floats, missing_data: float, role: str
) -> Integers:
    """For each unit with a weight, its value of the column as a number from 0."""
    values, counted = table.columns[column], np.repeat(weights > 0, table.lengths)
    for fault, rows in (
        (
            f'is NaN, infinite or the missing-data code {missing_data:g}',
            is_bad(values, missing_data),
        ),
        ('varies within a person', table.varies_within_units(values)),
    ):
        if (rows & counted).any():
            raise DataError(f'The {role} {column!r} {fault} in {table.locate(rows & counted)}.')
    numbers = np.zeros(table.units, dtype=np.intp)
    numbers[weights > 0] = np.unique(table.per_unit(values)[weights > 0], return_inverse=True)[1]
    return numbers


def cluster_numbers(table: Table, column: str, weights: Floats, missing_data: float) -> Integers:
    numbers = group_numbers(table, column, weights, missing_data, 'cluster')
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
    if Op.PANEL_SUM in root.kinds and table.starts is None:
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
    refuse_bad_cells(Cells.of(weight, table, np.ones(table.rows, dtype=bool), missing_data))
    weights = table.values_of(weight)
    for fault, rows in (
        ('is not a finite number', ~np.isfinite(weights)),
        ('is negative', weights < 0),
        ("differs from that of the person's first row", table.varies_within_units(weights)),
    ):
        if rows.any():
            name = describe(weight)
            raise DataError(f'The weight {name} {fault} in {table.locate(rows)}.')
    if not weights.any():
        raise DataError(f'The weight {describe(weight)} is 0 in every row.')
    return np.array(table.per_unit(weights))


def is_by_row(formulas: Node, table: Table) -> bool:
    """Whether some formula is about a row, given all its person's rows."""
    columns = {x for x in outside(formulas, Op.PANEL_SUM) if x.op == Op.COLUMN}
    is_conditional = any(
        all(Op.PANEL_SUM in x.kinds for x in ratio.args)
        for ratio in graph.find([formulas], Op.DIVIDE)
    )
    return is_conditional and any(
        table.varies_within_units(table.values_of(x)).any() for x in columns
    )


def _check_person_level_variables(cells: Cells) -> None:
    table = cells.table
    for node in outside(cells.root, Op.PANEL_SUM) if table.starts is not None else ():
        if node.op == Op.COLUMN:
            rows = table.varies_within_units(table.values_of(node)) & cells.counted
            if rows.any():
                raise ModelError(
                    f'The database is a panel and {node.payload!r} is used outside '
                    'PanelLikelihoodTrajectory, but it varies within a person in '
                    f'{table.locate(rows)}.'
                )
