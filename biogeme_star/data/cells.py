"""Refuse bad cells and undefined terms that count, and defuse those that do not."""

from dataclasses import dataclass, replace

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.relevance import relevant_rows, tests_for_missing
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError
from biogeme_star.graph import Node

_CAN_FAIL = ('log', 'logzero', 'divide', 'exp', 'power', 'power_constant', 'boxcox', 'foreign')


def list_codes(values: Floats) -> str:
    return ', '.join(f'{code:g}' for code in np.unique(values)[:10])


@dataclass(frozen=True)
class Cells:
    """An expression on a table."""

    root: Node
    table: Table
    #: The rows with a positive weight.
    counted: Mask
    missing_data: float

    def relevant(self, nodes: set[Node]) -> dict[Node, Mask]:
        return relevant_rows(
            self.root, nodes, self.counted, self.table.values_of, self.missing_data
        )

    def changed(self, replacements: dict[Node, Node], columns: dict[str, Floats]) -> 'Cells':
        root = graph.rewrite(self.root, replacements)
        return replace(self, root=root, table=self.table.with_columns(columns))


def without_bad_cells(cells: Cells) -> Cells:
    """Cells that are missing, or huge and of no account, take an ordinary value instead."""
    missing, table = cells.missing_data, cells.table
    suspects = {}
    for node in graph.find([cells.root], 'column'):
        values = table.columns[node.payload]
        if not -abs(missing) < values.min() <= values.max() < abs(missing):
            suspects[node] = values
    relevant = cells.relevant(set(suspects)) if suspects else {}
    replacements, columns = {}, {}
    for node, values in suspects.items():
        bad = ~np.isfinite(values) | (values == missing)
        harmful = bad & relevant[node]
        if harmful.any():
            found = list_codes(values[harmful]).replace('nan', 'NaN')
            coded = (values[harmful] == missing).any()
            remedy = f' If {missing:g} is a real value, give BIOGEME another missing_data=.' * int(
                coded
            )
            raise DataError(
                f'The column {node.payload!r} holds {found} in {table.locate(harmful)} '
                f'where the model needs it ({missing:g} is the code for missing data). '
                f'Correct these cells or remove the rows.{remedy}'
            )
        usable = values[relevant[node]]
        bad |= np.abs(values) > np.abs(usable).max(initial=abs(missing))
        if bad.any():
            name = f'{node.payload} (without missing values)'
            columns[name] = np.where(bad, _stand_ins(values, relevant[node], table), values)
            replacements[node] = graph.column(name)
    if not replacements:
        return cells
    for node in graph.postorder([cells.root]):
        if tests_for_missing(node, missing):
            replacements[node] = node
        elif node.op in graph.KEYED and missing in node.payload.keys:
            others = [graph.rewrite(arg, replacements) for arg in node.args[1:]]
            replacements[node] = Node(node.op, (node.args[0], *others), node.payload)
    return cells.changed(replacements, columns)


def _stand_ins(values: Floats, usable: Mask, table: Table) -> Floats:
    """For each row, a usable value: one of the same person's, so that a trait stays constant."""
    by_unit = np.full(table.units, values[usable][0] if usable.any() else 1.0)
    by_unit[np.repeat(np.arange(table.units), table.lengths)[usable]] = values[usable]
    return np.repeat(by_unit, table.lengths)


def without_undefined_terms(cells: Cells) -> Cells:
    table, undefined = cells.table, {}
    for node in graph.find([cells.root], *_CAN_FAIL):
        by_a_number = node.op == 'divide' and node.args[1].op == 'constant'
        if node.is_data and not (by_a_number and node.args[1] is not graph.ZERO):
            rows = ~np.isfinite(table.values_of(node))
            if rows.any():
                undefined[node] = rows
    if not undefined:
        return cells
    relevant = cells.relevant(set(undefined))
    replacements: dict[Node, Node] = {}
    columns = {}
    for number, (node, rows) in enumerate(undefined.items()):
        name = f'term {number} is defined or needed'
        columns[name] = (~rows | relevant[node]).astype(np.float64)
        replacements[node] = graph.when(graph.column(name), graph.rewrite(node, replacements))
    defused = cells.changed(replacements, columns)
    # An infinite term is fine if it is absorbed, as in max(log(x), -5).
    spoilt = np.zeros(table.rows, dtype=bool)
    for node in graph.data_inputs([defused.root]):
        spoilt |= ~np.isfinite(defused.table.values_of(node))
    for node, rows in undefined.items():
        harmful = rows & relevant[node] & spoilt
        if harmful.any():
            raise DataError(
                f'{graph.describe(node)} is not a finite number in '
                f'{table.locate(harmful)} where the model needs it.'
            )
    return defused
