"""The gradient and the Hessian of a circuit, for its parameters and linear indices.

One backward sweep gives each value's adjoint. The Hessian is then a sum over the operations
that are not linear (Griewank and Walther, 2008):

    Σ adjoint × ∂²operation/∂a∂b × ∇a·∇bᵀ

Inside a factor of the likelihood, ∇a has only that factor's few entries. The exponential under
an integral contributes the posterior mean of score × scoreᵀ. So the cost does not grow with
parameters × operations.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from biogeme_star.kernels.engine.calculus import Gradient, Gradients, partials, second_partials
from biogeme_star.kernels.engine.circuit import (
    BY_DRAW,
    PARAMETERS,
    REDUCTIONS,
    UNIT,
    Circuit,
    Value,
)

# An outer product with more entries than this is quicker in BLAS than entry by entry.
_MOST_ENTRIES = 400


@dataclass(frozen=True)
class OuterProduct:
    """Σ weight × left·rightᵀ over a level, plus its transpose unless ``left is right``."""

    level: int
    weight: Value
    left: Gradient
    right: Gradient


@dataclass
class Curvature:
    #: By two leaves, the lower first, and the level that the entry is to be summed over.
    entries: dict[tuple[Value, Value, int], Value] = field(default_factory=dict)
    products: list[OuterProduct] = field(default_factory=list)


class Derivatives:
    def __init__(self, circuit: Circuit, root: Value, indices: dict[Value, Gradient]) -> None:
        self._circuit, self._root, self._indices = circuit, root, indices
        self._gradients = Gradients(circuit, PARAMETERS, indices)
        self._backwards = circuit.below([root], PARAMETERS)[::-1]

    def _domain(self, value: Value) -> int:
        """The level of the value's adjoint: each unit has its own, even for a parameter."""
        return self._circuit.levels[value] | UNIT

    def _passed_down(self, term: Value, value: Value, arg: Value) -> Value:
        return self._circuit.reduce(term, self._domain(value), self._domain(arg))

    @cached_property
    def _adjoints(self) -> dict[Value, Value]:
        c, adjoints = self._circuit, {}
        terms = defaultdict(list, {self._root: [c.one]})
        for value in self._backwards:
            adjoint = adjoints[value] = c.add(terms.pop(value, []))
            for arg, slope in partials(c, value, PARAMETERS):
                terms[arg].append(self._passed_down(c.multiply(adjoint, slope), value, arg))
        return adjoints

    @cached_property
    def slopes(self) -> dict[Value, Value]:
        """The derivative for each leaf, in each unit or, for an index in a panel, each row."""
        ops = self._circuit.ops
        return {leaf: slope for leaf, slope in self._adjoints.items() if ops[leaf] == 'input'}

    @cached_property
    def curvature(self) -> Curvature:
        c, result = self._circuit, Curvature()
        entries: dict[tuple[Value, Value, int], list[Value]] = defaultdict(list)
        # The weights of ∇value·∇valueᵀ. Down a chain of one-argument steps they add up.
        squares = defaultdict(list)
        for value in self._backwards:
            level = self._domain(value)
            for a, b, second in second_partials(c, value):
                if c.depends[a] & c.depends[b] & PARAMETERS:
                    weight = c.multiply(self._adjoints[value], second)
                    if a == b:
                        squares[a].append(self._passed_down(weight, value, a))
                    else:
                        self._add_product(level, weight, a, b, entries, result)
            if value not in squares:
                continue
            weight, pairs = c.add(squares.pop(value)), partials(c, value, PARAMETERS)
            if len(pairs) == 1 and c.ops[value] not in REDUCTIONS:
                ((arg, slope),) = pairs
                weight = c.multiply(c.multiply(weight, slope), slope)
                squares[arg].append(self._passed_down(weight, value, arg))
            else:
                self._add_product(level, weight, value, value, entries, result)
        result.entries = {key: c.add(terms) for key, terms in entries.items()}
        return result

    def _compact(self, value: Value) -> Gradient:
        """The gradient for indices, or for their parameters if those are fewer."""
        gradient = self._gradients[value]
        parameters = {k for leaf in gradient for k in self._indices.get(leaf, (leaf,))}
        return self._gradients.expanded(gradient) if len(parameters) < len(gradient) else gradient

    def _add_product(
        self,
        level: int,
        weight: Value,
        a: Value,
        b: Value,
        entries: dict[tuple[Value, Value, int], list[Value]],
        result: Curvature,
    ) -> None:
        c = self._circuit
        left = self._compact(a)
        right = left if a == b else self._compact(b)
        if len(left) * len(right) > _MOST_ENTRIES and min(len(left), len(right)) > 1:
            left = self._gradients.expanded(left)
            right = left if a == b else self._gradients.expanded(right)
            result.products.append(OuterProduct(level, weight, left, right))
            return
        target = level & ~BY_DRAW
        for i, slope in left.items():
            weighted = c.multiply(weight, slope)
            for j, other in right.items():
                if a != b or i <= j:
                    term = c.reduce(c.multiply(weighted, other), level, target)
                    twice = a != b and i == j
                    entries[min(i, j), max(i, j), target].append(
                        c.scale(2, term) if twice else term
                    )
