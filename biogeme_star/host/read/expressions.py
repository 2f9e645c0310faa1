"""Read Biogeme expressions into the graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from biogeme import expressions as host
from biogeme.expressions import Expression
from biogeme.expressions.divide import Divide
from biogeme.expressions.minus import Minus
from biogeme.expressions.plus import Plus
from biogeme.expressions.power_constant import PowerConstant
from biogeme.expressions.times import Times
from biogeme.expressions.unary_minus import UnaryMinus
from biogeme.floating_point import NUMPY_FLOAT

from biogeme_star import graph
from biogeme_star.graph import SAFE, Formula, Node, Op
from biogeme_star.graph.formulas import ALTERED_BY_SAFE_MODE
from biogeme_star.host.read import choice_models
from biogeme_star.host.read.choice_models import codes
from biogeme_star.host.read.trees import formula_of, summands, walk
from biogeme_star.likelihood.reference.formulas import PLAIN_OPERATORS, Template


class Reading:
    """Gives the node of an expression whose children have been read."""

    def __init__(self, numerically_safe: bool, shifts: Mapping[tuple[type, str], Node]) -> None:
        self.numerically_safe, self.shifts = numerically_safe, shifts
        self.mode = SAFE if numerically_safe else None
        # The expression is kept with its node, so that no other can take its identity.
        self.known: dict[int, tuple[Expression, Node]] = {}

    def __call__(self, expression: Expression) -> Node:
        return self.known[id(expression)][1]

    def all_of(self, roots: Sequence[Expression]) -> list[Node]:
        for expression in walk(roots, known=self.known):
            reader = _READERS.get(formula_of(type(expression)), _foreign)
            self.known[id(expression)] = expression, self._unshifted(reader(expression, self))
        return list(map(self, roots))

    def _unshifted(self, node: Node) -> Node:
        """Tests and codes stay plain data inside ``Derive``."""
        if not self.shifts or node.op not in graph.CONDITIONS | graph.KEYED:
            return node
        zeros = dict.fromkeys(graph.find(self.shifts.values(), Op.SHIFT), graph.ZERO)
        count = len(node.args) if node.op in graph.CONDITIONS else 1
        args = [graph.rewrite(arg, zeros) for arg in node.args[:count]]
        return Node(node.op, (*args, *node.args[count:]), node.payload)

    def leaf(self, kind: type, name: str, node: Node) -> Node:
        return graph.add(node, self.shifts[kind, name]) if (kind, name) in self.shifts else node


Reader = Callable[[Any, Reading], Node]


def _number(value: float) -> Node:
    # In single precision, data equal to a constant must still compare equal to it.
    return graph.constant(NUMPY_FLOAT(value))


def _beta(beta: Any, read: Reading) -> Node:
    node = graph.parameter(beta.name) if beta.is_free else _number(beta.init_value)
    return read.leaf(host.Beta, beta.name, node)


def _sum(expression: Expression, read: Reading) -> Node:
    terms = summands(expression)
    return graph.add(*(graph.negate(read(x)) if negated else read(x) for negated, x in terms))


def _foreign(expression: Any, read: Reading) -> Node:
    template = Template(expression, expression.children, read.numerically_safe)
    return Node(Op.FOREIGN, tuple(map(read, expression.children)), Formula(template=template))


def _derive(expression: Any, read: Reading) -> Node:
    """The child is read again, with a shift added to the leaf, be it a fixed Beta."""
    leaf = expression.beta if expression.beta is not None else expression.variable
    if leaf is None:
        return graph.ZERO
    key = host.Beta if expression.beta is not None else host.Variable, leaf.name
    outer = read.shifts.get(key, graph.ZERO)
    # Derivatives for one leaf share their shift, and so their work, unless one is inside another.
    shift = Node(Op.SHIFT, payload=(key[0].__name__, leaf.name, len(graph.find([outer], Op.SHIFT))))
    shifted = graph.add(outer, shift)
    inner = Reading(read.numerically_safe, {**read.shifts, key: shifted})
    return Node(Op.DERIVE, (*inner.all_of([expression.child]), shift))


def _plain(op: Op) -> Reader:
    def reader(expression: Any, read: Reading) -> Node:
        mode = read.mode if op in ALTERED_BY_SAFE_MODE else None
        return Node(op, tuple(map(read, expression.children)), mode)

    return reader


def _products(pairs: Iterable[tuple[Any, Any]], read: Reading) -> Node:
    return graph.add(*(graph.multiply(read(left), read(right)) for left, right in pairs))


_READERS_BY_CLASS: dict[type[Expression], Reader] = {
    **{kind: _plain(op) for op, kind in PLAIN_OPERATORS.items()},
    host.Numeric: lambda e, read: _number(e.value),
    host.Beta: _beta,
    host.Variable: lambda e, read: read.leaf(host.Variable, e.name, graph.column(e.name)),
    host.Draws: lambda e, read: Node(Op.DRAW, payload=e.name),
    host.RandomVariable: lambda e, read: Node(Op.RANDOM_VARIABLE, payload=e.name),
    Plus: _sum,
    Minus: _sum,
    UnaryMinus: lambda e, read: graph.negate(read(e.child)),
    Times: lambda e, read: graph.multiply(read(e.left), read(e.right)),
    Divide: lambda e, read: graph.divide(read(e.left), read(e.right), read.mode),
    PowerConstant: lambda e, read: Node(
        Op.POWER_CONSTANT, (read(e.child), graph.constant(e.exponent)), read.mode
    ),
    host.exp: lambda e, read: graph.exp(read(e.child), read.mode),
    host.log: lambda e, read: graph.log(read(e.child), read.mode),
    host.MultipleSum: lambda e, read: graph.add(*map(read, e.children)),
    host.MultipleProduct: lambda e, read: graph.multiply(*map(read, e.children)),
    host.LinearUtility: lambda e, read: _products(zip(e.betas, e.variables, strict=True), read),
    host.ConditionalSum: lambda e, read: graph.add(
        *(graph.when(read(test), read(term)) for test, term in e.list_of_terms)
    ),
    host.Elem: lambda e, read: Node(
        Op.SELECT, tuple(map(read, e.children)), Formula(codes(e.dict_of_expressions))
    ),
    host.BelongsTo: lambda e, read: Node(
        Op.BELONGS, (read(e.child),), codes(map(NUMPY_FLOAT, sorted(e.the_set)))
    ),
    host.DistributedParameter: lambda e, read: read(e.child),
    host.MultipleExpression: lambda e, read: read(e.selected_expression()),
    host.MonteCarlo: lambda e, read: Node(Op.MONTE_CARLO, (read(e.child),)),
    host.IntegrateNormal: lambda e, read: Node(
        Op.INTEGRATE, (read(e.child),), (e.random_variable_name, e.number_of_quadrature_points)
    ),
    host.PanelLikelihoodTrajectory: lambda e, read: graph.exp(
        Node(Op.PANEL_SUM, (graph.log(read(e.initial_formula), read.mode),))
    ),
    host.Derive: _derive,
    **choice_models.READERS,
}
_READERS = {formula_of(kind): reader for kind, reader in _READERS_BY_CLASS.items()}


def read_expression(root: Expression, numerically_safe: bool, is_flat: bool = False) -> Node:
    """On a panel that Biogeme has flattened, a trajectory is its copies for the periods."""
    read = Reading(numerically_safe, {})
    for each in walk([root]) if is_flat else ():
        if isinstance(each, host.PanelLikelihoodTrajectory):
            read.known[id(each)] = each, read.all_of([each.child])[0]
    return read.all_of([root])[0]
