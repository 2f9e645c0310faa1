"""An immutable expression graph in which equal sub-expressions are one object.

Biogeme's nodes are mutable, unhashable and walked by recursion. These are none of
that, so they can be dictionary keys and be shared by threads and models.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

COMPARISONS = frozenset({'==', '!=', '<', '<=', '>', '>='})
# Arguments: the choice, the utilities, the availabilities, then anything else.
CHOICE_MODELS = frozenset({'logit', 'mev'})
# The first argument must take one of the values in ``payload.keys``.
KEYED = CHOICE_MODELS | {'select', 'ordered'}
RANDOM = frozenset({'draw', 'random_variable'})
_NOT_DATA = RANDOM | {'parameter', 'panel_sum', 'derive', 'monte_carlo', 'integrate'}

_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


@dataclass(frozen=True)
class Formula:
    """What a compound node needs besides its arguments."""

    keys: tuple[float, ...] = ()
    #: The host's own node, for a formula that only the host can evaluate.
    template: Any = None
    #: How many nest parameters follow the availabilities.
    nests: int = 0


class Node:
    """An operation ``op`` on ``args``; ``payload`` is a leaf's name, a value or a Formula."""

    __slots__ = ('__weakref__', 'args', 'kinds', 'op', 'parameters', 'payload')
    op: str
    args: tuple[Node, ...]
    payload: Any
    #: The operations that occur in this node or below it.
    kinds: frozenset[str]
    #: The names of the free parameters that occur below it.
    parameters: frozenset[str]

    def __new__(cls, op: str, args: tuple[Node, ...] = (), payload: Any = None) -> Node:
        key = (op, args, payload)
        node = _interned.get(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.args, node.payload = key
            node.kinds = frozenset([op]).union(*(arg.kinds for arg in args))
            own = frozenset([payload] if op == 'parameter' else [])
            node.parameters = own.union(*(arg.parameters for arg in args))
            _interned[key] = node
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.op, self.args, self.payload)

    @property
    def is_data(self) -> bool:
        """Whether one row of the table is all it takes to evaluate the node."""
        return self.kinds.isdisjoint(_NOT_DATA)

    @property
    def is_random(self) -> bool:
        return not self.kinds.isdisjoint(RANDOM)


def constant(value: float) -> Node:
    return Node('constant', payload=float(value))


def column(name: str) -> Node:
    return Node('column', payload=name)


def parameter(name: str) -> Node:
    return Node('parameter', payload=name)


ZERO, ONE, MINUS_ONE = constant(0), constant(1), constant(-1)


def _flatten(op: str, operands: Iterable[Node]) -> tuple[list[float], list[Node]]:
    flat = [part for node in operands for part in (node.args if node.op == op else (node,))]
    numbers = [node.payload for node in flat if node.op == 'constant']
    return numbers, [node for node in flat if node.op != 'constant']


def _join(op: str, operands: list[Node], neutral: Node) -> Node:
    kept = tuple(node for node in operands if node is not neutral)
    if len(kept) > 1:
        return Node(op, kept)
    return kept[0] if kept else neutral


def add(*terms: Node) -> Node:
    numbers, others = _flatten('sum', terms)
    return _join('sum', [*others, constant(sum(numbers))], ZERO)


def multiply(*factors: Node) -> Node:
    numbers, others = _flatten('product', factors)
    if 0 in numbers:
        return ZERO
    return _join('product', [constant(math.prod(numbers)), *others], ONE)


def subtract(left: Node, right: Node) -> Node:
    return add(left, multiply(MINUS_ONE, right))


def divide(numerator: Node, denominator: Node) -> Node:
    if numerator is ZERO or denominator is ONE:
        return numerator
    return Node('divide', (numerator, denominator))


def exp(node: Node) -> Node:
    return ONE if node is ZERO else Node('exp', (node,))


def log(node: Node) -> Node:
    """The logarithm. It undoes ``exp`` so that a tiny probability cannot underflow."""
    if node is ONE:
        return ZERO
    return node.args[0] if node.op == 'exp' else Node('log', (node,))


def when(condition: Node, term: Node) -> Node:
    """``term`` where ``condition`` is not 0, and 0 elsewhere, whatever ``term`` is there."""
    if condition is ZERO or term is ZERO:
        return ZERO
    return term if condition.op == 'constant' else Node('when', (condition, term))


def branches(node: Node) -> list[tuple[Node, Node]]:
    """The condition and the term of each case of a ``when`` or a ``select``."""
    if node.op == 'when':
        return [(node.args[0], node.args[1])]
    key = Node('truncate', node.args[:1])
    return [
        (Node('==', (key, constant(code))), term)
        for code, term in zip(node.payload.keys, node.args[1:], strict=True)
    ]


def linear_maps(
    node: Node, is_fixed: Callable[[Node], bool]
) -> list[tuple[Node, Callable[[Node], Node]]] | None:
    """Write ``node`` as ``Σ map(operand)`` with linear maps built from fixed nodes, if it can be.

    The maps apply as well to each term of an operand as to the whole of it.
    """
    if node.op == 'product':
        moving = [arg for arg in node.args if not is_fixed(arg)]
        if len(moving) == 1:
            return [(moving[0], partial(multiply, *filter(is_fixed, node.args)))]
    elif node.op == 'divide' and is_fixed(node.args[1]):
        return [(node.args[0], partial(divide, denominator=node.args[1]))]
    elif node.op in ('when', 'select') and is_fixed(node.args[0]):
        return [(term, partial(when, condition)) for condition, term in branches(node)]
    return None


def utilities(node: Node) -> tuple[Node, ...]:
    return node.args[1 : 1 + len(node.payload.keys)]


def availabilities(node: Node) -> tuple[Node, ...]:
    count = len(node.payload.keys)
    return node.args[1 + count : 1 + 2 * count]


def postorder(
    roots: Iterable[Node], descend: Callable[[Node], object] = lambda node: True
) -> list[Node]:
    """Each node once, after its arguments. Nodes that fail ``descend`` count as leaves."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node.args and descend(node):
                stack.extend((arg, False) for arg in reversed(node.args))
    return order


def find(roots: Iterable[Node], *ops: str) -> list[Node]:
    """The nodes with one of these operations."""
    order = postorder(roots, lambda node: not node.kinds.isdisjoint(ops))
    return [node for node in order if node.op in ops]


def data_inputs(roots: Iterable[Node]) -> list[Node]:
    """The largest sub-expressions that depend on the table alone."""
    order = postorder(roots, lambda node: not node.is_data)
    return [node for node in order if node.is_data and node.op != 'constant']


def rewrite(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """``root`` with the replacements made, and nothing changed inside them."""
    done = dict(replacements)
    for node in postorder([root], lambda node: node not in replacements):
        if node not in done:
            done[node] = Node(node.op, tuple(done[arg] for arg in node.args), node.payload)
    return done[root]


_INFIX = {'sum': '+', 'product': '*', 'divide': '/', 'power': '**'} | {op: op for op in COMPARISONS}


def describe(node: Node, depth: int = 4) -> str:
    """A short rendering for error messages."""
    if not node.args:
        return f'{node.payload:g}' if node.op == 'constant' else str(node.payload)
    if depth == 0:
        return '...'
    parts = [describe(arg, depth - 1) for arg in node.args[:4]] + ['...'] * (len(node.args) > 4)
    if node.op == 'power_constant':
        return f'{parts[0]} ** {node.payload:g}'
    if node.op in _INFIX:
        return '(' + f' {_INFIX[node.op]} '.join(parts) + ')'
    return f'{node.op}({", ".join(parts)})'
