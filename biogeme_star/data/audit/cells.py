"""Refuse the bad cells and undefined terms that count, and mask the results that do not.

An expression on data is always worked out from the user's own cells.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.audit.relevance import Relevance
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.printing import describe


def list_codes(values: Floats) -> str:
    return ', '.join(f'{code:g}' for code in np.unique(values)[:10])


def is_bad(values: Floats, missing_data: float) -> Mask:
    return ~np.isfinite(values) | (values == missing_data)


def is_ordinary(values: Floats, missing_data: float) -> bool:
    """Whether all the cells are numbers, and smaller than the code for missing data."""
    return bool(-abs(missing_data) < values.min() <= values.max() < abs(missing_data))


@dataclass(frozen=True)
class Cells:
    """An expression on a table."""

    root: Node
    table: Table
    #: The rows with a positive weight.
    counted: Mask
    missing_data: float
    #: For each column that has bad or huge cells, the bad ones.
    suspects: dict[Node, Mask]

    @classmethod
    def of(cls, root: Node, table: Table, counted: Mask, missing_data: float) -> 'Cells':
        columns = {node: table.columns[node.payload] for node in graph.find([root], Op.COLUMN)}
        suspects = {
            node: is_bad(values, missing_data)
            for node, values in columns.items()
            if not is_ordinary(values, missing_data)
        }
        return cls(root, table, counted, missing_data, suspects)

    @cached_property
    def bad(self) -> dict[Node, Mask]:
        return {node: rows for node, rows in self.suspects.items() if rows.any()}

    @cached_property
    def relevance(self) -> Relevance:
        return Relevance(self.table.values_of, self.missing_data, self.bad)

    def relevant(self, nodes: set[Node], for_cells: bool = True) -> dict[Node, Mask]:
        return self.relevance.rows(self.root, nodes, self.counted, for_cells) if nodes else {}

    @cached_property
    def doubtful_results(self) -> dict[Node, Mask]:
        """The data inputs that have a suspect column or are not finite, and where each counts."""
        suspect, fallible = set(self.suspects), set[Node]()
        for node in graph.postorder([self.root]):
            if not suspect.isdisjoint(node.args):
                suspect.add(node)
            if _can_fail(node) or not fallible.isdisjoint(node.args):
                fallible.add(node)
        doubtful = [
            node
            for node in graph.data_inputs([self.root])
            if node in suspect
            or (node in fallible and not np.isfinite(self.table.values_of(node)).all())
        ]
        relevant = self.relevant(set(doubtful), for_cells=False)
        return {node: relevant[node] for node in doubtful}


def _can_fail(node: Node) -> bool:
    if node.op == Op.DIVIDE and node.args[1].op == Op.CONSTANT:
        return node.args[1] is graph.ZERO
    return node.op in graph.CAN_FAIL


def refuse_bad_cells(cells: Cells) -> None:
    missing, table, relevant = cells.missing_data, cells.table, cells.relevant(set(cells.bad))
    for node, bad in cells.bad.items():
        if (harmful := bad & relevant[node]).any():
            values = table.columns[node.payload][harmful]
            remedy = f' If {missing:g} is a real value, give BIOGEME another missing_data=.'
            raise DataError(
                f'The column {node.payload!r} holds {list_codes(values).replace("nan", "NaN")} in '
                f'{table.locate(harmful)} where the model needs it ({missing:g} is the code for '
                'missing data). Correct these cells or remove the rows.'
                + remedy
                * bool((values == missing).any())
            )


def refuse_undefined_terms(cells: Cells) -> None:
    """Only a result is refused: an infinite term may be absorbed, as in max(log(x), -5)."""
    table = cells.table
    for result, relevant in cells.doubtful_results.items():
        spoilt = relevant & ~np.isfinite(table.values_of(result))
        terms = [*graph.find([result], *graph.CAN_FAIL), result] if spoilt.any() else []
        for term in terms:
            rows = cells.relevance.rows(result, {term}, spoilt)[term]
            if (harmful := rows & ~np.isfinite(table.values_of(term))).any():
                raise DataError(
                    f'{describe(term)} is not a finite number in '
                    f'{table.locate(harmful)} where the model needs it.'
                )


def _stand_ins(values: Floats, usable: Mask, table: Table) -> Floats:
    """For each row, a usable value: one of the same person's, so that a trait stays constant."""
    by_unit = np.full(table.units, values[usable][0] if usable.any() else 1.0)
    by_unit[np.repeat(np.arange(table.units), table.lengths)[usable]] = values[usable]
    return np.repeat(by_unit, table.lengths)


def with_masked_results(cells: Cells) -> Cells:
    """Where a data input does not count, an ordinary value replaces a NaN or a huge result.

    The kernels multiply such a result by 0, in BLAS too. A result of 0 is never replaced, so
    whatever switches a term off still does. One that counts and rests on a bad cell becomes NaN.
    """
    table, masked, columns = cells.table, {}, dict[str, Floats]()
    needed = cache(lambda: cells.relevant(set(cells.doubtful_results)))
    for node, relevant in cells.doubtful_results.items():
        values, unknown = table.values_of(node), cells.relevance.unknown(node)
        usable = relevant & np.isfinite(values)
        largest = np.abs(values[usable]).max(initial=0)
        unused = ~relevant & ~(np.abs(values) <= largest)
        unknown = relevant & (False if unknown is None else unknown)
        if unknown.any():
            # A key may have a case for the missing-data code.
            unknown &= needed()[node]
        if unused.any() or unknown.any():
            name = f'{describe(node)} (masked result {len(columns) + 1})'
            ordinary = np.where(unused, _stand_ins(values, usable, table), values)
            columns[name], masked[node] = np.where(unknown, np.nan, ordinary), graph.column(name)
    if not masked:
        return cells
    root = graph.with_data_inputs(cells.root, masked)
    return replace(cells, root=root, table=table.with_columns(columns))
