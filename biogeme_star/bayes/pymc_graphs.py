"""Read the scalar formulas of PyMC's distributions into our graph."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from pytensor.compile.mode import Mode
from pytensor.raise_op import CheckAndRaise

from biogeme_star import graph
from biogeme_star.graph import ONE, ZERO, Node, Op
from biogeme_star.graph.log_domain import log_sum_exp

#: For what is evaluated once. Any other mode compiles for a second or more.
UNCOMPILED = Mode(linker='py', optimizer=None)


def _plain(op: Op) -> Callable[..., Node]:
    return lambda *args: Node(op, args)


def power(base: Node, exponent: Node) -> Node:
    return Node(Op.POWER_CONSTANT if exponent.op == Op.CONSTANT else Op.POWER, (base, exponent))


def _switch(condition: Node, yes: Node, no: Node) -> Node:
    # A quantile is NaN outside 0 to 1, where it is never taken.
    is_guard = no.op == Op.CONSTANT and math.isnan(no.payload)
    return yes if is_guard else Node(Op.WHERE, (condition, yes, no))


_SAME = {'LT': Op.LESS, 'LE': Op.LESS_EQUAL, 'GT': Op.GREATER, 'GE': Op.GREATER_EQUAL}
_SAME |= {'EQ': Op.EQUAL, 'NEQ': Op.NOT_EQUAL, 'AND': Op.AND, 'OR': Op.OR}
_SAME |= {'Sign': Op.SIGN, 'Sigmoid': Op.LOGISTIC, 'Expm1': Op.EXPM1}
#: By the name of PyTensor's class.
_RULES: dict[str, Callable[..., Node]] = {name: _plain(op) for name, op in _SAME.items()} | {
    'Add': graph.add,
    'Mul': graph.multiply,
    'Sub': graph.subtract,
    'Neg': graph.negate,
    'TrueDiv': graph.divide,
    'Exp': graph.exp,
    'Log': graph.log,
    'Pow': power,
    'Switch': _switch,
    'Invert': lambda x: Node(Op.EQUAL, (x, ZERO)),
    'Reciprocal': lambda x: graph.divide(ONE, x),
    'Log1p': lambda x: graph.log(graph.add(ONE, x)),
    'Sqr': lambda x: power(x, graph.constant(2)),
    'Sqrt': lambda x: power(x, graph.constant(0.5)),
    'Abs': lambda x: Node(Op.MAXIMUM, (x, graph.negate(x))),
    'Softplus': lambda x: log_sum_exp([ONE, ONE], [ZERO, x]),
    'Tan': lambda x: graph.divide(Node(Op.SIN, (x,)), Node(Op.COS, (x,))),
}
#: These change only the type or the shape of the argument at this position.
_PASSED_ON = {'Cast': 0, 'Alloc': 0, 'DimShuffle': 0, 'Second': 1}


def read_formula(
    root: Any, leaves: Mapping[Any, Node], identities: Mapping[tuple[str, Node], Node] = {}
) -> Node:
    """``identities`` give some operations that have no rule, for particular arguments."""
    known: dict[Any, Node | None] = dict(leaves)

    def node_of(variable: Any) -> Node:
        # A constant may still take its shape from a leaf.
        any_values = {'inputs_to_values': dict.fromkeys(leaves, 0.0), 'on_unused_input': 'ignore'}
        return varying(variable) or graph.constant(variable.eval(**any_values, mode=UNCOMPILED))

    def varying(variable: Any) -> Node | None:
        """``None`` for a value that depends on none of the leaves."""
        if variable not in known:
            known[variable] = variable.owner and applied(variable.owner)
        return known[variable]

    def applied(step: Any) -> Node | None:
        name = type(getattr(step.op, 'scalar_op', step.op)).__name__
        if isinstance(step.op, CheckAndRaise) or name in _PASSED_ON:
            return varying(step.inputs[_PASSED_ON.get(name, 0)])
        if not any(map(varying, step.inputs)):
            return None
        first, *others = map(node_of, step.inputs)
        if name not in _RULES and (name, first) not in identities:
            raise NotImplementedError(f'it uses {name}')
        return identities.get((name, first)) or _RULES[name](first, *others)

    return node_of(root)
