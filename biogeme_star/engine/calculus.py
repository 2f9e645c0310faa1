"""The partial derivatives of each operation, and sparse gradients by forward accumulation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import pi, sqrt

from biogeme_star.engine.circuit import Circuit, Value

#: Derivatives by the input that they are for. Those that are 0 are left out.
Gradient = dict[Value, Value]


def _density(c: Circuit, x: Value) -> Value:
    return c.scale(1 / sqrt(2 * pi), c.apply('exp', c.scale(-0.5, c.multiply(x, x))))


def _lowered(c: Circuit, base: Value, power: Value, by: int) -> Value:
    return c.apply('power', base, c.subtract(power, c.constant(by)))


# Each takes the circuit, the argument, the result and, for the second, the first derivative.
_UNARY: dict[str, tuple[Callable[..., Value], Callable[..., Value]]] = {
    'exp': (lambda c, x, y: y, lambda c, x, y, slope: y),
    'exp_below': (lambda c, x, y: y, lambda c, x, y, slope: y),
    'log': (
        lambda c, x, y: c.apply('reciprocal', x),
        lambda c, x, y, slope: c.scale(-1, c.multiply(slope, slope)),
    ),
    'reciprocal': (
        lambda c, x, y: c.scale(-1, c.multiply(y, y)),
        lambda c, x, y, slope: c.scale(-2, c.multiply(slope, y)),
    ),
    'normal_cdf': (
        lambda c, x, y: _density(c, x),
        lambda c, x, y, slope: c.scale(-1, c.multiply(slope, x)),
    ),
    'logistic': (
        lambda c, x, y: c.multiply(y, c.subtract(c.one, y)),
        lambda c, x, y, slope: c.multiply(slope, c.add([c.one, c.scale(-2, y)])),
    ),
    'sin': (lambda c, x, y: c.apply('cos', x), lambda c, x, y, slope: c.scale(-1, y)),
    'cos': (lambda c, x, y: c.scale(-1, c.apply('sin', x)), lambda c, x, y, slope: c.scale(-1, y)),
}


def partials(c: Circuit, value: Value, depends: int) -> list[tuple[Value, Value]]:
    """Each argument that depends on these leaves, with the value's derivative for it."""
    op, args = c.ops[value], c.args[value]
    pairs: Iterable[tuple[Value, Value]]
    if op in _UNARY:
        pairs = [(args[0], _UNARY[op][0](c, args[0], value))]
    elif op == 'multiply':
        pairs = zip(args, args[::-1], strict=True)
    elif op == 'where':
        taken = c.where(args[0], c.one, c.zero)
        pairs = [(args[1], taken), (args[2], c.where(args[0], c.zero, c.one))]
    elif op in ('minimum', 'maximum'):
        a, b = args if op == 'minimum' else args[::-1]
        pairs = zip(args, (c.apply('step', a, b), c.apply('step', b, a)), strict=True)
    elif op == 'power':
        base, power = args
        for_base = c.multiply(power, _lowered(c, base, power, 1))
        pairs = [(base, for_base), (power, c.multiply(value, c.apply('log', base)))]
    else:
        pairs = [(arg, c.one) for arg in args]
    return [(arg, slope) for arg, slope in pairs if c.depends[arg] & depends]


def second_partials(c: Circuit, value: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Two arguments and the second derivative for them. Each mixed pair comes once."""
    op, args = c.ops[value], c.args[value]
    if op in _UNARY:
        first, second = _UNARY[op]
        yield args[0], args[0], second(c, args[0], value, first(c, args[0], value))
    elif op == 'multiply':
        yield args[0], args[1], c.constant(2 if args[0] == args[1] else 1)
    elif op == 'power':
        base, power = args
        log, falling = c.apply('log', base), c.multiply(power, c.subtract(power, c.one))
        yield base, base, c.multiply(falling, _lowered(c, base, power, 2))
        yield power, power, c.multiply(value, c.multiply(log, log))
        mixed = c.multiply(_lowered(c, base, power, 1), c.add([c.one, c.multiply(power, log)]))
        yield base, power, c.scale(2 if base == power else 1, mixed)


def combine(c: Circuit, terms: Iterable[tuple[Value, Gradient]]) -> Gradient:
    """Σ factor × gradient."""
    parts = defaultdict(list)
    for factor, gradient in terms:
        for leaf, slope in gradient.items():
            parts[leaf].append(c.multiply(factor, slope))
    return {leaf: c.add(slopes) for leaf, slopes in parts.items()}


def expanded(c: Circuit, gradient: Gradient, inner: Mapping[Value, Gradient]) -> Gradient:
    """By the chain rule, through the leaves that have an ``inner`` gradient."""
    return combine(c, ((slope, inner.get(leaf, {leaf: c.one})) for leaf, slope in gradient.items()))


class Gradients:
    """Gradients for the parameters or for the shifts, worked out on demand.

    A linear index is a leaf up to the sum over rows, and a random coefficient up to that over
    draws. ``indices`` and ``coefficients`` have their own gradients.
    """

    def __init__(
        self,
        circuit: Circuit,
        depends: int,
        indices: Mapping[Value, Gradient],
        coefficients: Mapping[Value, Gradient],
    ) -> None:
        self._circuit, self._depends = circuit, depends
        self._indices, self._coefficients = indices, coefficients
        self._known = {value: {value: circuit.one} for value in coefficients}

    def __getitem__(self, root: Value) -> Gradient:
        c, known = self._circuit, self._known
        stack = [root]
        while stack:
            value = stack[-1]
            if value in known:
                stack.pop()
                continue
            pairs = partials(c, value, self._depends) if c.depends[value] & self._depends else []
            if missing := [arg for arg, _ in pairs if arg not in known]:
                stack += missing
            else:
                known[value] = self._gradient(value, pairs)
        return known[root]

    def _gradient(self, value: Value, pairs: list[tuple[Value, Value]]) -> Gradient:
        c, op = self._circuit, self._circuit.ops[value]
        if op == 'input':
            return {value: c.one} if c.depends[value] & self._depends else {}
        inner = combine(c, ((slope, self._known[arg]) for arg, slope in pairs))
        if op == 'sum_rows':
            inner = expanded(c, inner, self._indices)
            return {leaf: c.sum_rows(slope) for leaf, slope in inner.items()}
        if op == 'sum_draws':
            inner = expanded(c, inner, self._coefficients)
            return {leaf: c.sum_draws(slope) for leaf, slope in inner.items()}
        return inner
