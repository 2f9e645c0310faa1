"""The gradient and the Hessian of a circuit, for its parameters and linear indices.

One backward sweep gives each value's adjoint. The Hessian is then a sum over the operations
that are not linear (Griewank and Walther, 2008):

    Σ adjoint × ∂²operation/∂a∂b × ∇a·∇bᵀ

Inside a factor of the likelihood, ∇a has only that factor's few entries. The exponential under
an integral contributes the posterior mean of score × scoreᵀ. So the cost does not grow with
parameters × operations.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from biogeme_star.engine.calculus import (
    Gradient,
    Gradients,
    expanded,
    partials,
    second_partials,
)
from biogeme_star.engine.circuit import (
    BY_DRAW,
    DRAW,
    PARAMETERS,
    REDUCTIONS,
    ROW_DRAW,
    UNIT,
    Circuit,
    Value,
)

# An outer product with more entries than this is quicker in BLAS than entry by entry.
_MOST_ENTRIES = 400


@dataclass(frozen=True)
class OuterProduct:
    """Σ weight × left·rightᵀ over a level, plus its transpose unless it ``is_square``."""

    level: int
    weight: Value
    left: Gradient
    right: Gradient
    is_square: bool


@dataclass
class Curvature:
    #: Terms by two leaves, the lower first, and the level that they are to be summed over.
    entries: dict[tuple[Value, Value, int], list[Value]] = field(
        default_factory=lambda: defaultdict(list)
    )
    outer_products: list[OuterProduct] = field(default_factory=list)


class Derivatives:
    def __init__(
        self, circuit: Circuit, root: Value, indices: dict[Value, Gradient], rows: float
    ) -> None:
        """``rows`` is their mean number in a unit."""
        self._circuit, self._root, self._indices, self._rows = circuit, root, indices, rows
        self._backwards = circuit.below([root], PARAMETERS)[::-1]
        plain = Gradients(circuit, PARAMETERS, indices, {})
        self._coefficients = {value: plain[value] for value in self._random_coefficients()}
        self._gradients = Gradients(circuit, PARAMETERS, indices, self._coefficients)
        #: Like entries, for the pairs with a random coefficient, but still with their draws.
        self._deferred: dict[tuple[Value, Value, int], list[Value]] = defaultdict(list)

    def _random_coefficients(self) -> Iterator[Value]:
        """The values with several parameters that a draw gives to all the rows of a panel."""
        c = self._circuit

        def variable(value: Value) -> list[Value]:
            return [arg for arg in c.args[value] if c.depends[arg] & PARAMETERS]

        used = (arg for v in self._backwards if c.levels[v] == ROW_DRAW for arg in variable(v))
        for value in dict.fromkeys(used):
            while c.levels[value] == DRAW and len(args := variable(value)) == 1:
                (value,) = args
            if c.levels[value] == DRAW:
                yield value

    def _domain(self, value: Value) -> int:
        """The level of the value's adjoint: each unit has its own, even for a parameter."""
        return self._circuit.levels[value] | UNIT

    def _passed_down(self, term: Value, value: Value, arg: Value) -> Value:
        return self._circuit.reduce(term, self._domain(value), self._domain(arg))

    @cached_property
    def _adjoints(self) -> dict[Value, Value]:
        c, adjoints = self._circuit, {}
        terms = defaultdict(list, {self._root: [c.one]})
        # A random coefficient's terms from all the alternatives share one sum over the rows.
        by_row_draw: dict[Value, list[Value]] = defaultdict(list)
        for value in self._backwards:
            if value in by_row_draw:
                terms[value].append(c.sum_rows(c.add(by_row_draw.pop(value))))
            adjoint = adjoints[value] = c.add(terms.pop(value, []))
            for arg, slope in partials(c, value, PARAMETERS):
                term = c.multiply(adjoint, slope)
                if (self._domain(value), self._domain(arg)) == (ROW_DRAW, DRAW):
                    by_row_draw[arg].append(term)
                else:
                    terms[arg].append(self._passed_down(term, value, arg))
        return adjoints

    @cached_property
    def slopes(self) -> dict[Value, Value]:
        """The derivative for each leaf, in each unit or, for an index in a panel, each row."""
        ops = self._circuit.ops
        return {leaf: slope for leaf, slope in self._adjoints.items() if ops[leaf] == 'input'}

    @cached_property
    def posterior(self) -> Value:
        """Each draw's share in its unit's likelihood: the slope for the log of its weight."""
        c = self._circuit
        return c.add(
            c.reduce(c.multiply(adjoint, c.args[value][0]), c.levels[value] | DRAW, DRAW)
            for value, adjoint in self._adjoints.items()
            if c.ops[value] == 'sum_draws'
        )

    @cached_property
    def curvature(self) -> Curvature:
        c, result = self._circuit, Curvature()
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
                        self._add_product(level, weight, a, b, result)
            if value not in squares:
                continue
            weight, pairs = c.add(squares.pop(value)), partials(c, value, PARAMETERS)
            if len(pairs) == 1 and c.ops[value] not in REDUCTIONS:
                ((arg, slope),) = pairs
                weight = c.multiply(c.multiply(weight, slope), slope)
                squares[arg].append(self._passed_down(weight, value, arg))
            else:
                self._add_product(level, weight, value, value, result)
        self._add_deferred(result)
        return result

    def _size(self, gradient: Gradient, level: int) -> int:
        """Its entries. In a panel, those that differ only by a draw are summed over rows as one."""
        if level != ROW_DRAW:
            return len(gradient)
        return len(
            {
                (part.fixed, part.by_row_draw)
                for part in map(self._circuit.factors, gradient.values())
            }
        )

    def _spread(self, gradient: Gradient) -> float:
        """The parameters for each leaf, as far as they come from random coefficients."""
        leaves = {k for leaf in gradient for k in self._coefficients.get(leaf, (leaf,))}
        return len(leaves) / len(gradient) if leaves else 1

    def _compact(self, value: Value, level: int) -> Gradient:
        """The gradient for indices, or for their parameters if that is smaller."""
        gradient = self._gradients[value]
        if self._indices.keys().isdisjoint(gradient):
            return gradient
        parameters = {k for leaf in gradient for k in self._indices.get(leaf, (leaf,))}
        if level != ROW_DRAW and len(parameters) >= len(gradient):
            return gradient
        other = expanded(self._circuit, gradient, self._indices)
        return other if self._size(other, level) < self._size(gradient, level) else gradient

    def _rows_first(self, terms: list[tuple[Value, Value, Value]]) -> bool:
        """Whether it is less work to sum these over the rows before the draws."""
        if any(i in self._indices or j in self._indices for i, j, _ in terms):
            return False
        parts = [self._circuit.factors(term) for _, _, term in terms]
        over_rows = len({(part.fixed, part.by_row_draw) for part in parts})
        over_draws = len({(part.by_draw, part.by_row_draw) for part in parts})
        return over_rows + 2 * len(terms) / self._rows < over_draws

    def _add_product(self, level: int, weight: Value, a: Value, b: Value, into: Curvature) -> None:
        c, left = self._circuit, self._compact(a, level)
        right = left if a == b else self._compact(b, level)
        sizes = self._size(left, level), self._size(right, level)
        # BLAS takes all the parameters of each random coefficient, where entries take it whole.
        spread = self._spread(left) * self._spread(right) if level == ROW_DRAW else 1
        if sizes[0] * sizes[1] > _MOST_ENTRIES * spread**2 and min(sizes) > 1:
            left = expanded(c, left, self._indices | self._coefficients)
            right = left if a == b else expanded(c, right, self._indices | self._coefficients)
            into.outer_products.append(OuterProduct(level, weight, left, right, a == b))
        else:
            self._add_entries(level, weight, left, right, a == b, into)

    def _add_entries(
        self,
        level: int,
        weight: Value,
        left: Gradient,
        right: Gradient,
        is_square: bool,
        into: Curvature,
    ) -> None:
        c, terms = self._circuit, []
        for i, slope in left.items():
            weighted = c.multiply(weight, slope)
            for j in (j for j in right if i <= j or not is_square):
                term = c.multiply(weighted, right[j])
                term = c.scale(2, term) if i == j and not is_square else term
                if i in self._coefficients or j in self._coefficients:
                    self._deferred[min(i, j), max(i, j), level].append(term)
                else:
                    terms.append((i, j, term))
        rows_first = level == ROW_DRAW and self._rows_first(terms)
        target = UNIT if rows_first else level & ~BY_DRAW
        for i, j, term in terms:
            total = c.sum_draws(c.sum_rows(term)) if rows_first else c.reduce(term, level, target)
            into.entries[min(i, j), max(i, j), target].append(total)

    def _add_deferred(self, into: Curvature) -> None:
        """Each pair is spread over its parameters once, for all its terms and all the rows."""
        c, weights = self._circuit, defaultdict(list)
        for (i, j, level), terms in self._deferred.items():
            target = level if i in self._indices or j in self._indices else DRAW
            weights[i, j, target].append(c.reduce(c.add(terms), level, target))
        for (i, j, level), terms in weights.items():
            left, right = (self._coefficients.get(leaf, {leaf: c.one}) for leaf in (i, j))
            self._add_entries(level, c.add(terms), left, right, i == j, into)
