"""The operations of the expression graph. This table defines each of them once."""

import operator
from collections.abc import Callable
from enum import Flag, StrEnum, auto
from functools import reduce
from sys import float_info
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

#: The peak of no terms at all. It is finite, so that their sum still comes out as 0.
LOWEST_PEAK = -float_info.max / 2
ANY = None


class Trait(Flag):
    NONE = 0
    #: The value is 0 or 1.
    CONDITION = auto()
    #: The first argument must take one of the values in ``payload.keys``.
    KEYED = auto()
    #: Finite arguments can give a result that is not finite.
    CAN_FAIL = auto()
    #: One row of the table does not determine the value, whatever the arguments are.
    NOT_DATA = auto()


def product(*factors: Any) -> Any:
    """0 where a factor is 0, even if another is undefined."""
    result = reduce(operator.mul, factors)
    if np.isnan(np.min(result)):
        return np.where(reduce(np.logical_or, [x == 0 for x in factors]), 0.0, result)
    return result


def _peak(*values: Any) -> Any:
    peak: Any = LOWEST_PEAK
    for mantissa, exponent in zip(values, values[len(values) // 2 :], strict=False):
        peak = np.where(mantissa != 0, np.maximum(exponent, peak), peak)
    return peak


class Op(StrEnum):
    """A name, a number of arguments, traits, and the NumPy function if the operation is elementary.

    ``formulas`` spells the compound operations out in elementary ones.
    """

    arity: int | None
    traits: Trait
    function: Callable[..., Any] | None

    def __new__(
        cls, name: str, arity: int | None, traits: Trait = Trait.NONE, function: Any = None
    ) -> 'Op':
        op = str.__new__(cls, name)
        op._value_, op.arity, op.traits, op.function = name, arity, traits, function
        return op

    CONSTANT = 'constant', 0
    COLUMN = 'column', 0
    PARAMETER = 'parameter', 0, Trait.NOT_DATA
    DRAW = 'draw', 0, Trait.NOT_DATA
    RANDOM_VARIABLE = 'random_variable', 0, Trait.NOT_DATA
    #: A 0 that is added to a leaf, so that DERIVE can differentiate for it.
    SHIFT = 'shift', 0, Trait.NOT_DATA

    SUM = '+', ANY, Trait.NONE, lambda *terms: reduce(operator.add, terms)
    PRODUCT = '*', ANY, Trait.NONE, product
    DIVIDE = '/', 2, Trait.CAN_FAIL, np.divide
    POWER = '**', 2, Trait.CAN_FAIL, operator.pow
    POWER_CONSTANT = '^', 2, Trait.CAN_FAIL, operator.pow
    EXP = 'exp', 1, Trait.CAN_FAIL, np.exp
    EXPM1 = 'expm1', 1, Trait.NONE, np.expm1
    LOG = 'log', 1, Trait.CAN_FAIL, np.log
    SIN = 'sin', 1, Trait.NONE, np.sin
    COS = 'cos', 1, Trait.NONE, np.cos
    NORMAL_CDF = 'normal_cdf', 1, Trait.NONE, ndtr
    LOGISTIC = 'logistic', 1, Trait.NONE, expit
    SIGN = 'sign', 1, Trait.NONE, np.sign
    TRUNCATE = 'truncate', 1, Trait.NONE, np.trunc
    MINIMUM = 'minimum', 2, Trait.NONE, np.minimum
    MAXIMUM = 'maximum', 2, Trait.NONE, np.maximum
    #: Its argument, worked out once, and not term by term in every sum that it enters.
    WHOLE = 'whole', 1, Trait.NONE, np.positive

    EQUAL = '==', 2, Trait.CONDITION, np.equal
    NOT_EQUAL = '!=', 2, Trait.CONDITION, np.not_equal
    LESS = '<', 2, Trait.CONDITION, np.less
    LESS_EQUAL = '<=', 2, Trait.CONDITION, np.less_equal
    GREATER = '>', 2, Trait.CONDITION, np.greater
    GREATER_EQUAL = '>=', 2, Trait.CONDITION, np.greater_equal
    AND = 'and', 2, Trait.CONDITION, np.logical_and
    OR = 'or', 2, Trait.CONDITION, np.logical_or
    BELONGS = 'belongs', 1, Trait.CONDITION
    WHEN = 'when', 2, Trait.NONE, lambda condition, term: np.where(condition != 0, term, 0.0)
    WHERE = 'where', 3, Trait.NONE, lambda condition, yes, no: np.where(condition != 0, yes, no)
    SELECT = 'select', ANY, Trait.KEYED

    LOGZERO = 'logzero', 1, Trait.CAN_FAIL
    BOXCOX = 'boxcox', 2, Trait.CAN_FAIL
    #: Log probabilities. Arguments: the choice, the utilities, the availabilities, any others.
    LOGIT = 'logit', ANY, Trait.KEYED
    MEV = 'mev', ANY, Trait.KEYED
    #: A probability. Arguments: the answer, the index and the thresholds.
    ORDERED = 'ordered', ANY, Trait.KEYED
    #: An expression class of the user's own, for which only Biogeme has a formula.
    FOREIGN = 'foreign', ANY, Trait.CAN_FAIL

    MONTE_CARLO = 'monte_carlo', 1, Trait.NOT_DATA
    INTEGRATE = 'integrate', 1, Trait.NOT_DATA
    PANEL_SUM = 'panel_sum', 1, Trait.NOT_DATA
    DERIVE = 'derive', 2, Trait.NOT_DATA
    #: Several formulas as one root.
    OUTPUTS = 'outputs', ANY, Trait.NOT_DATA

    # These belong to the guard against underflow, and ``log_domain`` explains them.
    EXP_BELOW = 'exp_below', 2, Trait.NONE, lambda x, peak: np.exp(x - peak)
    LOG_ABS = 'log_abs', 1, Trait.NONE, lambda x: np.log(np.abs(x))
    PEAK = 'peak', ANY, Trait.NONE, _peak
    SCALED_SUM = 'scaled_sum', ANY
    DRAW_PEAK = 'draw_peak', 2, Trait.NOT_DATA
    SCALED_MEAN = 'scaled_mean', 2, Trait.NOT_DATA


CONDITIONS, KEYED, CAN_FAIL, NOT_DATA = (
    frozenset(op for op in Op if trait in op.traits)
    for trait in (Trait.CONDITION, Trait.KEYED, Trait.CAN_FAIL, Trait.NOT_DATA)
)
COMPARISONS = CONDITIONS - {Op.AND, Op.OR, Op.BELONGS}
CHOICE_MODELS = frozenset({Op.LOGIT, Op.MEV})
RANDOM = frozenset({Op.DRAW, Op.RANDOM_VARIABLE})
INTEGRALS = frozenset({Op.MONTE_CARLO, Op.INTEGRATE})
OVER_DRAWS = INTEGRALS | {Op.SCALED_MEAN, Op.DRAW_PEAK}
