"""A log likelihood as it was read, on the user's own cells: the run-time check's reference.

It is plain NumPy, one step for each node, with the textbook formula of each model. It shares
nothing with the audit, with the rewriting of the graph or with the kernels.

The axes are the variables of quadrature, the copies, the draws and the rows. All copies but the
first have their roundings changed at random, which shows how many digits the result has
(Vignes, 1993).
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.data.table import Table
from biogeme_star.graph import Node, Op
from biogeme_star.graph.numeric import Program, rule_of
from biogeme_star.graph.operations import product
from biogeme_star.graph.quadrature import normal_quadrature

_COPIES = np.arange(3.0)[:, None, None]
_DRAW_AXIS = -2
_ROUNDED = frozenset({Op.SUM, Op.PRODUCT, Op.EXP, Op.NORMAL_CDF})
# As a share of a variable's size: the fourth root of the precision suits second differences too.
_DIFFERENCE_STEP = 1e-4
# Biogeme's safe logarithm is a straight line below this.
_SAFE_LOG_BELOW = float(np.finfo(np.float64).eps)
_PROBABILITIES = graph.CHOICE_MODELS | graph.INTEGRALS | {Op.PANEL_SUM}

#: A number's sign and the logarithm of its size, which cannot underflow.
Logs = tuple[Any, Any]


def _stacked(values: Sequence[Any]) -> Floats:
    return np.array(np.broadcast_arrays(*values, _COPIES)[:-1])


def _log_sum(signs: Any, logs: Floats, axis: int) -> Logs:
    """Σ sign × exp(log) along the axis, which is kept."""
    logs = np.where(signs == 0, -np.inf, logs)
    peak = np.nan_to_num(logs.max(axis, keepdims=True), posinf=0, neginf=0)
    total = (signs * np.exp(logs - peak)).sum(axis, keepdims=True)
    return np.sign(total), np.log(np.abs(total)) + peak


def _log_sum_exp(logs: Sequence[Any]) -> Floats:
    return _log_sum(1, _stacked(logs), 0)[1][0]


def _log_choice(node: Node, values: Sequence[Any]) -> Floats:
    """P(i) = Σ_m y_im·G_m^(μ/μ_m - 1) / Σ_m G_m^(μ/μ_m), with G_m = Σ_j y_jm.

    Here y_jm = α_jm^(μ_m/μ)·exp(μ_m·V_j). A logit is one nest with μ_m = μ = 1.
    """
    formula, count = node.payload, len(node.payload.keys)
    scale = 1.0 if formula.scale is None else values[formula.scale]
    offered = [np.where(values[1 + count + j] != 0, values[1 + j], -np.inf) for j in range(count)]
    # Only differences matter, and large levels would round the result.
    highest, numerators, denominators = np.nan_to_num(reduce(np.fmax, offered)), [], []
    for nest in formula.nests or [graph.Nest(None, tuple((j, None) for j in range(count)))]:
        mu = scale if nest.parameter is None else values[nest.parameter]
        own: Any = -np.inf
        odds = [own]
        for j, at in nest.members:
            share = 1.0 if at is None else values[at]
            log_y = mu / scale * np.log(share) + mu * (offered[j] - highest)
            odds.append(np.where((values[1 + count + j] != 0) & (share != 0), log_y, -np.inf))
            own = np.where(values[0] == formula.keys[j], odds[-1], own)
        log_g = _log_sum_exp(odds)
        numerators.append(np.where(own == -np.inf, own, own + (scale / mu - 1) * log_g))
        denominators.append(scale / mu * log_g)
    chosen = _log_sum_exp(numerators)
    return np.where(chosen == -np.inf, chosen, chosen - _log_sum_exp(denominators))


def _ordered(node: Node, values: Sequence[Any], rounded: Callable[[Any], Any]) -> Any:
    (answer, index, *cuts), formula = values, node.payload
    if formula.enforce_order and cuts:
        gaps = np.logaddexp(0, np.diff(_stacked(cuts), axis=0))
        cuts = [cuts[0], *(cuts[0] + gap for gap in np.cumsum(gaps, axis=0))]
    cdf = special.expit if formula.cdf == Op.LOGISTIC else special.ndtr
    below = [0, *(rounded(cdf(cut - index)) for cut in cuts), 1]
    least = result = formula.least_probability
    for rank, code in enumerate(formula.keys):
        is_neutral = rank > len(cuts)
        own = 1 if is_neutral else np.clip(below[rank + 1] - below[rank], least, 1 - least)
        result = np.where(answer == code, own, result)
    return result


class _Scope:
    """The values of the nodes, given those of the leaves."""

    def __init__(
        self, table: Table, leaves: Mapping[Node, Any], rounded: Callable[[Any], Any], axes: int = 3
    ) -> None:
        self._table, self._leaves, self._rounded, self._axes = table, leaves, rounded, axes
        self._values, self._known_logs = dict(leaves), dict[Node, Logs]()

    def _binding(self, leaf: Node, value: Any, axes: int) -> '_Scope':
        return _Scope(self._table, {**self._leaves, leaf: value}, self._rounded, axes)

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._value(node)
        return self._values[node]

    def _value(self, node: Node) -> Any:
        if node.op == Op.LOG:
            return self._log(node)
        if node.op == Op.DERIVE:
            return self._difference(*node.args)
        if node.op in graph.INTEGRALS:
            sign, log = self._logs(node)
            return sign * np.exp(log)
        values = list(map(self.value, node.args))
        if node.op in graph.CHOICE_MODELS:
            return _log_choice(node, values)
        if node.op == Op.ORDERED:
            return _ordered(node, values, self._rounded)
        if node.op == Op.BOXCOX:
            return np.where(values[0] == 0, 0, special.boxcox(*values))
        if node.op == Op.PANEL_SUM:
            table, rows = self._table, values[0] + np.zeros(self._table.rows)
            firsts = table.first_rows(np.arange(table.units))
            return np.repeat(np.add.reduceat(rows, firsts, axis=-1), table.lengths, axis=-1)
        result = 0.0 if node.op == Op.SHIFT else rule_of(node)(*values)
        return self._rounded(result) if node.op in _ROUNDED else result

    def _log(self, node: Node) -> Any:
        (inner,) = node.args
        sign, log = self._logs(inner)
        exact = np.where(sign >= 0, log, np.nan)
        if node.payload is None or not inner.kinds.isdisjoint(_PROBABILITIES):
            return exact
        # In safe mode, a kernel may flatten the logarithm of a tiny number or keep it exact.
        value = self.value(inner)
        return np.where((_COPIES == 0) & (value < _SAFE_LOG_BELOW), rule_of(node)(value), exact)

    def _difference(self, function: Node, shift: Node) -> Any:
        """Each copy takes another step, so that the copies show this error too."""
        column = self._table.columns.get(shift.payload[1], np.zeros(0))
        sizes = np.abs(column[np.isfinite(column) & (column != 0)])
        step = _DIFFERENCE_STEP * (np.median(sizes) if sizes.size else 1) * (1 + _COPIES)
        above, below = (self._binding(shift, h, self._axes).value(function) for h in (step, -step))
        return (above - below) / (2 * step)

    def _logs(self, node: Node) -> Logs:
        if node not in self._known_logs:
            self._known_logs[node] = self._new_logs(node)
        return self._known_logs[node]

    def _new_logs(self, node: Node) -> Logs:
        op = None if node.is_data else node.op
        if op == Op.EXP:
            log = self.value(node.args[0]) + (self._rounded(1.0) - 1)
            return np.where(log == -np.inf, 0.0, 1.0), log
        if op == Op.PRODUCT:
            signs, logs = zip(*map(self._logs, node.args), strict=True)
            return (sign := product(*signs)), np.where(sign == 0, -np.inf, reduce(np.add, logs))
        if op == Op.DIVIDE and node.payload is None:
            above, below = map(self._logs, node.args)
            return above[0] / below[0], above[1] - below[1]
        if op in (Op.SUM, Op.WHEN, Op.SELECT):
            cases = (
                [(graph.ONE, arg) for arg in node.args] if op == Op.SUM else graph.branches(node)
            )
            taken = [np.where(self.value(test) != 0, self._logs(x)[0], 0) for test, x in cases]
            terms = _stacked([*taken, *(self._logs(term)[1] for _, term in cases)])
            sign, log = _log_sum(terms[: len(cases)], terms[len(cases) :], 0)
            return sign[0], log[0]
        if op in graph.INTEGRALS:
            return self._log_mean(node)
        value = self.value(node)
        return np.sign(value), np.log(np.abs(value))

    def _log_mean(self, node: Node) -> Logs:
        if node.op == Op.MONTE_CARLO:
            signs, logs = _stacked(self._logs(node.args[0]))
            logs = logs + np.log(self._leaves.get(Node(Op.DRAW), 1.0))
            return _log_sum(signs / logs.shape[_DRAW_AXIS], logs, _DRAW_AXIS)
        name, count = node.payload
        points, weights = (x.reshape(-1, *[1] * self._axes) for x in normal_quadrature(count))
        inner = self._binding(Node(Op.RANDOM_VARIABLE, payload=name), points, self._axes + 1)
        signs, logs = inner._logs(node.args[0])
        sign, log = _log_sum(signs * weights, logs + np.zeros_like(weights), 0)
        return sign[0], log[0]


class AsWritten:
    """``draws`` has each variable's draws, one unit a line, and under ``None`` any weights."""

    def __init__(self, root: Node, table: Table, draws: Mapping[str | None, Floats]) -> None:
        self._root, self._table = root, table
        data = graph.data_inputs([root])
        self._leaves = dict(zip(data, table.on_rows(Program(data), slice(None)), strict=True))
        for name, lines in draws.items():
            self._leaves[Node(Op.DRAW, payload=name)] = np.repeat(lines.T, table.lengths, axis=1)

    def __call__(self, parameters: Mapping[str, float], rounding: float) -> tuple[Floats, Floats]:
        """Each unit's value, and how far it moves if each step is off by about ``rounding``."""
        rng, table = np.random.default_rng(0), self._table

        def rounded(value: Any) -> Any:
            return value * (1 + rounding * (_COPIES > 0) * rng.standard_normal(_COPIES.shape))

        known = {graph.parameter(name): np.float64(x) for name, x in parameters.items()}
        with np.errstate(all='ignore'):
            by_row = _Scope(table, self._leaves | known, rounded).value(self._root)
            by_row = np.broadcast_to(by_row, (len(_COPIES), 1, table.rows))
            copies = by_row[:, 0, table.first_rows(np.arange(table.units))]
            return copies[0], np.abs(copies[1:] - copies[0]).max(axis=0)
