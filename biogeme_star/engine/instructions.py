"""The interpreter's instructions, and the layout of a tape."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from biogeme_star.native.vector_math import WIDTH, VectorMath

#: The most numbers that one instruction handles. The registers in use then stay in the cache.
LANES = 256
#: One more vector keeps the registers off each other's cache lines.
REGISTER_SIZE = LANES + WIDTH


class Space(IntEnum):
    """What an operand's address moves with."""

    FIXED = 0
    UNIT = 1
    ROW = 2
    #: These three last for one tile only, and so stay in the cache.
    TILE_ROW = 3
    DRAW = 4
    ROW_DRAW = 5
    #: The draws of the whole block.
    DRAWS = 6


class Kind(IntEnum):
    #: One number serves every lane.
    SCALAR = 0
    VECTOR = 1
    #: A vector that counts as 0 in a unit's first row.
    RUNNING_SUM = 2


#: An instruction is a line with 0, its number and its length in fields, and then a line for each
#: operand, the result first: an offset in the workspace, a space and a kind.
FIELDS = 3
#: The most terms that one instruction adds up: scalar × vector, and vector × vector.
MOST_TERMS = {'linear': 6, 'products': 2}
#: The sums over draws in 'dots_draws'. Each has its result and two vectors.
DOTS = 4


def _indicator(operator: str) -> Callable[..., Any]:
    return lambda m, a, b: m.where(m.test(a, operator, b), 1, 0)


#: By name, the number of arguments and the function that emits the vector code.
ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    'copy': (1, lambda m, a: a),
    'multiply': (2, VectorMath.multiply_add),
    'reciprocal': (1, lambda m, a: m.divide(1, a)),
    'exp_below': (2, lambda m, a, b: m.exp(m.subtract(a, b))),
    'log': (1, VectorMath.log),
    'logistic': (1, VectorMath.logistic),
    'normal_cdf': (1, VectorMath.normal_cdf),
    'sin': (1, lambda m, a: m.intrinsic('sin', a)),
    'cos': (1, lambda m, a: m.intrinsic('cos', a)),
    'truncate': (1, lambda m, a: m.intrinsic('trunc', a)),
    'less': (2, _indicator('<')),
    'less_equal': (2, _indicator('<=')),
    'equal': (2, _indicator('==')),
    # The slope of the lesser of two. At a tie each side counts half, as in JAX.
    'step': (2, lambda m, a, b: m.where(m.test(a, '==', b), 0.5, _indicator('<')(m, a, b))),
    'minimum': (2, lambda m, a, b: m.where(m.is_nan(a), a, m.minimum(a, b))),
    'maximum': (2, lambda m, a, b: m.where(m.is_nan(a), a, m.maximum(a, b))),
    # These pass over a NaN in the first of the two that they compare.
    'max': (2, VectorMath.maximum),
    'max_if': (3, lambda m, a, b, c: m.where(m.test(a, '!=', 0), m.maximum(b, c), c)),
    'where': (3, lambda m, a, b, c: m.where(m.test(a, '!=', 0), b, c)),
}
#: An addend and pairs of factors. By name, whether each first factor is a scalar, and the pairs.
SUMS = {
    f'{family}_{count}': (family == 'linear', count)
    for family, most in MOST_TERMS.items()
    for count in range(1, most + 1)
}
#: Two vectors' product, those that move between levels, and BLAS's matrix product.
OTHERS = ('product', 'dot_draws', 'dots_draws', 'max_draws', 'gather', 'scatter', 'outer')
NUMBERS = {name: number for number, name in enumerate([*ELEMENTWISE, *SUMS, *OTHERS])}
