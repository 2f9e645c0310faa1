"""Small Numba routines that compile to SIMD loops over draws."""

import math
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from biogeme_star.arrays import Floats

# Neither set of flags lets the compiler assume that NaN and infinity cannot occur.
FUSE = {'contract'}
REORDER = {'contract', 'reassoc', 'nsz'}

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to an integer and leaves it, plus the exponent bias, in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))


@intrinsic
def _low_bits_as_exponent(_context: Any, _value: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(64))
        return builder.bitcast(builder.shl(bits, ir.IntType(64)(52)), ir.DoubleType())

    return types.float64(types.float64), generate


@njit(fastmath=FUSE, error_model='numpy', forceinline=True)
def exp_of_negative(x: float) -> float:
    """exp(x) for x ≤ 0, within 3 units in the last place. The C library's does not vectorise."""
    x = -709.0 if x < -709.0 else x
    rounded = x * (1 / math.log(2)) + _ROUNDER
    doublings = rounded - _ROUNDER
    r = (x - doublings * _LN2_HIGH) - doublings * _LN2_LOW
    c = _TAYLOR
    r2 = r * r
    r4 = r2 * r2
    low = (c[1] + c[2] * r) + (c[3] + c[4] * r) * r2
    middle = (c[5] + c[6] * r) + (c[7] + c[8] * r) * r2
    high = (c[9] + c[10] * r) + (c[11] + c[12] * r) * r2
    # At the lower limit the exponent bits are all 0, which makes the result exactly 0.
    power: float = _low_bits_as_exponent(rounded)
    return (1.0 + r * (low + r4 * (middle + r4 * high))) * power


@njit(fastmath=REORDER, error_model='numpy', forceinline=True)
def dot(a: Floats, i: int, b: Floats, j: int) -> float:
    """Row ``i`` of ``a`` times row ``j`` of ``b``."""
    total = 0.0
    for r in range(a.shape[1]):
        total += a[i, r] * b[j, r]
    return total


@njit(fastmath=FUSE, error_model='numpy', forceinline=True)
def add_multiple(a: Floats, i: int, factor: float, b: Floats, j: int) -> None:
    """Add ``factor`` times row ``j`` of ``b`` to row ``i`` of ``a``."""
    for r in range(a.shape[1]):
        a[i, r] += factor * b[j, r]


@njit(forceinline=True)
def fill(a: Floats, i: int, value: float) -> None:
    for r in range(a.shape[1]):
        a[i, r] = value
