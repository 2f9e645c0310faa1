"""Evaluate graph nodes with NumPy, on whole columns at a time."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.host.formulas import apply_elementwise
from biogeme_star.model.graph import Node, column, find, postorder
from biogeme_star.model.problem import Table
from biogeme_star.threads import map_in_threads

_BLOCK_ROWS = 32_768
_BLOCK_CELLS = 2**22


def _indicator(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: np.asarray(test(*values), dtype=np.float64)


_RULES: dict[str, Callable[..., Any]] = {
    'sum': lambda *values: reduce(operator.add, values),
    'product': lambda *values: reduce(operator.mul, values),
    'divide': np.divide,
    'exp': np.exp,
    'log': np.log,
    'power': np.power,
    'minimum': np.minimum,
    'maximum': np.maximum,
    'truncate': np.trunc,
    'when': lambda condition, term: np.where(condition != 0, term, 0.0),
    '==': _indicator(np.equal),
    '!=': _indicator(np.not_equal),
    '<': _indicator(np.less),
    '<=': _indicator(np.less_equal),
    '>': _indicator(np.greater),
    '>=': _indicator(np.greater_equal),
    'and': _indicator(np.logical_and),
    'or': _indicator(np.logical_or),
}
_ALTERED_BY_SAFE_MODE = frozenset({'divide', 'exp', 'log', 'power', 'power_constant'})


def _apply(node: Node, values: list[Any], numerically_safe: bool) -> Any:
    if node.op == 'constant':
        return np.float64(node.payload)
    if node.op == 'belongs':
        return np.isin(values[0], node.payload).astype(np.float64)
    if node.op == 'select':
        cases = [np.trunc(values[0]) == code for code in node.payload.keys]
        return np.select(cases, values[1:], 0.0)
    # Safe mode is the host's definition, so data goes through the host's formulas.
    if not (numerically_safe and node.op in _ALTERED_BY_SAFE_MODE and node.is_data):
        if node.op == 'power_constant':
            return np.power(values[0], node.payload)
        if node.op in _RULES:
            return _RULES[node.op](*values)
    return apply_elementwise(node, values, numerically_safe)


class Program:
    """Some nodes in evaluation order. The caller supplies ``inputs`` and the leaves."""

    def __init__(
        self, outputs: Sequence[Node], numerically_safe: bool, inputs: Sequence[Node] = ()
    ) -> None:
        given = set(inputs)
        self._outputs = outputs
        self._numerically_safe = numerically_safe
        self._steps = [
            node
            for node in postorder(outputs, lambda node: node not in given)
            if node.op == 'constant' or (node.args and node not in given)
        ]

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self, known: Mapping[Node, Any]) -> list[Any]:
        """The outputs, each a scalar or an array that broadcasts with the known values."""
        values = dict(known)
        with np.errstate(all='ignore'):
            for node in self._steps:
                arguments = [values[arg] for arg in node.args]
                values[node] = _apply(node, arguments, self._numerically_safe)
        return [values[node] for node in self._outputs]


def tabulate(
    nodes: Sequence[Node], table: Table, numerically_safe: bool, threads: int = 1
) -> Floats:
    """Data nodes on every row, as an array of shape (nodes, rows)."""
    program = Program(nodes, numerically_safe)
    names = [node.payload for node in find(nodes, 'column')]
    sources = {column(name): table.columns[name] for name in names}
    result = np.empty((len(nodes), table.rows))
    size = int(np.clip(_BLOCK_CELLS // (len(program) + 1), 4096, _BLOCK_ROWS))

    def fill(start: int) -> None:
        rows = slice(start, start + size)
        outputs = program({node: values[rows] for node, values in sources.items()})
        for target, values in zip(result, outputs, strict=True):
            target[rows] = values

    list(map_in_threads(fill, range(0, table.rows, size), threads))
    return result


def values_of(node: Node, table: Table, numerically_safe: bool) -> Floats:
    """One data node on every row, without a copy where none is needed."""
    if node.op == 'column':
        return table.columns[node.payload]
    if node.op == 'constant':
        return np.broadcast_to(node.payload, table.rows)
    return tabulate([node], table, numerically_safe)[0]
