"""Turn a model's graph into a circuit. Data and linear indices become its inputs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from biogeme_star import graph
from biogeme_star.data.problem import Problem
from biogeme_star.engine.calculus import Gradient, Gradients
from biogeme_star.engine.circuit import (
    BY_DRAW,
    DRAW,
    ROW,
    SCALAR,
    SHIFTS,
    UNIT,
    Circuit,
    Source,
    Value,
)
from biogeme_star.errors import NotApplicable
from biogeme_star.graph import Node, Op
from biogeme_star.graph.formulas import spelt_out
from biogeme_star.graph.linear import Form, coefficients
from biogeme_star.graph.log_domain import in_log_domain
from biogeme_star.graph.operations import LOWEST_PEAK
from biogeme_star.graph.quadrature import normal_quadrature

# In a panel without draws, the engine's own Hessian is two to four times as quick as the chain rule
# through an index of up to this many parameters (many_classes and written_out_draws).
_MOST_WITHOUT_INDEX = 6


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


# The circuit knows these by the same names.
_SAME = {Op.EXP, Op.EXP_BELOW, Op.LOG, Op.POWER, Op.SIN, Op.COS, Op.NORMAL_CDF, Op.LOGISTIC}
_SAME |= {Op.TRUNCATE, Op.MINIMUM, Op.MAXIMUM, Op.EQUAL, Op.LESS, Op.LESS_EQUAL}
_RULES: dict[Op, Callable[..., Value]] = {op: _same(op.name.lower()) for op in _SAME} | {
    Op.DIVIDE: _quotient,
    Op.WHOLE: lambda c, x: x,
    Op.WHERE: Circuit.where,
    Op.SIGN: _sign,
    Op.LOG_ABS: lambda c, x: c.apply('log', c.multiply(_sign(c, x), x)),
    Op.PEAK: _peak,
    Op.NOT_EQUAL: lambda c, a, b: c.subtract(c.one, c.apply('equal', a, b)),
    Op.GREATER: lambda c, a, b: c.apply('less', b, a),
    Op.GREATER_EQUAL: lambda c, a, b: c.apply('less_equal', b, a),
    Op.AND: lambda c, a, b: c.multiply(c.is_nonzero(a), c.is_nonzero(b)),
    Op.OR: lambda c, a, b: c.apply('max', c.is_nonzero(a), c.is_nonzero(b)),
    Op.PANEL_SUM: Circuit.sum_rows,
}


def on_one_axis(root: Node) -> tuple[Node, int | None]:
    """``root`` with one axis of draws or quadrature points, and the number of the latter.

    Any other ``IntegrateNormal`` is written out as a sum.
    """
    rules = [node.payload for node in graph.find([root], *graph.OVER_DRAWS)]
    points = rules[0][1] if rules and None not in rules else None

    def change(node: Node) -> Node:
        (inner,), (name, count) = node.args, node.payload
        if count == points and Op.INTEGRATE not in inner.kinds:
            return node
        variable = Node(Op.RANDOM_VARIABLE, payload=name)
        return graph.add(
            *(
                graph.multiply(
                    graph.constant(w), graph.rewrite(inner, {variable: graph.constant(x)})
                )
                for x, w in zip(*normal_quadrature(count), strict=True)
            )
        )

    return graph.transform(root, [Op.INTEGRATE], change), points


class Translation:
    """``levels`` has each parameter's, if some are not scalars. There are then no indices.

    BY_DRAW alone is the level of one whose draws are the same in all the units.
    """

    def __init__(self, problem: Problem, levels: Sequence[int] | None = None) -> None:
        self._problem, self._forms, self._levels = problem, problem.model.forms, levels
        self.circuit = Circuit()
        self._positions = {name: position for position, name in enumerate(problem.model.names)}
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
        self.roots = list(map(self._value, root.args if root.op == Op.OUTPUTS else [root]))

    def _level(self, data: Node) -> int:
        if Op.COLUMN not in data.kinds:
            return SCALAR
        if self.row_level == ROW and any(map(self._varies_by_row, graph.find([data], Op.COLUMN))):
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
        if node.op == Op.CONSTANT:
            return c.constant(node.payload)
        if node.is_data:
            return c.input(Source.DATA, self._level(node), node)
        if node.op == Op.PARAMETER:
            position = self._positions[node.payload]
            if (level := self._levels[position] if self._levels else SCALAR) == BY_DRAW:
                return c.input(Source.COMMON, DRAW, position)
            return c.input(Source.PARAMETER, level, position)
        if node.op == Op.SHIFT:
            return c.input(Source.SHIFT, SCALAR, node)
        if node.op in graph.RANDOM:
            source = Source.DRAW if node.op == Op.DRAW else Source.QUADRATURE_POINT
            return c.input(source, DRAW, node.payload)
        if self._forms[node].keys() != {node}:
            return self._linear(node)
        if node.op == Op.PRODUCT:
            return reduce(c.multiply, map(self._value, node.args))
        if node.op in (Op.WHEN, Op.SELECT):
            cases = graph.branches(node)
            return c.add([c.multiply(self._indicator(if_), self._value(x)) for if_, x in cases])
        if node.op in graph.OVER_DRAWS:
            return self._integral(node)
        if node.op == Op.DERIVE:
            function, shift = map(self._value, node.args)
            return Gradients(c, SHIFTS, {}, {})[function].get(shift, c.zero)
        if node.op == Op.BELONGS:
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
        return self._value(Node(Op.NOT_EQUAL, (condition, graph.ZERO)))

    def _needs_index(self, form: Form, for_means: bool) -> bool:
        own = list(coefficients(form).values())
        random = {data for factor, data in form.items() if factor.is_random}
        counted = [data for data in own if for_means or data not in random]
        most = _MOST_WITHOUT_INDEX if self.row_level == ROW and not random else 1
        return len(counted) > most and max(map(self._level, own)) == self.row_level

    def _linear(self, node: Node) -> Value:
        c, form = self.circuit, self._forms[node]
        terms = []
        if not self._levels and self._needs_index(form, self._indexes_means):
            terms.append(self._index(coefficients(form)))
            form = {factor: data for factor, data in form.items() if factor.op != Op.PARAMETER}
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
            index = self.circuit.input(Source.INDEX, self.row_level, len(self.indices))
            self._index_values[key] = index
            self.indices.append(linear)
            self.index_gradients[index] = {
                self._value(graph.parameter(name)): self._value(data)
                for name, data in linear.items()
            }
        return self._index_values[key]

    def _integral(self, node: Node) -> Value:
        c, integrand = self.circuit, self._value(node.args[0])
        if node.op in (Op.SCALED_MEAN, Op.DRAW_PEAK):
            exponent, lowest = self._value(node.args[1]), c.constant(LOWEST_PEAK)

            def highest(value: Value) -> Value:
                value = c.apply('max_draws', value) if c.levels[value] & BY_DRAW else value
                return c.apply('max', value, lowest)

            peak = highest(c.where(integrand, exponent, lowest))
            peak = _or_else(c, peak, highest(exponent)) if c.depends[integrand] else peak
            if node.op == Op.DRAW_PEAK:
                return peak
            integrand = c.multiply(integrand, c.apply('exp_below', exponent, peak))
        if node.payload is None:
            share = c.apply('reciprocal', c.input(Source.NUMBER_OF_DRAWS, SCALAR))
            weight = c.multiply(share, c.input(Source.DRAW_WEIGHT, DRAW))
        else:
            weight = c.input(Source.QUADRATURE_WEIGHT, DRAW)
        return c.sum_draws(c.multiply(weight, integrand))
