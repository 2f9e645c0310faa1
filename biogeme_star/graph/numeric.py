"""Evaluate data expressions with NumPy, operation by operation in the written order."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from biogeme_star.graph import SAFE, Node, column, postorder
from biogeme_star.graph.formulas import spelt_out
from biogeme_star.graph.log_domain import LOWEST_PEAK


def _indicator(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: np.asarray(test(*values), dtype=np.float64)


def product(*factors: Any) -> Any:
    """0 where a factor is 0, even if another is undefined."""
    result = reduce(operator.mul, factors)
    if np.isnan(np.min(result)):
        return np.where(reduce(np.logical_or, [x == 0 for x in factors]), 0.0, result)
    return result


def _peak(*values: Any) -> Any:
    peak: Any = LOWEST_PEAK
    for mantissa, exponent in zip(values, values[len(values) // 2 :], strict=False):
        peak = np.where(mantissa != 0, np.maximum(exponent, peak), peak)
    return peak


_RULES: dict[str, Callable[..., Any]] = {
    'sum': lambda *values: reduce(operator.add, values),
    'product': product,
    'whole': lambda x: x,
    'divide': np.divide,
    'exp': np.exp,
    'expm1': np.expm1,
    'exp_below': lambda x, peak: np.exp(x - peak),
    'log': np.log,
    'log_abs': lambda x: np.log(np.abs(x)),
    'power': operator.pow,
    'power_constant': operator.pow,
    'sin': np.sin,
    'cos': np.cos,
    'normal_cdf': ndtr,
    'logistic': expit,
    'sign': np.sign,
    'minimum': np.minimum,
    'maximum': np.maximum,
    'peak': _peak,
    'truncate': np.trunc,
    'when': lambda condition, term: np.where(condition != 0, term, 0.0),
    'where': lambda condition, yes, no: np.where(condition != 0, yes, no),
    '==': _indicator(np.equal),
    '!=': _indicator(np.not_equal),
    '<': _indicator(np.less),
    '<=': _indicator(np.less_equal),
    '>': _indicator(np.greater),
    '>=': _indicator(np.greater_equal),
    'and': _indicator(np.logical_and),
    'or': _indicator(np.logical_or),
}


def _is_elementary(node: Node) -> bool:
    """Whether NumPy has the operation as it stands."""
    return node.op in ('constant', 'belongs', 'select') or (
        node.op in _RULES and node.payload != SAFE
    )


def _select(codes: Sequence[float], key: Any, *terms: Any) -> Any:
    result = np.zeros(np.broadcast_shapes(np.shape(key), *{np.shape(term) for term in terms}))
    whole = np.trunc(key)
    for code, term in zip(codes, terms, strict=True):
        np.copyto(result, term, where=whole == code)
    return result


def rule_of(node: Node) -> Callable[..., Any]:
    """The function from the values of a node's arguments to its own."""
    if node.op == 'constant':
        return lambda: np.float64(node.payload)
    if node.op == 'belongs':
        return _indicator(lambda values: np.isin(values, node.payload))
    if node.op == 'select':
        return lambda *values: _select(node.payload.keys, *values)
    if _is_elementary(node):
        return _RULES[node.op]
    # A formula would merge an argument that is a sum or a product into its own.
    operands = tuple(
        arg if arg.op == 'constant' else column(f'operand {k}') for k, arg in enumerate(node.args)
    )
    simpler = spelt_out(Node(node.op, operands, node.payload))
    if simpler is None:
        return lambda *values: node.payload.template.on_arrays(values)
    program = Program([simpler], operands)
    return lambda *values: program(dict(zip(operands, values, strict=True)))[0]


class Program:
    """Some nodes in evaluation order. The caller supplies ``inputs`` and the leaves."""

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node] = ()) -> None:
        given = set(inputs)
        order = postorder(outputs, lambda node: node not in given)
        self.outputs = outputs
        self.columns = [node for node in order if node.op == 'column' and node not in given]
        last_use = {arg: node for node in order if node not in given for arg in node.args}
        positions = defaultdict(list)
        for position, node in enumerate(outputs):
            positions[node].append(position)
        self._steps = []
        for node in order:
            args = () if node in given else node.args
            rule = rule_of(node) if args or node.op == 'constant' else None
            spent = [arg for arg in {*args, node} if last_use.get(arg, node) is node]
            self._steps.append((node, rule, positions.get(node, []), spent))

    def results(self, known: Mapping[Node, Any]) -> Iterator[tuple[int, Any]]:
        """Each output after its position, as soon as it is ready. Few arrays are alive at once."""
        values = dict(known)
        for node, rule, positions, spent in self._steps:
            if rule is not None:
                values[node] = rule(*[values[arg] for arg in node.args])
            for position in positions:
                yield position, values[node]
            for arg in spent:
                del values[arg]

    def __call__(self, known: Mapping[Node, Any]) -> list[Any]:
        """The outputs, each a scalar or an array that broadcasts with the known values."""
        with np.errstate(all='ignore'):
            results = dict(self.results(known))
        return [results[position] for position in range(len(results))]
