"""Choose the interpreter's instructions for the part of a circuit that some outputs need."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from biogeme_star.kernels.engine.circuit import BY_DRAW, ROW, UNIT, Circuit, Value

# Up to this, a whole power is quicker by multiplication than by a log and an exponential.
_LARGEST_WHOLE_POWER = 16


def needed(circuit: Circuit, roots: Sequence[Value]) -> list[Value]:
    """Depth first, so that a value is made just before its use and few are alive at once."""
    order: list[Value] = []
    seen: set[Value] = set()
    stack = list(roots)[::-1]
    while stack:
        value = stack.pop()
        if value < 0:
            order.append(~value)
        elif value not in seen:
            seen.add(value)
            stack.append(~value)
            stack += circuit.args[value]
    return order


class Lowering:
    """A second circuit, whose operations are instructions. ``values`` maps the first to it."""

    def __init__(self, source: Circuit, roots: Sequence[Value]) -> None:
        self._source, self.circuit = source, Circuit()
        order = needed(source, roots)
        self._uses = Counter([*roots, *(arg for value in order for arg in source.args[value])])
        self.values: dict[Value, Value] = {}
        for value in order:
            self.values[value] = self._lower(value)

    def emit(self, op: str, *args: Value, level: int = 0) -> Value:
        """An instruction that runs at the level of its arguments, or at ``level`` if higher."""
        c = self.circuit
        for arg in args:
            level |= c.levels[arg]
        if level == ROW:
            args = tuple(c.new('gather', (a,), ROW) if c.levels[a] == UNIT else a for a in args)
        return c.new(op, args, level)

    def _as_product(self, value: Value, level: int) -> tuple[Value, ...]:
        """The two factors of a product that has no other use. Otherwise the value alone."""
        lowered = self.values[value]
        is_product = (
            self.circuit.ops[lowered] == 'multiply' and self.circuit.levels[lowered] == level
        )
        return self.circuit.args[lowered] if is_product and self._uses[value] == 1 else (lowered,)

    def _lower(self, value: Value) -> Value:
        source, c = self._source, self.circuit
        op, level = source.ops[value], source.levels[value]
        if not source.args[value]:
            return c.new(op, (), level, payload=source.payloads[value])
        if op == 'sum':
            return self._sum(source.args[value])
        args = [self.values[arg] for arg in source.args[value]]
        if op == 'exp':
            return self.emit('exp_below', args[0], c.zero)
        if op == 'power':
            return self._power(*args)
        if op == 'max_draws':
            return c.new(op, tuple(args), level)
        if op == 'sum_rows' and not level & BY_DRAW:
            return c.new('scatter', tuple(args), level)
        if op in ('sum_rows', 'sum_draws'):
            factors = (*self._as_product(source.args[value][0], c.levels[args[0]]), c.one)[:2]
            return c.new(op.replace('sum', 'dot'), factors, level)
        return self.emit(op, *args)

    def _sum(self, terms: Sequence[Value]) -> Value:
        """Lowest level first, and each product fused with its addition."""
        levels = self._source.levels
        first, *others = sorted(
            terms, key=lambda t: (levels[t], len(self._as_product(t, levels[t])))
        )
        total = self.values[first]
        for term in others:
            parts = self._as_product(term, levels[term] | self.circuit.levels[total])
            total = self.emit('add' if len(parts) == 1 else 'multiply_add', *parts, total)
        return total

    def _power(self, base: Value, power: Value) -> Value:
        c, emit = self.circuit, self.emit
        number = c.number(power)
        if number is not None and number % 1 == 0 and abs(number) <= _LARGEST_WHOLE_POWER:
            result = c.one
            for count in range(abs(int(number))):
                result = emit('multiply', result, base) if count else base
            return emit('reciprocal', result) if number < 0 else result

        def is_whole(x: Value) -> Value:
            return emit('equal', emit('truncate', x), x)

        size = emit('max', emit('multiply', base, c.constant(-1)), base)
        result = emit('exp_below', emit('multiply', power, emit('log', size)), c.zero)
        is_even = is_whole(emit('multiply', power, c.constant(0.5)))
        odd_sign = emit('where', is_whole(power), c.constant(-1), c.constant(np.nan))
        sign = emit(
            'where', emit('less', base, c.zero), emit('where', is_even, c.one, odd_sign), c.one
        )
        return emit('multiply', sign, result)
