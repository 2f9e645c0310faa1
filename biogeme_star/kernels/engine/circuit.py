"""Elementary operations on numbered values, each computed at its own level only.

A product with 0 is 0 here, even with NaN or infinity. So a branch that is not taken, or an
alternative that is not available, is simply multiplied by 0, and so are its derivatives.
"""

from collections.abc import Hashable, Iterable
from typing import Any

# A level says what a value varies with. The rows of a unit differ only in a panel.
SCALAR, UNIT, BY_ROW, BY_DRAW = 0, 1, 2, 4
ROW, DRAW, POINT = UNIT | BY_ROW, UNIT | BY_DRAW, UNIT | BY_ROW | BY_DRAW
# What a value can be differentiated for.
PARAMETERS, SHIFTS = 1, 2

#: Operations that sum over an axis, or take the maximum.
REDUCTIONS = {'sum_draws': BY_DRAW, 'max_draws': BY_DRAW, 'sum_rows': BY_ROW}
_FLAT = frozenset({'less', 'less_equal', 'equal', 'truncate', 'max', 'max_draws'})

Value = int


class Circuit:
    """Values in the order of their creation, so each comes after its arguments."""

    def __init__(self) -> None:
        self.ops: list[str] = []
        self.args: list[tuple[Value, ...]] = []
        self.payloads: list[Any] = []
        self.levels: list[int] = []
        self.depends: list[int] = []
        self._known: dict[Hashable, Value] = {}
        # Of a product: a number, a factor without draws, and one with them.
        self._factors: dict[Value, tuple[float, Value, Value]] = {}
        self.zero, self.one = self.constant(0), self.constant(1)

    def new(
        self, op: str, args: tuple[Value, ...], level: int, depends: int = 0, payload: Any = None
    ) -> Value:
        value = self._known.setdefault((op, args, level, payload), len(self.ops))
        if value == len(self.ops):
            self.ops.append(op)
            self.args.append(args)
            self.payloads.append(payload)
            self.levels.append(level)
            self.depends.append(depends)
        return value

    def constant(self, number: float) -> Value:
        return self.new('constant', (), SCALAR, payload=float(number))

    def number(self, value: Value) -> float | None:
        return self.payloads[value] if self.ops[value] == 'constant' else None

    def apply(self, op: str, *args: Value) -> Value:
        level = depends = 0
        for arg in args:
            level |= self.levels[arg]
            depends |= self.depends[arg]
        if op == 'exp_below':
            depends = self.depends[args[0]]
        return self.new(op, args, level & ~REDUCTIONS.get(op, 0), 0 if op in _FLAT else depends)

    def add(self, terms: Iterable[Value]) -> Value:
        total, others = 0.0, []
        for term in terms:
            if self.ops[term] == 'constant':
                total += self.payloads[term]
            else:
                others.append(term)
        if total or not others:
            others.append(self.constant(total))
        return others[0] if len(others) == 1 else self.apply('sum', *others)

    def factors(self, value: Value) -> tuple[float, Value, Value]:
        if value in self._factors:
            return self._factors[value]
        if self.ops[value] == 'constant':
            return self.payloads[value], self.one, self.one
        return (1.0, self.one, value) if self.levels[value] & BY_DRAW else (1.0, value, self.one)

    def _times(self, a: Value, b: Value) -> Value:
        if a == self.one or b == self.one:
            return a if b == self.one else b
        return self.apply('multiply', a, b) if a < b else self.apply('multiply', b, a)

    def multiply(self, a: Value, b: Value) -> Value:
        """The product, grouped so that what has no draws can be taken out of a sum over them."""
        if a == self.zero or b == self.zero:
            return self.zero
        if a == self.one or b == self.one:
            return a if b == self.one else b
        number, fixed, random = self.factors(a)
        other_number, other_fixed, other_random = self.factors(b)
        number *= other_number
        fixed, random = self._times(fixed, other_fixed), self._times(random, other_random)
        product = self._times(self._times(self.constant(number), fixed), random)
        if self.ops[product] == 'multiply':
            self._factors.setdefault(product, (number, fixed, random))
        return product

    def scale(self, number: float, value: Value) -> Value:
        return self.multiply(self.constant(number), value)

    def subtract(self, a: Value, b: Value) -> Value:
        return self.add([a, self.scale(-1, b)])

    def is_nonzero(self, value: Value) -> Value:
        return self.subtract(self.one, self.apply('equal', value, self.zero))

    def where(self, condition: Value, yes: Value, no: Value) -> Value:
        if (number := self.number(condition)) is not None:
            return yes if number else no
        level = self.levels[condition] | self.levels[yes] | self.levels[no]
        return self.new('where', (condition, yes, no), level, self.depends[yes] | self.depends[no])

    def input(self, name: Hashable, level: int, depends: int = 0) -> Value:
        return self.new('input', (), level, depends, name)

    def sum_draws(self, value: Value) -> Value:
        number, fixed, random = self.factors(value)
        total = (
            self.input('draws', SCALAR) if random == self.one else self.apply('sum_draws', random)
        )
        return self.multiply(self.scale(number, fixed), total)

    def sum_rows(self, value: Value) -> Value:
        """The sum over a unit's rows. Terms that differ by row only in a factor stay outside it."""
        outside, inside = [], []
        terms = [value]
        while terms:
            term = terms.pop()
            number, fixed, random = self.factors(term)
            if not self.levels[term] & BY_ROW:
                outside.append(self.multiply(term, self.input('rows', UNIT)))
            elif random != self.one and not self.levels[random] & BY_ROW:
                outside.append(self.multiply(self.scale(number, random), self.sum_rows(fixed)))
            elif self.ops[term] == 'sum' and self.levels[term] & BY_DRAW:
                terms += self.args[term]
            else:
                inside.append(term)
        if not outside:
            return self.apply('sum_rows', value)
        return self.add([*outside, self.apply('sum_rows', self.add(inside))] if inside else outside)

    def reduce(self, value: Value, source: int, target: int) -> Value:
        """Sum a value that stands at the level ``source`` over the axes that ``target`` lacks."""
        axes = source & ~target
        if axes & BY_DRAW:
            value = self.sum_draws(value)
        return self.sum_rows(value) if axes & BY_ROW else value

    def below(self, roots: Iterable[Value], depends: int) -> list[Value]:
        """The values under the roots through which they depend on these leaves, in order."""
        found: set[Value] = set()
        stack = list(roots)
        while stack:
            value = stack.pop()
            if value not in found and self.depends[value] & depends:
                found.add(value)
                stack += self.args[value][: 1 if self.ops[value] == 'exp_below' else None]
        return sorted(found)
