"""Elementary operations on numbered values, each computed at its own level only.

A product with 0 is 0 here, even with NaN or infinity. So a branch that is not taken, or an
alternative that is not available, is simply multiplied by 0, and so are its derivatives.
"""

from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

from biogeme_star.traversal import depth_first

# A level says what a value varies with. The rows of a unit differ only in a panel.
SCALAR, UNIT, BY_ROW, BY_DRAW = 0, 1, 2, 4
ROW, DRAW, ROW_DRAW = UNIT | BY_ROW, UNIT | BY_DRAW, UNIT | BY_ROW | BY_DRAW
# What a value can be differentiated for.
PARAMETERS, SHIFTS = 1, 2

#: Operations that sum over an axis, or take the maximum.
REDUCTIONS = {'sum_draws': BY_DRAW, 'max_draws': BY_DRAW, 'sum_rows': BY_ROW}
_FLAT = frozenset({'less', 'less_equal', 'equal', 'step', 'truncate', 'max', 'max_if', 'max_draws'})

Value = int


class Source(Enum):
    """Where an input comes from. The comments give its key."""

    CONSTANT = auto()  # The number.
    PARAMETER = auto()  # Its position in the model.
    #: A parameter with a value for each draw, which all the units share. It has one strip at most.
    COMMON = auto()
    SHIFT = auto()  # Its node.
    DATA = auto()  # Its node.
    INDEX = auto()  # The number of a linear index.
    DRAW = auto()  # Its name.
    DRAW_WEIGHT = auto()
    QUADRATURE_POINT = auto()  # The name of its variable.
    QUADRATURE_WEIGHT = auto()
    UNIT_WEIGHT = auto()
    NUMBER_OF_DRAWS = auto()
    NUMBER_OF_ROWS = auto()


class Input(NamedTuple):
    source: Source
    key: Any = None


class Factors(NamedTuple):
    """A product by level, so that a sum over an axis can leave some of it outside."""

    number: float
    #: Without draws.
    fixed: Value
    #: With draws, but the same in all the rows of a unit.
    by_draw: Value
    by_row_draw: Value


class Circuit:
    """Values in the order of their creation, so each comes after its arguments."""

    def __init__(self) -> None:
        self.ops: list[str] = []
        self.args: list[tuple[Value, ...]] = []
        self.payloads: list[Any] = []
        self.levels: list[int] = []
        self.depends: list[int] = []
        self._known: dict[Hashable, Value] = {}
        self._factors: dict[Value, Factors] = {}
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
        if op == 'power' and self.number(args[1]) == 0:
            # It no longer has its base's level, and a sum over that level must know.
            return self.one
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
        if len(others) == 1:
            return others[0]
        if any(self.levels[term] == ROW_DRAW for term in others):
            parts = list(map(self.factors, others))
            shared = parts[0].by_draw
            if shared != self.one and all(part.by_draw == shared for part in parts):
                rest = [self.multiplied_out(part._replace(by_draw=self.one)) for part in parts]
                return self.multiply(shared, self.add(rest))
        return self.apply('sum', *others)

    def factors(self, value: Value) -> Factors:
        if value not in self._factors:
            one, level = self.one, self.levels[value]
            if self.ops[value] == 'constant':
                return Factors(self.payloads[value], one, one, one)
            by_level = (one, one, value) if level == ROW_DRAW else (one, value, one)
            self._factors[value] = Factors(
                1.0, *(by_level if level & BY_DRAW else (value, one, one))
            )
        return self._factors[value]

    def _times(self, a: Value, b: Value) -> Value:
        if a == self.one or b == self.one:
            return a if b == self.one else b
        return self.apply('multiply', a, b) if a < b else self.apply('multiply', b, a)

    def multiplied_out(self, parts: Factors) -> Value:
        number, fixed, by_draw, by_row_draw = parts
        fixed = fixed if number == 1 else self._times(self.constant(number), fixed)
        product = self._times(fixed, self._times(by_draw, by_row_draw))
        if self.ops[product] == 'multiply':
            self._factors.setdefault(product, parts)
        return product

    def multiply(self, a: Value, b: Value) -> Value:
        if a == self.zero or b == self.zero:
            return self.zero
        if a == self.one or b == self.one:
            return a if b == self.one else b
        left, right = self.factors(a), self.factors(b)
        return self.multiplied_out(
            Factors(left.number * right.number, *map(self._times, left[1:], right[1:]))
        )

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

    def input(self, source: Source, level: int, key: Hashable = None) -> Value:
        depends = {Source.PARAMETER: PARAMETERS, Source.INDEX: PARAMETERS, Source.SHIFT: SHIFTS}
        return self.new('input', (), level, depends.get(source, 0), Input(source, key))

    def sum_draws(self, value: Value) -> Value:
        number, fixed, by_draw, by_row_draw = self.factors(value)
        random = self._times(by_draw, by_row_draw)
        if random == self.one:
            return self.multiply(value, self.input(Source.NUMBER_OF_DRAWS, SCALAR))
        total = self.apply('sum_draws', random)
        return self.multiply(self.scale(number, fixed), total)

    def sum_rows(self, value: Value) -> Value:
        """The sum over a unit's rows. What is the same in all of them stays outside it."""
        if not self.levels[value] & BY_ROW:
            return self.multiply(value, self.input(Source.NUMBER_OF_ROWS, UNIT))
        number, fixed, by_draw, by_row_draw = self.factors(value)
        if by_draw != self.one or number != 1:
            inside = self.multiplied_out(Factors(1.0, fixed, self.one, by_row_draw))
            return self.multiply(self.scale(number, by_draw), self.sum_rows(inside))
        terms, by_row, others = [value], [], []
        while terms:
            term = terms.pop()
            if self.ops[term] == 'sum' and self.levels[term] == ROW_DRAW:
                terms += self.args[term]
            elif self.levels[term] & BY_DRAW and self.factors(term).by_row_draw == self.one:
                others.append(term)
            else:
                by_row.append(term)
        if not others:
            return self.apply('sum_rows', value)
        return self.add([*map(self.sum_rows, others), self.sum_rows(self.add(by_row))])

    def reduce(self, value: Value, source: int, target: int) -> Value:
        """Sum a value that stands at the level ``source`` over the axes that ``target`` lacks."""
        axes = source & ~target
        if axes & BY_DRAW:
            value = self.sum_draws(value)
        return self.sum_rows(value) if axes & BY_ROW else value

    def below(self, roots: Iterable[Value], depends: int) -> list[Value]:
        """The values under the roots through which they depend on these leaves, in order."""

        def dependent(values: Iterable[Value]) -> list[Value]:
            return [value for value in values if self.depends[value] & depends]

        def arguments(value: Value) -> list[Value]:
            return dependent(self.args[value][: 1 if self.ops[value] == 'exp_below' else None])

        return sorted(depth_first(dependent(roots), arguments))
