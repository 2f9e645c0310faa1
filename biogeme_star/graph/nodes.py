"""An immutable expression graph in which equal sub-expressions are one object.

Biogeme's nodes are mutable, unhashable and walked by recursion. These are none of
that, so they can be dictionary keys and be shared by threads and models.

Arithmetic on data alone keeps its written order, since a comparison may hinge on the last bit.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from biogeme_star.graph.operations import KEYED, NOT_DATA, RANDOM, Op
from biogeme_star.traversal import depth_first

#: The payload of an operation in the form that Biogeme's ``numerically_safe`` gives it.
SAFE = 'safe'

_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
_interning = threading.Lock()


@dataclass(frozen=True)
class Nest:
    """One nest of an 'mev' node. Expressions are given by their positions among its arguments."""

    #: ``None`` for an alternative that stands alone.
    parameter: int | None
    #: Each alternative's rank, and its allocation parameter if it has one.
    members: tuple[tuple[int, int | None], ...]


@dataclass(frozen=True)
class Formula:
    """What a compound node needs besides its arguments."""

    keys: tuple[float, ...] = ()
    #: Biogeme's own node, with ``on_arrays(operands)`` for its value.
    template: Any = None
    nests: tuple[Nest, ...] = ()
    #: The position of the scale of an 'mev' node, if it has one.
    scale: int | None = None
    #: For 'ordered': the operation that gives the CDF, and Biogeme's settings.
    cdf: Op = Op.LOGISTIC
    enforce_order: bool = False
    least_probability: float = 0.0


def _union(sets: Iterable[frozenset[Any]], total: frozenset[Any]) -> frozenset[Any]:
    for part in sets:
        if not part <= total:
            total = part if total <= part else total | part
    return total


class Node:
    """An operation ``op`` on ``args``; ``payload`` is a leaf's name, a value or a Formula."""

    __slots__ = ('__weakref__', 'args', 'is_data', 'kinds', 'op', 'parameters', 'payload')
    op: Op
    args: tuple[Node, ...]
    payload: Any
    #: The operations that occur in this node or below it.
    kinds: frozenset[Op]
    #: The names of the free parameters that occur below it.
    parameters: frozenset[str]
    #: Whether one row of the table is all it takes to evaluate the node.
    is_data: bool

    def __new__(cls, op: Op, args: tuple[Node, ...] = (), payload: Any = None) -> Node:
        key = (op, args, payload)
        node = _interned.get(key)
        if node is not None:
            return node
        assert op.arity in (None, len(args)), op
        node = super().__new__(cls)
        node.op, node.args, node.payload = key
        node.kinds = _union([arg.kinds for arg in args], frozenset([op]))
        own = frozenset([payload] if op == Op.PARAMETER else [])
        node.parameters = _union([arg.parameters for arg in args], own)
        node.is_data = node.kinds.isdisjoint(NOT_DATA)
        with _interning:
            return _interned.setdefault(key, node)

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.op, self.args, self.payload)

    @property
    def is_random(self) -> bool:
        return not self.kinds.isdisjoint(RANDOM)


def constant(value: float) -> Node:
    return Node(Op.CONSTANT, payload=float(value))


def column(name: str) -> Node:
    return Node(Op.COLUMN, payload=name)


def parameter(name: str) -> Node:
    return Node(Op.PARAMETER, payload=name)


def outputs(formulas: Iterable[Node]) -> Node:
    return Node(Op.OUTPUTS, tuple(formulas))


ZERO, ONE, MINUS_ONE = constant(0), constant(1), constant(-1)


def _chain(op: Op, operands: Sequence[Node], neutral: Node) -> Node:
    """A sum or a product, which is evaluated from left to right."""
    fold: Callable[[list[float]], float] = sum if op == Op.SUM else math.prod
    kept = [node for node in operands if node is not neutral]
    if all(node.is_data for node in kept):
        while len(kept) > 1 and kept[0].op == kept[1].op == Op.CONSTANT:
            kept[:2] = [constant(fold([kept[0].payload, kept[1].payload]))]
        if len(kept) > 1 and kept[0].op == op:
            kept[:1] = kept[0].args
    else:
        flat = [
            part
            for node in kept
            for part in (node.args if node.op == op and not node.is_data else (node,))
        ]
        numbers = [node.payload for node in flat if node.op == Op.CONSTANT]
        kept = [node for node in flat if node.op != Op.CONSTANT]
        if numbers and fold(numbers) != neutral.payload:
            kept.append(constant(fold(numbers)))
    if len(kept) > 1:
        return Node(op, tuple(kept))
    return kept[0] if kept else neutral


def add(*terms: Node) -> Node:
    return _chain(Op.SUM, terms, ZERO)


def multiply(*factors: Node) -> Node:
    return ZERO if ZERO in factors else _chain(Op.PRODUCT, factors, ONE)


def negate(node: Node) -> Node:
    return multiply(MINUS_ONE, node)


def subtract(left: Node, right: Node) -> Node:
    return add(left, negate(right))


def divide(numerator: Node, denominator: Node, mode: str | None = None) -> Node:
    """A quotient. Data divides data, so that the audit sees a division by 0 before any run."""
    if numerator is ZERO or denominator is ONE:
        return numerator
    if numerator.is_data or not denominator.is_data:
        return Node(Op.DIVIDE, (numerator, denominator), mode)
    factors = numerator.args if numerator.op == Op.PRODUCT else (numerator,)
    data = multiply(*(factor for factor in factors if factor.is_data))
    others = [factor for factor in factors if not factor.is_data]
    return multiply(*others, divide(data, denominator, mode))


def exp(node: Node, mode: str | None = None) -> Node:
    return ONE if node is ZERO else Node(Op.EXP, (node,), mode)


def log(node: Node, mode: str | None = None) -> Node:
    """The logarithm. It undoes ``exp`` so that a tiny probability cannot underflow."""
    if node is ONE:
        return ZERO
    if node.op == Op.EXP and (not node.is_data or node.args[0].op in KEYED):
        return node.args[0]
    return Node(Op.LOG, (node,), mode)


def when(condition: Node, term: Node) -> Node:
    """``term`` where ``condition`` is not 0, and 0 elsewhere, whatever ``term`` is there."""
    if condition is ZERO or term is ZERO:
        return ZERO
    return term if condition.op == Op.CONSTANT else Node(Op.WHEN, (condition, term))


def select(key: Node, codes: Sequence[float], terms: Sequence[Node]) -> Node:
    """The term whose code is the whole part of ``key``, or 0 if none is."""
    if key.op == Op.CONSTANT and key.payload in codes:
        return terms[codes.index(key.payload)]
    if all(term is ZERO for term in terms):
        return ZERO
    return Node(Op.SELECT, (key, *terms), Formula(tuple(codes)))


def branches(node: Node) -> list[tuple[Node, Node]]:
    """The condition and the term of each case of a ``when`` or a ``select``."""
    if node.op == Op.WHEN:
        return [(node.args[0], node.args[1])]
    key = Node(Op.TRUNCATE, node.args[:1])
    return [
        (Node(Op.EQUAL, (key, constant(code))), term)
        for code, term in zip(node.payload.keys, node.args[1:], strict=True)
    ]


def utilities(node: Node) -> tuple[Node, ...]:
    return node.args[1 : 1 + len(node.payload.keys)]


def availabilities(node: Node) -> tuple[Node, ...]:
    count = len(node.payload.keys)
    return node.args[1 + count : 1 + 2 * count]


def with_alternatives(node: Node, values: Sequence[Node], available: Sequence[Node]) -> Node:
    """A choice model with other utilities and availabilities."""
    others = node.args[1 + 2 * len(values) :]
    return Node(node.op, (node.args[0], *values, *available, *others), node.payload)


def postorder(
    roots: Iterable[Node], descend: Callable[[Node], object] = lambda node: True
) -> list[Node]:
    """Each node once, after its arguments. Nodes that fail ``descend`` count as leaves."""
    return depth_first(roots, lambda node: node.args if node.args and descend(node) else ())


def find(roots: Iterable[Node], *ops: Op) -> list[Node]:
    """The nodes with one of these operations."""
    order = postorder(roots, lambda node: not node.kinds.isdisjoint(ops))
    return [node for node in order if node.op in ops]


def data_inputs(roots: Iterable[Node]) -> list[Node]:
    """The largest sub-expressions that depend on the table alone."""
    order = postorder(roots, lambda node: not node.is_data)
    return [node for node in order if node.is_data and node.op != Op.CONSTANT]


def rewrite(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """``root`` with the replacements made, and nothing changed inside them."""
    done = dict(replacements)
    for node in postorder([root], lambda node: node not in replacements):
        if node not in done:
            done[node] = Node(node.op, tuple(done[arg] for arg in node.args), node.payload)
    return done[root]


def with_data_inputs(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """``root`` with some data inputs replaced, except where they are part of a larger one."""
    done = dict(replacements)
    for node in postorder([root], lambda node: not node.is_data):
        if not node.is_data:
            done[node] = Node(node.op, tuple(done.get(arg, arg) for arg in node.args), node.payload)
    return done.get(root, root)


def transform(root: Node, ops: Iterable[Op], change: Callable[[Node], Node]) -> Node:
    """``root`` with ``change`` applied to the nodes with these operations, innermost first."""
    ops = frozenset(ops)
    done: dict[Node, Node] = {}
    for node in postorder([root], lambda node: not node.kinds.isdisjoint(ops)):
        if not node.kinds.isdisjoint(ops):
            rebuilt = Node(node.op, tuple(done.get(arg, arg) for arg in node.args), node.payload)
            done[node] = change(rebuilt) if node.op in ops else rebuilt
    return done.get(root, root)
