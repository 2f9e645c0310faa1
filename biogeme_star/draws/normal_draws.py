"""Turn uniform numbers into normal ones by Wichura's (1988) algorithm AS 241, in vector code.

Biogeme takes the central formula from 0 to 0.45, and the tail formula above. Its own types of
draws must do the same, or they would be other numbers than Biogeme's.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from biogeme_star.arrays import Floats
from biogeme_star.native.machine_code import DOUBLES, Emitter, Routine
from biogeme_star.native.vector_math import INTEGER, WIDTH

_CENTRAL_RANGE, _BIOGEMES_CENTRAL_RANGE = np.array([0.075, 0.925]), np.array([0, 0.45])
_CENTRAL_SHIFT, _TAIL_SHIFT, _FAR_TAIL = 0.180625, 1.6, 5.0
# Wichura's numerators and denominators, lowest power first.
# fmt: off
_CENTRAL = (
    (3.3871328727963665, 133.14166789178438, 1971.5909503065513, 13731.69376550946,
     45921.95393154987, 67265.7709270087, 33430.57558358813, 2509.0809287301227),
    (1.0, 42.31333070160091, 687.1870074920579, 5394.196021424751,
     21213.794301586597, 39307.89580009271, 28729.085735721943, 5226.495278852854),
)
_TAIL = (
    (1.4234371107496835, 4.630337846156546, 5.769497221460691, 3.6478483247632045,
     1.2704582524523684, 0.2417807251774506, 0.022723844989269184, 0.0007745450142783414),
    (1.0, 2.053191626637759, 1.6763848301838038, 0.6897673349851,
     0.14810397642748008, 0.015198666563616457, 0.0005475938084995345, 1.0507500716444169e-09),
)
_FAR = (
    (6.657904643501103, 5.463784911164114, 1.7848265399172913, 0.29656057182850487,
     0.026532189526576124, 0.0012426609473880784, 2.7115555687434876e-05, 2.0103343992922881e-07),
    (1.0, 0.599832206555888, 0.1369298809227358, 0.014875361290850615,
     0.0007868691311456133, 1.8463183175100548e-05, 1.421511758316446e-07, 2.0442631033899397e-15),
)
# fmt: on


def _emit(function: ir.Function) -> None:
    emitter, (numbers, count, central) = Emitter(function), function.args
    m = emitter.math
    low, high = (emitter.broadcast(emitter.read(central, end)) for end in (0, 1))

    def ratio(x: Any, polynomials: Any) -> Any:
        return m.divide(*(m.polynomial(x, coefficients) for coefficients in polynomials))

    with emitter.loop(0, count, WIDTH) as position:
        u = emitter.load(emitter.item(numbers, position))
        q, smaller = m.subtract(u, 0.5), m.minimum(u, m.subtract(1, u))
        r = m.intrinsic('sqrt', m.times(m.log(smaller), -1))
        is_central = emitter.b.and_(m.test(u, '>=', low), m.test(u, '<=', high))
        x = m.where(
            is_central, m.subtract(_CENTRAL_SHIFT, m.times(q, q)), m.subtract(r, _TAIL_SHIFT)
        )
        near = [
            [m.where(is_central, *pair) for pair in zip(*both, strict=True)]
            for both in zip(_CENTRAL, _TAIL, strict=True)
        ]
        is_far = emitter.b.and_(m.test(r, '>', _FAR_TAIL), emitter.b.not_(is_central))
        size = m.unless(is_far, ratio(x, near), lambda: ratio(m.subtract(r, _FAR_TAIL), _FAR))
        factor = m.where(is_central, q, m.where(m.test(q, '<', 0), -1, 1))
        result = m.where(m.test(u, '<', 1), m.times(factor, size), 0)
        emitter.store(result, emitter.item(numbers, position))
    emitter.b.ret_void()


_quantiles = Routine([DOUBLES, INTEGER, DOUBLES], _emit)


def make_normal(numbers: Floats, exact: bool = False) -> None:
    """In place, for a contiguous vector."""
    central = _CENTRAL_RANGE if exact else _BIOGEMES_CENTRAL_RANGE
    whole = len(numbers) // WIDTH * WIDTH
    if whole:
        _quantiles(numbers, whole, central)
    if whole < len(numbers):
        rest = np.resize(numbers[whole:], WIDTH)
        _quantiles(rest, WIDTH, central)
        numbers[whole:] = rest[: len(numbers) - whole]
