"""Read Biogeme expressions into the graph, without recursion and without touching them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from biogeme import expressions as host
from biogeme.expressions import Expression
from biogeme.expressions.divide import Divide
from biogeme.expressions.minus import Minus
from biogeme.expressions.ordered import OrderedBase
from biogeme.expressions.plus import Plus
from biogeme.expressions.power_constant import PowerConstant
from biogeme.expressions.times import Times
from biogeme.expressions.unary_minus import UnaryMinus
from biogeme.floating_point import NUMPY_FLOAT

from biogeme_star.host.formulas import PLAIN_OPERATORS, Template
from biogeme_star.model import graph
from biogeme_star.model.graph import Formula, Node

Reader = Callable[[Any, Callable[[Expression], Node]], Node]


def _formula_of(kind: type[Expression]) -> object:
    """Identifies a class by its arithmetic: an alias shares it and an override does not."""
    return kind.recursive_construct_jax_function


def _is(expression: Expression, *kinds: type[Expression]) -> bool:
    return _formula_of(type(expression)) in [_formula_of(kind) for kind in kinds]


def _summands(expression: Expression) -> Iterator[tuple[bool, Expression]]:
    """The terms of a chain of + and -, each with whether it is subtracted."""
    stack = [(False, expression)]
    while stack:
        negated, term = stack.pop()
        if _is(term, Plus, Minus):
            stack += [(negated != _is(term, Minus), term.right), (negated, term.left)]
        else:
            yield negated, term


def _children(expression: Expression) -> Sequence[Expression]:
    if isinstance(expression, host.MultipleExpression):
        return [expression.selected_expression()]
    if isinstance(expression, host.PanelLikelihoodTrajectory):
        return [expression.initial_formula]
    if _is(expression, Plus, Minus):
        return [term for _, term in _summands(expression)]
    return list(expression.children)


def walk(roots: Iterable[Expression]) -> list[Expression]:
    """Each node once, after its children. Leaves come in Biogeme's order of appearance."""
    order, seen = [], set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expression, expanded = stack.pop()
        if expanded:
            order.append(expression)
        elif id(expression) not in seen:
            seen.add(id(expression))
            stack.append((expression, True))
            stack.extend((child, False) for child in reversed(_children(expression)))
    return order


def _number(value: float) -> Node:
    # In single precision, data equal to a constant must still compare equal to it.
    return graph.constant(NUMPY_FLOAT(value))


def _sum(expression: Expression, read: Callable[[Expression], Node]) -> Node:
    terms = [
        graph.multiply(graph.MINUS_ONE, read(term)) if negated else read(term)
        for negated, term in _summands(expression)
    ]
    return graph.add(*terms)


def _choice_arguments(expression: Any, read: Callable[[Expression], Node]) -> list[Node]:
    available = [
        read(expression.av[key]) if expression.av else graph.ONE for key in expression.util
    ]
    return [read(expression.choice), *map(read, expression.util.values()), *available]


def _keys(codes: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(code) for code in codes)


def _logit(expression: Any, read: Callable[[Expression], Node]) -> Node:
    return Node(
        'logit', tuple(_choice_arguments(expression, read)), Formula(_keys(expression.util))
    )


def _sampled_logit(expression: Any, read: Callable[[Expression], Node]) -> Node:
    corrected = [
        graph.subtract(read(utility), read(expression.log_probabilities[key]))
        for key, utility in expression.utilities.items()
    ]
    arguments = (read(expression.choice), *corrected, *[graph.ONE] * len(corrected))
    return Node('logit', arguments, Formula(_keys(expression.utilities)))


def _mev(expression: Any, read: Callable[[Expression], Node]) -> Node:
    count = len(expression.util)
    named = [
        expression.choice,
        *expression.utility_values,
        *(expression.availability_values or [None] * count),
    ]
    others = [*expression.nest_parameters]
    others += [c for c in expression.children if not any(c is known for known in named + others)]
    template = Template(expression, named + others, utility_values=range(1, 1 + count))
    formula = Formula(_keys(expression.util), template, len(expression.nest_parameters))
    return Node('mev', (*_choice_arguments(expression, read), *map(read, others)), formula)


def _ordered(expression: Any, read: Callable[[Expression], Node]) -> Node:
    operands = [expression.y, expression.eta, *expression.cutpoints]
    keys = _keys([*expression.categories, *expression.neutral_labels])
    return Node(
        'ordered', tuple(map(read, operands)), Formula(keys, Template(expression, operands))
    )


def _foreign(expression: Any, read: Callable[[Expression], Node]) -> Node:
    formula = Formula(template=Template(expression, expression.children))
    return Node('foreign', tuple(map(read, expression.children)), formula)


def _derive(expression: Any, read: Callable[[Expression], Node]) -> Node:
    leaf = expression.beta if expression.beta is not None else expression.variable
    return graph.ZERO if leaf is None else Node('derive', (read(expression.child), read(leaf)))


def _plain(op: str) -> Reader:
    return lambda expression, read: Node(op, tuple(map(read, expression.children)))


_READERS_BY_CLASS: dict[type[Expression], Reader] = {
    kind: _plain(op) for op, kind in PLAIN_OPERATORS.items()
} | {
    host.Numeric: lambda e, read: _number(e.value),
    host.Beta: lambda e, read: graph.parameter(e.name) if e.is_free else _number(e.init_value),
    host.Variable: lambda e, read: graph.column(e.name),
    host.Draws: lambda e, read: Node('draw', payload=e.name),
    host.RandomVariable: lambda e, read: Node('random_variable', payload=e.name),
    Plus: _sum,
    Minus: _sum,
    UnaryMinus: lambda e, read: graph.multiply(graph.MINUS_ONE, read(e.child)),
    Times: lambda e, read: graph.multiply(read(e.left), read(e.right)),
    Divide: lambda e, read: graph.divide(read(e.left), read(e.right)),
    PowerConstant: lambda e, read: Node('power_constant', (read(e.child),), e.exponent),
    host.exp: lambda e, read: graph.exp(read(e.child)),
    host.log: lambda e, read: graph.log(read(e.child)),
    host.MultipleSum: lambda e, read: graph.add(*map(read, e.children)),
    host.MultipleProduct: lambda e, read: graph.multiply(*map(read, e.children)),
    host.LinearUtility: lambda e, read: graph.add(
        *(graph.multiply(read(b), read(x)) for b, x in zip(e.betas, e.variables, strict=True))
    ),
    host.ConditionalSum: lambda e, read: graph.add(
        *(graph.when(read(condition), read(term)) for condition, term in e.list_of_terms)
    ),
    host.Elem: lambda e, read: Node(
        'select', tuple(map(read, e.children)), Formula(_keys(e.dict_of_expressions))
    ),
    host.BelongsTo: lambda e, read: Node(
        'belongs', (read(e.child),), _keys(map(NUMPY_FLOAT, sorted(e.the_set)))
    ),
    host.DistributedParameter: lambda e, read: read(e.child),
    host.MultipleExpression: lambda e, read: read(e.selected_expression()),
    host.MonteCarlo: lambda e, read: Node('monte_carlo', (read(e.child),)),
    host.IntegrateNormal: lambda e, read: Node(
        'integrate', (read(e.child),), (e.random_variable_name, e.number_of_quadrature_points)
    ),
    host.PanelLikelihoodTrajectory: lambda e, read: graph.exp(
        Node('panel_sum', (graph.log(read(e.initial_formula)),))
    ),
    host.Derive: _derive,
    host.LogLogit: _logit,
}
# Biogeme gained these classes in 3.3.4. Before, such models are built from the others.
_READERS_BY_CLASS |= {
    getattr(host, name): reader
    for name, reader in (
        ('LogNested', _mev),
        ('LogCrossNested', _mev),
        ('SparseLogCrossNested', _mev),
        ('LogSampledLogit', _sampled_logit),
    )
    if hasattr(host, name)
}
_READERS = {_formula_of(kind): reader for kind, reader in _READERS_BY_CLASS.items()}


def read_expression(root: Expression) -> Node:
    nodes: dict[int, Node] = {}
    for expression in walk([root]):
        other = _ordered if isinstance(expression, OrderedBase) else _foreign
        reader = _READERS.get(_formula_of(type(expression)), other)
        nodes[id(expression)] = reader(expression, lambda child: nodes[id(child)])
    return nodes[id(root)]
