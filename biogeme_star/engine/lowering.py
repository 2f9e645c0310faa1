"""Choose the interpreter's instructions for the part of a circuit that some outputs need."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from biogeme_star.engine.circuit import BY_DRAW, DRAW, ROW, ROW_DRAW, UNIT, Circuit, Value
from biogeme_star.engine.instructions import MOST_TERMS
from biogeme_star.traversal import depth_first

# Up to this, a whole power is quicker by multiplication than by a log and an exponential.
_LARGEST_WHOLE_POWER = 16

Pair = tuple[Value, Value]


def is_vector(own: int, level: int) -> bool:
    """Whether a value of its own level differs among the lanes of an instruction."""
    return bool(own & BY_DRAW) if level & BY_DRAW else own == level


def needed(circuit: Circuit, roots: Sequence[Value]) -> list[Value]:
    """Depth first, so that a value is made just before its use and few are alive at once."""
    return depth_first(roots, lambda value: circuit.args[value][::-1])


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

    def _lower(self, value: Value) -> Value:
        source, c = self._source, self.circuit
        op, level = source.ops[value], source.levels[value]
        if not source.args[value]:
            return c.new(op, (), level, payload=source.payloads[value])
        if op == 'sum':
            return self._sum(source.args[value])
        args = [self.values[arg] for arg in source.args[value]]
        if op == 'multiply':
            return self._added(c.zero, [(args[0], args[1])])
        if op == 'exp':
            return self.emit('exp_below', args[0], c.zero)
        if op == 'power':
            return self._power(*args)
        if op == 'max_draws':
            return c.new(op, tuple(args), level)
        if op == 'sum_rows' and not level & BY_DRAW:
            return c.new('scatter', tuple(args), level)
        if op in ('sum_rows', 'sum_draws'):
            return self._reduced(op, source.args[value][0], level)
        return self.emit(op, *args)

    def _pairs(self, value: Value) -> list[Pair]:
        """The factors of a sum of products that has no other use. Otherwise 1 and the value."""
        c, lowered = self.circuit, self.values[value]
        args = c.args[lowered]
        if c.ops[lowered] in MOST_TERMS and self._uses[value] == 1:
            pairs = list(zip(args[1::2], args[2::2], strict=True))
            if args[0] == c.zero:
                return pairs
            has_room = c.ops[lowered] == 'linear' and len(pairs) < MOST_TERMS['linear']
            if has_room and c.levels[args[0]] == c.levels[lowered]:
                return [(c.one, args[0]), *pairs]
        return [(c.one, lowered)]

    def _reduced(self, op: str, value: Value, level: int) -> Value:
        c, lowered, pairs = self.circuit, self.values[value], self._pairs(value)
        if op == 'sum_draws':
            # With a vector of ones, a plain sum can share an instruction with other dot products.
            pair = pairs[0] if len(pairs) == 1 else (c.one, lowered)
            ones = self.emit('copy', c.one, level=DRAW)
            return c.new('dot_draws', tuple(ones if x == c.one else x for x in pair), level)
        family = 'linear' if pairs == [(c.one, lowered)] else c.ops[lowered]
        return c.new(f'{family}_rows', sum(pairs, ()), level)

    def _sum(self, terms: Sequence[Value]) -> Value:
        """Lowest level first, and each product fused with its addition."""
        c, by_level = self.circuit, defaultdict(list)
        for term in terms:
            for a, b in self._pairs(term):
                by_level[c.levels[a] | c.levels[b]].append((a, b))
        if ROW in by_level and DRAW in by_level:
            by_level[ROW_DRAW].append((c.one, self._added(c.zero, by_level.pop(DRAW))))
        total = c.zero
        for level in sorted(by_level):
            total = self._added(total, by_level[level])
        return total

    def _added(self, total: Value, pairs: list[Pair]) -> Value:
        """``total`` plus products that are all of one level, or that meet it at one."""
        c, families = self.circuit, defaultdict(list)
        level = c.levels[total] | c.levels[pairs[0][0]] | c.levels[pairs[0][1]]
        for pair in pairs:
            a, b = sorted(pair, key=lambda x: (x != c.one, is_vector(c.levels[x], level)))
            if total == c.zero and a == c.one:
                total = b
                continue
            # Outside the draws, a unit's value is gathered into a vector for its rows.
            is_scalar = not c.levels[a] & (BY_DRAW if level & BY_DRAW else UNIT)
            families['linear' if is_scalar else 'products'].append((a, b))
        for family, most in MOST_TERMS.items():
            for first in range(0, len(own := families[family]), most):
                total = self.emit(family, total, *sum(own[first : first + most], ()))
        return total

    def _power(self, base: Value, power: Value) -> Value:
        c, emit = self.circuit, self.emit
        number = c.number(power)
        if number is not None and number % 1 == 0 and abs(number) <= _LARGEST_WHOLE_POWER:
            result = base
            for _ in range(1, abs(int(number))):
                result = emit('multiply', result, base)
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
