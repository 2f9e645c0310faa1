"""The interpreter's instructions, and the layout of a tape."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from biogeme_star.kernels.engine.vector_math import WIDTH, VectorMath

#: The most numbers that one instruction handles. The registers in use then stay in the cache.
LANES = 256
#: One more vector keeps the registers off each other's cache lines.
REGISTER_SIZE = LANES + WIDTH


class Space(IntEnum):
    """What an operand's address moves with."""

    FIXED = 0
    UNIT = 1
    ROW = 2
    #: These two last for one tile only.
    DRAW = 3
    POINT = 4
    #: The draws of the whole block.
    DRAWS = 5


# An instruction is its number and four operands, the result first. An operand is an offset in
# the workspace, a space, and whether it is a vector. If not, one number serves every lane.
OPERANDS, OPERAND_FIELDS = 4, 3
INSTRUCTION_FIELDS = 1 + OPERANDS * OPERAND_FIELDS


def _indicator(operator: str) -> Callable[..., Any]:
    return lambda m, a, b: m.where(m.test(a, operator, b), 1, 0)


#: By name, the number of arguments and the function that emits the vector code.
ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    'copy': (1, lambda m, a: a),
    'add': (2, VectorMath.add),
    'multiply': (2, VectorMath.multiply_add),
    'multiply_add': (3, VectorMath.multiply_add),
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
    'max': (2, VectorMath.maximum),
    'where': (3, lambda m, a, b, c: m.where(m.test(a, '!=', 0), b, c)),
}
#: Those that move between levels, and BLAS's matrix product.
OTHERS = ('dot_draws', 'max_draws', 'dot_rows', 'gather', 'scatter', 'outer')
NUMBERS = {name: number for number, name in enumerate([*ELEMENTWISE, *OTHERS])}
