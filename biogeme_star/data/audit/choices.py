"""Check that the model allows what was observed: known codes, and available choices."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Mask
from biogeme_star.data.audit.cells import Cells, list_codes
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.printing import describe


def _any(masks: Iterable[Mask]) -> Mask:
    return reduce(np.logical_or, masks, np.zeros(1, dtype=bool))


def _all(masks: Iterable[Mask]) -> Mask:
    return reduce(np.logical_and, masks)


def _unknown(node: Node, table: Table) -> Mask:
    values = table.values_of(node.args[0])
    return ~np.isin(np.trunc(values) if node.op == Op.SELECT else values, node.payload.keys)


def _unavailable(node: Node, table: Table) -> Mask:
    choices = table.values_of(node.args[0])
    return _any(
        (choices == code) & (table.values_of(available) == 0)
        for code, available in zip(node.payload.keys, graph.availabilities(node), strict=True)
        if available is not graph.ONE and available.is_data
    )


def _zeros(table: Table) -> Callable[[Node, bool], Mask]:
    """A function for the rows in which a node is 0 whatever the parameters, or the log of 0."""

    @cache
    def is_zero(node: Node, in_logs: bool) -> Mask:
        args = node.args
        if in_logs and node.kinds.isdisjoint({Op.LOG, *graph.CHOICE_MODELS}):
            return _any([])
        if node.op in graph.CHOICE_MODELS and in_logs and args[0].is_data:
            return _unknown(node, table) | _unavailable(node, table)
        if node.is_data:
            return table.values_of(node) == (-np.inf if in_logs else 0)
        if node.op in (Op.LOG, Op.EXP) and in_logs == (node.op == Op.LOG):
            return is_zero(args[0], not in_logs)
        if node.op == Op.SUM:
            return (_any if in_logs else _all)(is_zero(arg, in_logs) for arg in args)
        if node.op == Op.PRODUCT and not in_logs:
            return _any(is_zero(arg, False) for arg in args)
        if node.op == Op.PRODUCT and len(others := [a for a in args if not a.is_data]) == 1:
            factor, zero = graph.multiply(*(a for a in args if a.is_data)), is_zero(others[0], True)
            return zero & (table.values_of(factor) > 0) if zero.any() else zero
        if node.op in (Op.WHEN, Op.SELECT) and args[0].is_data:
            cases = [(table.values_of(test) != 0, term) for test, term in graph.branches(node)]
            zero = _any(taken & is_zero(term, in_logs) for taken, term in cases)
            return zero if in_logs else zero | ~_any(taken for taken, _ in cases)
        if node.op == Op.PANEL_SUM and in_logs:
            return table.any_in_unit(np.broadcast_to(is_zero(args[0], True), table.rows))
        if node.op in (Op.DIVIDE, *graph.INTEGRALS):
            return is_zero(args[0], in_logs)
        return _any([])

    return is_zero


def without_empty_alternatives(cells: Cells) -> Cells:
    """An alternative whose utility adds the log of 0, a size say, becomes unavailable there."""
    is_zero, columns = _zeros(cells.table), dict(cells.table.columns)

    @cache
    def is_filled(utility: Node) -> Node:
        if not (empty := is_zero(utility, True)).any():
            return graph.ONE
        name = f'alternative {len(columns)} is not empty'
        columns[name] = np.broadcast_to(~empty, cells.table.rows).astype(np.float64)
        return graph.column(name)

    def change(node: Node) -> Node:
        utilities = graph.utilities(node)
        available = map(graph.when, map(is_filled, utilities), graph.availabilities(node))
        return graph.with_alternatives(node, utilities, list(available))

    root = graph.transform(cells.root, graph.CHOICE_MODELS, change)
    return replace(cells, root=root, table=cells.table.with_columns(columns))


def _refuse_codes(node: Node, rows: Mask, table: Table) -> None:
    if rows.any():
        raise DataError(
            f'{describe(node.args[0])} is {list_codes(table.values_of(node.args[0])[rows])} '
            f'in {table.locate(rows)}, which is not among the alternatives '
            f'of the model ({list_codes(np.array(node.payload.keys))}).'
        )


def check_observations(cells: Cells) -> None:
    table, root = cells.table, cells.root
    keyed = [node for node in graph.find([root], *graph.KEYED) if node.args[0].is_data]
    unknown = {node: _unknown(node, table) for node in keyed}
    unavailable = {
        node: _unavailable(node, table) for node in keyed if node.op in graph.CHOICE_MODELS
    }
    suspects = [
        node for node in keyed if unknown[node].any() or unavailable.get(node, _any([])).any()
    ]
    if not suspects:
        return
    relevant = cells.relevant(set(suspects))
    # A latent class may rule out a choice, as long as the likelihood as a whole does not.
    impossible = _zeros(table)(root, True)
    for node in suspects:
        fatal = relevant[node] & (impossible if node in unavailable else True)
        _refuse_codes(node, unknown[node] & fatal, table)
    for node in suspects:
        if node in unavailable and (rows := unavailable[node] & relevant[node] & impossible).any():
            raise DataError(
                f'The chosen alternative ({describe(node.args[0])} = '
                f'{list_codes(table.values_of(node.args[0])[rows])}) is not available in '
                f'{table.locate(rows)}.'
            )


def check_keys(cells: Cells) -> None:
    """For a forecast. There, a choice that is no alternative simply has the probability 0."""
    for node in graph.find([cells.root], Op.SELECT):
        if node.args[0].is_data and (rows := _unknown(node, cells.table)).any():
            _refuse_codes(node, rows & cells.relevant({node})[node], cells.table)
