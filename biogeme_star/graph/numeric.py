"""Evaluate data expressions with NumPy, operation by operation in the written order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from biogeme_star.graph import CONDITIONS, SAFE, Node, Op, column, postorder
from biogeme_star.graph.formulas import spelt_out


def _select(codes: Sequence[float], key: Any, *terms: Any) -> Any:
    result = np.zeros(np.broadcast_shapes(np.shape(key), *{np.shape(term) for term in terms}))
    whole = np.trunc(key)
    for code, term in zip(codes, terms, strict=True):
        np.copyto(result, term, where=whole == code)
    return result


def rule_of(node: Node) -> Callable[..., Any]:
    """The function from the values of a node's arguments to its own."""
    if node.op == Op.CONSTANT:
        return lambda: np.float64(node.payload)
    if node.op == Op.BELONGS:
        return lambda values: np.asarray(np.isin(values, node.payload), dtype=np.float64)
    if node.op == Op.SELECT:
        return lambda *values: _select(node.payload.keys, *values)
    if (function := node.op.function) is not None and node.payload != SAFE:
        if node.op in CONDITIONS:
            return lambda *values: np.asarray(function(*values), dtype=np.float64)
        return function
    # A formula would merge an argument that is a sum or a product into its own.
    operands = tuple(
        arg if arg.op == Op.CONSTANT else column(f'operand {k}') for k, arg in enumerate(node.args)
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
        self.columns = [node for node in order if node.op == Op.COLUMN and node not in given]
        last_use = {arg: node for node in order if node not in given for arg in node.args}
        positions = defaultdict(list)
        for position, node in enumerate(outputs):
            positions[node].append(position)
        self._steps = []
        for node in order:
            args = () if node in given else node.args
            rule = rule_of(node) if args or node.op == Op.CONSTANT else None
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
