"""Turn a model's graph into a circuit. Data and linear indices become its inputs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from biogeme_star import graph
from biogeme_star.data.problem import Problem
from biogeme_star.errors import NotApplicable
from biogeme_star.graph import Node
from biogeme_star.graph.formulas import spelt_out
from biogeme_star.graph.linear import Form, coefficients
from biogeme_star.graph.log_domain import LOWEST_PEAK, in_log_domain
from biogeme_star.kernels.engine.calculus import Gradient, Gradients
from biogeme_star.kernels.engine.circuit import (
    BY_DRAW,
    DRAW,
    PARAMETERS,
    ROW,
    SCALAR,
    SHIFTS,
    UNIT,
    Circuit,
    Value,
)
from biogeme_star.kernels.quadrature import normal_quadrature

#: The input for the weights of points. It is 1 for the draws themselves.
DRAW_WEIGHTS = 'draw weights'


def _sign(c: Circuit, x: Value) -> Value:
    return c.subtract(c.apply('less', c.zero, x), c.apply('less', x, c.zero))


def _quotient(c: Circuit, a: Value, b: Value) -> Value:
    """The circuit's product with 0 is 0, but 0/0 and 0/NaN are NaN."""
    reciprocal = c.apply('reciprocal', b)
    if c.number(a):
        return c.multiply(a, reciprocal)
    is_nonzero = c.apply('less', c.zero, c.multiply(_sign(c, b), b))
    undefined = c.where(is_nonzero, c.zero, c.constant(np.nan))
    return c.add([c.multiply(a, reciprocal), c.multiply(c.apply('equal', a, c.zero), undefined)])


def _or_else(c: Circuit, peak: Value, of_zeros: Value) -> Value:
    """Where all the mantissas are 0, their slopes still need a scale."""
    has_term = c.apply('less', c.constant(LOWEST_PEAK), peak)
    return c.where(has_term, peak, c.apply('minimum', of_zeros, c.constant(-LOWEST_PEAK)))


def _peak(c: Circuit, *args: Value) -> Value:
    pairs = zip(args, args[len(args) // 2 :], strict=False)
    terms = sorted(pairs, key=lambda term: c.levels[term[1]])
    peak = of_zeros = lowest = c.constant(LOWEST_PEAK)
    for mantissa, exponent in terms:
        if c.number(mantissa):
            peak = c.apply('max', exponent, peak)
        else:
            peak = c.apply('max_if', mantissa, exponent, peak)
        if c.depends[mantissa]:
            of_zeros = c.apply('max', exponent, of_zeros)
    has_term = any(c.number(mantissa) for mantissa, _ in terms)
    return peak if has_term or of_zeros == lowest else _or_else(c, peak, of_zeros)


def _same(op: str) -> Callable[..., Value]:
    return lambda c, *args: c.apply(op, *args)


_RULES: dict[str, Callable[..., Value]] = {
    op: _same(op)
    for op in (
        'exp',
        'exp_below',
        'log',
        'power',
        'sin',
        'cos',
        'normal_cdf',
        'logistic',
        'truncate',
        'minimum',
        'maximum',
    )
} | {
    'divide': _quotient,
    'whole': lambda c, x: x,
    'where': Circuit.where,
    'sign': _sign,
    'log_abs': lambda c, x: c.apply('log', c.multiply(_sign(c, x), x)),
    'peak': _peak,
    '==': _same('equal'),
    '!=': lambda c, a, b: c.subtract(c.one, c.apply('equal', a, b)),
    '<': _same('less'),
    '<=': _same('less_equal'),
    '>': lambda c, a, b: c.apply('less', b, a),
    '>=': lambda c, a, b: c.apply('less_equal', b, a),
    'and': lambda c, a, b: c.multiply(c.is_nonzero(a), c.is_nonzero(b)),
    'or': lambda c, a, b: c.apply('max', c.is_nonzero(a), c.is_nonzero(b)),
    'panel_sum': Circuit.sum_rows,
}


def on_one_axis(root: Node) -> tuple[Node, int | None]:
    """``root`` with one axis of draws or quadrature points, and the number of the latter.

    Any other ``IntegrateNormal`` is written out as a sum.
    """
    rules = [node.payload for node in graph.find([root], *graph.OVER_DRAWS)]
    points = rules[0][1] if rules and None not in rules else None

    def change(node: Node) -> Node:
        (inner,), (name, count) = node.args, node.payload
        if count == points and 'integrate' not in inner.kinds:
            return node
        variable = Node('random_variable', payload=name)
        return graph.add(
            *(
                graph.multiply(
                    graph.constant(w), graph.rewrite(inner, {variable: graph.constant(x)})
                )
                for x, w in zip(*normal_quadrature(count), strict=True)
            )
        )

    return graph.transform(root, ['integrate'], change), points


class Translation:
    """Inputs are named by nodes of the graph. A linear index is named by its number."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._forms = problem, problem.model.forms
        self.circuit = Circuit()
        #: The level of the indices: the row, which is the unit outside a panel.
        self.row_level = UNIT if problem.table.starts is None else ROW
        #: Each index's coefficients by parameter, and the same in the circuit.
        self.indices: list[Mapping[str, Node]] = []
        self.index_gradients: dict[Value, Gradient] = {}
        self._index_values: dict[frozenset[tuple[str, Node]], Value] = {}
        self._values: dict[Node, Value] = {}
        self._varies: dict[Node, bool] = {}

        root, self.quadrature_points = on_one_axis(problem.model.log_likelihood)
        # In a panel that needs no other index, means share their random coefficients' derivatives.
        self._indexes_means = self.row_level != ROW or any(
            self._needs_index(self._forms[utility], for_means=False)
            for choice in graph.find([root], *graph.CHOICE_MODELS)
            for utility in graph.utilities(choice)
        )
        root = in_log_domain(root)
        self.roots = list(map(self._value, root.args if root.op == 'outputs' else [root]))

    def _level(self, data: Node) -> int:
        if 'column' not in data.kinds:
            return SCALAR
        if self.row_level == ROW and any(map(self._varies_by_row, graph.find([data], 'column'))):
            return ROW
        return UNIT

    def _varies_by_row(self, column: Node) -> bool:
        if column not in self._varies:
            table = self._problem.table
            values = table.columns[column.payload]
            counted = np.repeat(self._problem.weights > 0, table.lengths)
            self._varies[column] = bool((table.varies_within_units(values) & counted).any())
        return self._varies[column]

    def _value(self, node: Node) -> Value:
        value = self._values.get(node)
        if value is None:
            value = self._values[node] = self._translate(node)
        return value

    def _translate(self, node: Node) -> Value:
        c = self.circuit
        if node.op == 'constant':
            return c.constant(node.payload)
        if node.is_data:
            return c.input(node, self._level(node))
        if not node.args:
            depends = {'parameter': PARAMETERS, 'shift': SHIFTS}.get(node.op, 0)
            return c.input(node, DRAW if node.is_random else SCALAR, depends)
        if self._forms[node].keys() != {node}:
            return self._linear(node)
        if node.op == 'product':
            return reduce(c.multiply, map(self._value, node.args))
        if node.op in ('when', 'select'):
            cases = graph.branches(node)
            return c.add([c.multiply(self._indicator(if_), self._value(x)) for if_, x in cases])
        if node.op in graph.OVER_DRAWS:
            return self._integral(node)
        if node.op == 'derive':
            function, shift = map(self._value, node.args)
            return Gradients(c, SHIFTS, {}, {})[function].get(shift, c.zero)
        if node.op == 'belongs':
            x = self._value(node.args[0])
            return c.add([c.apply('equal', x, c.constant(code)) for code in node.payload])
        if (simpler := spelt_out(node)) is not None:
            return self._value(simpler)
        if node.op not in _RULES:
            raise NotApplicable(f'only Biogeme has a formula for {node.payload.template}')
        return _RULES[node.op](c, *map(self._value, node.args))

    def _indicator(self, condition: Node) -> Value:
        if condition.op in graph.CONDITIONS:
            return self._value(condition)
        return self._value(Node('!=', (condition, graph.ZERO)))

    def _needs_index(self, form: Form, for_means: bool) -> bool:
        own = list(coefficients(form).values())
        random = {data for factor, data in form.items() if factor.is_random}
        counted = [data for data in own if for_means or data not in random]
        return len(counted) > 1 and max(map(self._level, own)) == self.row_level

    def _linear(self, node: Node) -> Value:
        c, form = self.circuit, self._forms[node]
        terms = []
        if self._needs_index(form, self._indexes_means):
            terms.append(self._index(coefficients(form)))
            form = {factor: data for factor, data in form.items() if factor.op != 'parameter'}
        # A random coefficient is put together once, for all its rows and alternatives.
        by_data = defaultdict(list)
        for factor, data in form.items():
            by_data[data].append(self._value(factor))
        terms += [
            c.multiply(self._value(data), c.add(factors)) for data, factors in by_data.items()
        ]
        return c.add(terms)

    def _index(self, linear: Mapping[str, Node]) -> Value:
        key = frozenset(linear.items())
        if key not in self._index_values:
            index = self.circuit.input(len(self.indices), self.row_level, PARAMETERS)
            self._index_values[key] = index
            self.indices.append(linear)
            self.index_gradients[index] = {
                self._value(graph.parameter(name)): self._value(data)
                for name, data in linear.items()
            }
        return self._index_values[key]

    def _integral(self, node: Node) -> Value:
        c, integrand = self.circuit, self._value(node.args[0])
        if node.op in ('scaled_mean', 'draw_peak'):
            exponent, lowest = self._value(node.args[1]), c.constant(LOWEST_PEAK)

            def highest(value: Value) -> Value:
                value = c.apply('max_draws', value) if c.levels[value] & BY_DRAW else value
                return c.apply('max', value, lowest)

            peak = highest(c.where(integrand, exponent, lowest))
            peak = _or_else(c, peak, highest(exponent)) if c.depends[integrand] else peak
            if node.op == 'draw_peak':
                return peak
            integrand = c.multiply(integrand, c.apply('exp_below', exponent, peak))
        if node.payload is None:
            share = c.apply('reciprocal', c.input('draws', SCALAR))
            weight = c.multiply(share, c.input(DRAW_WEIGHTS, DRAW))
        else:
            weight = c.input('quadrature weights', DRAW)
        return c.sum_draws(c.multiply(weight, integrand))
