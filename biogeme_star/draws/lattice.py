"""Weighted points for each unit's integral over standard normal variables.

A unit's points are a rank-1 lattice with a random shift, stretched over that unit's posterior. The
stretch has heavier tails than any posterior, so the weighted integrand vanishes smoothly on the
faces of the unit cube. A lattice integrates such a function far better than other even sequences
do (Sloan and Joe, 1994).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from llvmlite import ir

from biogeme_star.arrays import Floats, Integers
from biogeme_star.native.machine_code import DOUBLES, INTEGERS, Emitter, Routine
from biogeme_star.native.vector_math import INTEGER, VECTOR, WIDTH

#: The number of points at each level: the largest prime up to 2 to that power.
COUNTS_BY_LEVEL = np.array(
    [1, 2, 3, 7, 13, 31, 61, 127, 251, 509, 1021, 2039, 4093, 8191, 16381, 32749, 65521]
)
# The stretch is logit(u) + c·(2u - 1)/(u(1 - u)). This c gives it Cauchy's tails, which reach the
# whole prior from any posterior, and costs a smooth integrand next to nothing.
_CAUCHY_SHARE = 0.02
# With 2^k points in d variables, the stretch is a + b·k/d² posterior deviations, up to a limit.
# That balances the tails against the resolution, on the models of benchmarks/integrals.py.
_LEAST_WIDTH, _WIDTH_GAIN, _MOST_WIDTH = 0.56, 0.6, 1.8
# A point this far beyond both 0 and the posterior mean weighs under 1e-12. It is moved in to that
# distance, where the model's exponentials are still finite.
_FARTHEST = 7.5
# The likelihood is scaled by its highest point, so that one must not have a weight of exactly 0.
_LEAST_WEIGHT = 1e-200
_EDGE = 1e-9


def _powers_of_a_primitive_root(prime: int) -> Integers:
    divisors = [k for k in range(2, prime) if (prime - 1) % k == 0]
    root = next(
        g for g in range(2, prime) if all(pow(g, (prime - 1) // k, prime) != 1 for k in divisors)
    )
    powers = np.ones(1, dtype=np.intp)
    while len(powers) < prime - 1:
        powers = np.append(powers, powers * pow(root, len(powers), prime) % prime)
    return powers[: prime - 1]


@lru_cache(maxsize=32)
def lattice(prime: int, dimensions: int) -> Floats:
    """One dimension a line, in whole vectors. It is built as by Nuyens and Cools (2006).

    Each component in turn minimises the worst error for smooth periodic functions. In the order of
    the powers of a primitive root, all the candidates' errors are one circular correlation.
    """
    powers = _powers_of_a_primitive_root(prime)
    x = powers / prime
    # With many variables, those terms that join only a few of them matter the most.
    kernel = 1 + 2 * np.pi**2 * (x * x - x + 1 / 6) / max(1, dimensions - 2)
    product, generator = kernel, [1]
    for _ in range(1, dimensions):
        errors = np.fft.irfft(np.conj(np.fft.rfft(product)) * np.fft.rfft(kernel), prime - 1)
        # Ties must not be left to the rounding, which differs between machines.
        best = int(np.argmax(errors <= errors.min() + 1e-9 * np.abs(errors).max()))
        product = product * np.roll(kernel, -best)
        generator.append(powers[best])
    return np.outer(generator, np.arange(-(-prime // WIDTH) * WIDTH)) % prime / prime


def _uniform_hash(keys: np.ndarray) -> Floats:
    """SplitMix64 (Steele, Lea and Flood, 2014): a unit's shift needs no stream and no seed."""
    x = keys * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return (x >> np.uint64(11)) * 2.0**-53


def _emit(function: ir.Function) -> None:
    e = Emitter(function)
    lines, units, stride, dimensions, base, shifts, means, roots, log_factors = function.args
    b, m = e.b, e.math
    stretched, (slope, square, z) = b.alloca(VECTOR, dimensions), [b.alloca(VECTOR) for _ in 'abc']

    def place(line: ir.Value) -> ir.Value:
        return e.item(b.inttoptr(e.read(lines, line), DOUBLES), b.add(b.mul(unit, stride), lane))

    with e.loop(0, units) as unit, e.loop(0, stride, WIDTH) as lane:
        b.store(VECTOR(1), slope)
        b.store(VECTOR(0), square)
        with e.loop(0, dimensions) as k:
            own = b.add(b.mul(unit, dimensions), k)
            u = e.load(e.item(base, b.add(b.mul(k, stride), lane)))
            u = m.add(u, e.broadcast(e.read(shifts, own)))
            u = m.where(m.test(u, '<', 1), u, m.subtract(u, 1))
            u = m.minimum(m.maximum(u, _EDGE), 1 - _EDGE)
            inverse = m.divide(1, m.times(u, m.subtract(1, u)))
            tail = m.times(m.times(m.subtract(u, 0.5), 2 * _CAUCHY_SHARE), inverse)
            b.store(m.add(m.log(m.times(m.times(u, u), inverse)), tail), e.item(stretched, k))
            rate = m.add(m.times(inverse, _CAUCHY_SHARE), 1 - 2 * _CAUCHY_SHARE)
            b.store(m.times(b.load(slope), m.times(inverse, rate)), slope)
            b.store(mean := e.broadcast(e.read(means, own)), z)
            with e.loop(0, b.add(k, INTEGER(1))) as j:
                entry = e.broadcast(e.read(roots, b.add(b.mul(own, dimensions), j)))
                b.store(m.intrinsic('fmuladd', entry, e.read(stretched, j), b.load(z)), z)
            value = b.load(z)
            b.store(m.intrinsic('fmuladd', value, value, b.load(square)), square)
            value = m.maximum(value, m.subtract(m.minimum(mean, 0), _FARTHEST))
            e.store(m.minimum(value, m.add(m.maximum(mean, 0), _FARTHEST)), place(k))
        exponent = m.intrinsic(
            'fmuladd', b.load(square), -0.5, e.broadcast(e.read(log_factors, unit))
        )
        weight = m.times(m.exp(m.maximum(exponent, math.log(_LEAST_WEIGHT))), b.load(slope))
        e.store(weight, place(dimensions))
    b.ret_void()


stretch = Routine([INTEGERS, *[INTEGER] * 3, *[DOUBLES] * 5], _emit)


@dataclass(frozen=True, eq=False)
class Points:
    """The points of some units. Only their recipe is stored, and they are made for each block."""

    #: With several classes, the last of these is the number of the class that a point serves.
    names: tuple[str, ...]
    #: The numbers of the units in their whole table, which decide their shifts.
    units: Integers
    #: By unit and class: the posterior mean, and the lower triangular root of its covariance.
    means: Floats
    roots: Floats
    levels: Integers
    #: Points that differ in this alone are independent.
    replicate: int = 0

    @classmethod
    def of_the_prior(
        cls, names: tuple[str, ...], classes: int, units: Integers, level: int
    ) -> 'Points':
        shape = len(units), classes, len(names) - (classes > 1)
        roots = np.broadcast_to(np.eye(shape[2]), (*shape, shape[2]))
        return cls(names, units, np.broadcast_to(0.0, shape), roots, np.full(len(units), level))

    def __getitem__(self, part: slice | Integers) -> 'Points':
        return Points(self.names, *(x[part] for x in self._arrays), self.replicate)  # type: ignore[arg-type, call-arg]

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Points) and self.replicate == other.replicate
        return is_alike and all(map(np.array_equal, self._arrays, other._arrays))  # type: ignore[attr-defined]

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.units, self.means, self.roots, self.levels

    @property
    def dimensions(self) -> int:
        return self.means.shape[2]

    def counts_at(self, levels: Integers) -> Integers:
        """Each of several classes has whole vectors."""
        counts, classes = COUNTS_BY_LEVEL[levels], self.means.shape[1]
        return counts if classes == 1 else classes * WIDTH * -(-counts // WIDTH)

    @cached_property
    def count(self) -> int:
        """For a unit, on average."""
        return round(self.counts_at(self.levels).mean())

    @property
    def independent(self) -> 'Points':
        return replace(self, replicate=self.replicate + 1)

    def fill(self, lines: Sequence[Floats]) -> None:
        """Into a contiguous array for each variable and one for the weights. All have one level."""
        (units, classes, size), level = self.means.shape, self.levels[0]
        base = lattice(prime := int(COUNTS_BY_LEVEL[level]), size)
        stride = base.shape[1]
        assert all(x.shape == (units, classes * stride) and x.flags.c_contiguous for x in lines)
        width = min(_LEAST_WIDTH + _WIDTH_GAIN * level / size**2, _MOST_WIDTH)
        roots = np.ascontiguousarray(width * self.roots)
        log_factors = np.log(roots.diagonal(0, 2, 3) / math.sqrt(2 * math.pi)).sum(axis=2)
        log_factors += math.log(self.count / classes / prime)
        keys = (self.replicate << 52) + (self.units[:, None] << 12) + np.arange(classes * size) + 1
        shifts, means = _uniform_hash(keys.astype(np.uint64)), np.ascontiguousarray(self.means)
        addresses = np.array([x.ctypes.data for x in (*lines[:size], lines[-1])], dtype=np.int64)
        stretch(addresses, units * classes, stride, size, base, shifts, means, roots, log_factors)
        if classes > 1:
            lines[size][:] = np.arange(classes).repeat(stride)
            lines[-1].reshape(-1, stride)[:, prime:] = _LEAST_WEIGHT

    def arrays(self) -> Floats:
        """The variables and then the weights, by unit and point."""
        lines = np.empty((len(self.names) + 1, len(self.units), -(-self.count // WIDTH) * WIDTH))
        self.fill(list(lines))
        return lines[..., : self.count]
