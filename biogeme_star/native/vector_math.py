"""Elementary functions as LLVM vector code, since the C library's take one number at a time.

They use no ``fastmath``: NaN, infinities and subnormal numbers come out as in NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

#: Numbers in a vector. LLVM splits it where the processor's own are narrower.
WIDTH = 8
DOUBLE, INTEGER = ir.DoubleType(), ir.IntType(64)
VECTOR, BITS = ir.VectorType(DOUBLE, WIDTH), ir.VectorType(INTEGER, WIDTH)

# ln 2 in two parts, the first of which has an exact product with any exponent (Cody and Waite).
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to a whole number, and leaves that in the low bits.
_ROUNDER = 1.5 * 2.0**52
_MANTISSA_BITS, _BIAS = 52, 1023
# Within this, an exponential is neither subnormal nor infinite.
_NORMAL_EXPONENT = 707
# The normal tail is a polynomial in (x - c) / (x + c). With this c, it is within 4e-15.
_TAIL_CENTRE, _TAIL_DEGREE = 5.0, 20


def _bits_of(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def _economised(taylor: Sequence[float], domain: Sequence[float], terms: int) -> list[float]:
    """Fewer terms that are as good over the domain (Lanczos). The first stays as it is."""
    chebyshev = Polynomial(taylor[1:]).convert(domain, Chebyshev).truncate(terms - 1)
    return [taylor[0], *chebyshev.convert(kind=Polynomial).coef]


# For (exp(x) - 1) / x, and for 2·atanh(s) / s in s². Both are within the rounding of a result.
_EXP_SERIES = _economised([1 / math.factorial(k) for k in range(1, 16)], (-0.3466, 0.3466), 11)
_LOG_SERIES = _economised([2 / k for k in range(1, 27, 2)], (0, 0.02944), 8)


@cache
def _tail_polynomial() -> list[float]:
    """For Φ(-x)·exp(x²/2)·(x + c), which is smooth all the way to infinity."""

    def scaled_tail(t: Any) -> Any:
        x = _TAIL_CENTRE * (1 + t) / (1 - t)
        return erfcx(x / math.sqrt(2)) / 2 * (x + _TAIL_CENTRE)

    chebyshev = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_tail, _TAIL_DEGREE)))


class VectorMath:
    """Emits operations on vectors. A float stands for a vector of it."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    @staticmethod
    def _vector(x: Any) -> Any:
        return x if isinstance(x, ir.Value) else ir.Constant(VECTOR, float(x))

    def intrinsic(self, name: str, *args: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR] * len(args))
        function = self.builder.module.declare_intrinsic(f'llvm.{name}.v{WIDTH}f64', fnty=kind)
        return self.builder.call(function, list(map(self._vector, args)))

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(self._vector(a), self._vector(b))

    def subtract(self, a: Any, b: Any) -> Any:
        return self.builder.fsub(self._vector(a), self._vector(b))

    def times(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(self._vector(a), self._vector(b))

    def divide(self, a: Any, b: Any) -> Any:
        return self.builder.fdiv(self._vector(a), self._vector(b))

    def test(self, a: Any, operator: str, b: Any) -> Any:
        compare = self.builder.fcmp_unordered if operator == '!=' else self.builder.fcmp_ordered
        return compare(operator, self._vector(a), self._vector(b))

    def where(self, mask: Any, yes: Any, no: Any) -> Any:
        return self.builder.select(mask, self._vector(yes), self._vector(no))

    def is_nan(self, x: Any) -> Any:
        return self.test(x, '!=', x)

    def unless(self, mask: Any, usual: Any, rare: Callable[[], Any]) -> Any:
        """``where(mask, rare(), usual)``, which runs the rare code only if some lane needs it."""
        b, lanes = self.builder, ir.IntType(WIDTH)
        is_needed, before = b.icmp_unsigned('!=', b.bitcast(mask, lanes), lanes(0)), b.block
        with b.if_then(is_needed, likely=False):
            mended, last = self.where(mask, rare(), usual), b.block
        result = b.phi(VECTOR)
        result.add_incoming(usual, before)
        result.add_incoming(mended, last)
        return result

    def maximum(self, a: Any, b: Any) -> Any:
        """``b`` if either is NaN."""
        return self.where(self.test(a, '>', b), a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return self.where(self.test(a, '<', b), a, b)

    def multiply_add(self, a: Any, b: Any, c: Any = None) -> Any:
        """a·b + c, where a product with 0 is 0 whatever the other factor."""
        counts = self.builder.and_(self.test(a, '!=', 0), self.test(b, '!=', 0))
        if c is None:
            return self.where(counts, self.times(a, b), 0)
        return self.where(counts, self.intrinsic('fmuladd', a, b, c), c)

    def polynomial(self, x: Any, coefficients: Sequence[Any]) -> Any:
        """Horner's scheme on pairs of terms, which halves its chain of dependent operations."""
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        terms = [self.intrinsic('fmuladd', high, x, low) for low, high in pairs]
        *terms, result = *terms, *coefficients[2 * len(terms) :]
        square = self.times(x, x)
        for term in reversed(terms):
            result = self.intrinsic('fmuladd', result, square, term)
        return result

    def _integers(self, method: str, bits: Any, other: Any) -> Any:
        other = other if isinstance(other, ir.Value) else ir.Constant(BITS, other)
        return getattr(self.builder, method)(self.builder.bitcast(bits, BITS), other)

    def _reduced_exp(self, x: Any) -> tuple[Any, Any]:
        """exp(x) as a number near 1, and a power of 2 in the low bits of another."""
        rounded = self.intrinsic('fmuladd', x, 1 / math.log(2), _ROUNDER)
        doublings = self.subtract(rounded, _ROUNDER)
        rest = self.intrinsic('fmuladd', doublings, -_LN2_HIGH, x)
        rest = self.intrinsic('fmuladd', doublings, -_LN2_LOW, rest)
        return self.intrinsic('fmuladd', self.polynomial(rest, _EXP_SERIES), rest, 1), rounded

    def exp(self, x: Any) -> Any:
        def at_the_ends() -> Any:
            result, rounded = self._reduced_exp(self.minimum(710, self.maximum(-746, x)))
            # In two steps, because the power of 2 alone may be out of range.
            twice_biased = self._integers('sub', rounded, _bits_of(_ROUNDER) - 2 * _BIAS)
            half = self._integers('lshr', twice_biased, 1)
            for exponent in (half, self._integers('sub', twice_biased, half)):
                power = self._integers('shl', exponent, _MANTISSA_BITS)
                result = self.times(result, self.builder.bitcast(power, VECTOR))
            return result

        near_one, rounded = self._reduced_exp(x)
        bits = self._integers('add', near_one, self._integers('shl', rounded, _MANTISSA_BITS))
        is_extreme = self.builder.not_(self.test(self.intrinsic('fabs', x), '<', _NORMAL_EXPONENT))
        return self.unless(is_extreme, self.builder.bitcast(bits, VECTOR), at_the_ends)

    def _log_of_normal(self, x: Any, doublings: int = 0) -> Any:
        """Of x / 2^doublings."""
        # x = mantissa × 2^exponent, with the mantissa between √½ and √2.
        lowest = _bits_of(math.sqrt(0.5))
        bits = self._integers('add', x, _bits_of(1.0) - lowest)
        biased = self._integers(
            'or_', self._integers('lshr', bits, _MANTISSA_BITS), _bits_of(2.0**52)
        )
        exponent = self.subtract(self.builder.bitcast(biased, VECTOR), 2.0**52 + _BIAS + doublings)
        bits = self._integers('add', self._integers('and_', bits, 2**_MANTISSA_BITS - 1), lowest)
        mantissa = self.builder.bitcast(bits, VECTOR)
        # log(mantissa) = 2·atanh(s).
        s = self.divide(self.subtract(mantissa, 1), self.add(mantissa, 1))
        series = self.polynomial(self.times(s, s), _LOG_SERIES)
        small = self.intrinsic('fmuladd', s, series, self.times(exponent, _LN2_LOW))
        return self.intrinsic('fmuladd', exponent, _LN2_HIGH, small)

    def log(self, x: Any) -> Any:
        def at_the_ends() -> Any:
            result = self._log_of_normal(self.times(x, 2.0**54), 54)
            result = self.where(self.test(x, '<', math.inf), result, x)
            not_positive = self.where(self.test(x, '==', 0), -math.inf, math.nan)
            return self.where(self.test(x, '>', 0), result, not_positive)

        least = _bits_of(float(np.finfo(np.float64).tiny))
        span = ir.Constant(BITS, _bits_of(math.inf) - least)
        is_extreme = self.builder.icmp_unsigned('>=', self._integers('sub', x, least), span)
        return self.unless(is_extreme, self._log_of_normal(x), at_the_ends)

    def logistic(self, x: Any) -> Any:
        return self.divide(1, self.add(1, self.exp(self.builder.fneg(x))))

    def normal_cdf(self, x: Any) -> Any:
        # The tail is 0 long before 40, and infinity would give NaN.
        size = self.minimum(40, self.intrinsic('fabs', x))
        inverse = self.divide(1, self.add(size, _TAIL_CENTRE))
        t = self.times(self.subtract(size, _TAIL_CENTRE), inverse)
        scaled = self.times(self.polynomial(t, _tail_polynomial()), inverse)
        tail = self.times(scaled, self.exp(self.times(self.times(size, size), -0.5)))
        return self.where(self.test(x, '>', 0), self.subtract(1, tail), tail)
