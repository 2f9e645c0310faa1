"""Spell out Biogeme's compound operations, and those of its safe mode, in elementary ones."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from biogeme_star import graph
from biogeme_star.graph import (
    ONE,
    SAFE,
    ZERO,
    Nest,
    Node,
    Op,
    add,
    constant,
    multiply,
    subtract,
    when,
)
from biogeme_star.graph.log_domain import log_sum_exp

_FLOAT = np.finfo(np.float64)
_EPSILON = float(_FLOAT.eps)
_IMPOSSIBLE = constant(-math.inf)
# Below this, (exp(x) - 1) / x loses digits in its derivatives, and the series loses none.
_SERIES_BELOW, _SERIES_TERMS = 0.02, 8


def _apply(op: Op, *args: Node | float) -> Node:
    return Node(op, tuple(arg if isinstance(arg, Node) else constant(arg) for arg in args))


def _clip(x: Node, low: float, high: float) -> Node:
    return _apply(Op.MINIMUM, _apply(Op.MAXIMUM, x, low), high)


def _is_one_of(x: Node, codes: Sequence[float]) -> Node:
    return Node(Op.BELONGS, (x,), tuple(codes))


def _relative_exp(x: Node) -> Node:
    """(exp(x) - 1) / x."""
    series = ZERO
    for order in range(_SERIES_TERMS, 0, -1):
        series = add(multiply(series, x), constant(1 / math.factorial(order)))
    small = _apply(Op.LESS, multiply(x, x), _SERIES_BELOW**2)
    # A quotient would spend more on telling 0/0 than on dividing.
    closed_form = multiply(subtract(graph.exp(x), ONE), graph.divide(ONE, x))
    return _apply(Op.WHERE, small, series, closed_form)


def _box_cox(node: Node) -> Node:
    x, power = node.args
    logarithm = when(x, graph.log(x))
    return multiply(logarithm, _relative_exp(multiply(power, logarithm)))


def _whole(utilities: Sequence[Node]) -> list[Node]:
    return [node if node.is_data else Node(Op.WHOLE, (node,)) for node in utilities]


def _chosen(node: Node) -> list[Node]:
    """For each alternative, whether it is chosen and available."""
    choice = node.args[0]
    return [
        when(available, constant(choice.payload == code))
        if choice.op == Op.CONSTANT
        else when(available, _apply(Op.EQUAL, choice, code))
        for code, available in zip(node.payload.keys, graph.availabilities(node), strict=True)
    ]


def _offered(node: Node) -> list[Node]:
    return [when(available, ONE) for available in graph.availabilities(node)]


def _if_possible(chosen: Sequence[Node], log_probability: Node) -> Node:
    possible = add(*chosen)
    return (
        log_probability
        if possible is ONE
        else _apply(Op.WHERE, possible, log_probability, _IMPOSSIBLE)
    )


def _logit(node: Node) -> Node:
    chosen, utilities = _chosen(node), _whole(graph.utilities(node))
    own = add(*map(when, chosen, utilities))
    return _if_possible(chosen, subtract(own, log_sum_exp(_offered(node), utilities)))


def _mev(node: Node) -> Node:
    """Nested and cross-nested logit: P(i) = Σ_m P(i | m)·P(m)."""
    chosen, offered, utilities = _chosen(node), _offered(node), _whole(graph.utilities(node))
    scale = ONE if node.payload.scale is None else node.args[node.payload.scale]
    own = add(*map(when, chosen, utilities))

    def terms(nest: Nest) -> Iterator[tuple[Node, Node, Node, Node]]:
        """The choice's allocation to the nest and its log odds there, and the nest's own two."""
        mu = scale if nest.parameter is None else node.args[nest.parameter]
        ratio = ONE if mu is scale else graph.divide(mu, scale)
        alphas = {j: ONE if at is None else node.args[at] for j, at in nest.members}
        shares = {j: ONE if x is ONE else _apply(Op.POWER, x, ratio) for j, x in alphas.items()}

        def log_odds(weights: Mapping[int, Node]) -> tuple[Node, Node]:
            logsum = log_sum_exp([*weights.values()], [multiply(mu, utilities[j]) for j in weights])
            inclusive = multiply(logsum, graph.divide(ONE, ratio))
            return add(multiply(mu, own), subtract(inclusive, logsum)), inclusive

        weights = {j: when(offered[j], share) for j, share in shares.items()}
        allocation = add(*(when(chosen[j], share) for j, share in shares.items()))
        free = [j for j, alpha in alphas.items() if alpha.parameters]
        if not free or any(offered[j] is ONE and alphas[j].op == Op.CONSTANT for j in alphas):
            odds, inclusive = log_odds(weights)
            yield allocation, odds, ONE, inclusive
            return
        # A nest whose available members all have the allocation α is α times that with α = 1.
        # At α = 0 it has no logarithm, and a term of 0 carries its slope.
        total, count = add(*weights.values()), add(*(offered[j] for j in free))
        is_empty, has_none = _apply(Op.EQUAL, total, 0), _apply(Op.EQUAL, count, 0)
        odds, inclusive = log_odds(weights | {free[0]: add(weights[free[0]], is_empty)})
        yield when(total, allocation), odds, _apply(Op.NOT_EQUAL, total, 0), inclusive
        odds, inclusive = log_odds(
            {j: add(offered[j], has_none) if free[1:] else ONE for j in free}
        )
        allocation, alpha = (add(*(when(x[j], alphas[j]) for j in free)) for x in (chosen, offered))
        alpha = graph.divide(alpha, add(count, has_none))
        yield when(is_empty, allocation), odds, when(is_empty, alpha), inclusive

    allocations, odds, weights, inclusive = zip(
        *(term for nest in node.payload.nests for term in terms(nest)), strict=True
    )
    if any(at is not None for nest in node.payload.nests for _, at in nest.members):
        numerator = log_sum_exp(allocations, odds)
    else:
        numerator = add(*map(when, allocations, odds))
    return _if_possible(chosen, subtract(numerator, log_sum_exp(weights, inclusive)))


def _ordered(node: Node) -> Node:
    """The probability of the answer, from the two thresholds around it alone."""
    answer, index, *cuts = node.args
    formula = node.payload
    if formula.enforce_order:
        gaps = [log_sum_exp([ONE, ONE], [ZERO, subtract(b, a)]) for a, b in pairwise(cuts)]
        cuts = [add(*cuts[:1], *gaps[:count]) for count in range(len(cuts))]
    categories, neutral = formula.keys[: len(cuts) + 1], formula.keys[len(cuts) + 1 :]

    def cdf(codes: Sequence[float]) -> Node:
        tests = (_apply(Op.EQUAL, answer, code) for code in codes)
        distance = subtract(add(*map(when, tests, cuts)), index)
        return when(_is_one_of(answer, codes), _apply(formula.cdf, distance))

    upper = add(cdf(categories[:-1]), _apply(Op.EQUAL, answer, categories[-1]))
    least = formula.least_probability
    probability = _clip(subtract(upper, cdf(categories[1:])), least, 1 - least)
    return (
        _apply(Op.WHERE, _is_one_of(answer, neutral), ONE, probability) if neutral else probability
    )


def _safe_log(x: Node) -> Node:
    tangent = add(multiply(x, constant(1 / _EPSILON)), constant(math.log(_EPSILON) - 1))
    return _apply(Op.WHERE, _apply(Op.LESS, x, _EPSILON), tangent, graph.log(x))


def _safe_exponent(x: Node) -> Node:
    return _clip(x, math.log(_FLOAT.tiny), math.log(_FLOAT.max))


def _safe_power(base: Node, power: Node) -> Node:
    positive = graph.exp(multiply(power, graph.log(_apply(Op.MAXIMUM, base, _EPSILON))))
    return when(base, _apply(Op.WHERE, _apply(Op.LESS, base, 0), math.nan, positive))


def _safe_power_constant(base: Node, power: Node) -> Node:
    if power.payload != round(power.payload):
        return _safe_power(base, power)
    square = multiply(base, base)
    size = _apply(Op.POWER, add(square, constant(_EPSILON)), power.payload / 2)
    sign = _apply(Op.SIGN, base) if power.payload % 2 else ONE
    return when(_apply(Op.GREATER, square, _EPSILON**2 * (power.payload > 0)), multiply(sign, size))


_IN_SAFE_MODE: dict[Op, Callable[..., Node]] = {
    Op.DIVIDE: lambda a, b: graph.divide(multiply(a, b), add(multiply(b, b), constant(_EPSILON))),
    Op.EXP: lambda x: graph.exp(_safe_exponent(x)),
    Op.EXPM1: lambda x: _apply(Op.EXPM1, _safe_exponent(x)),
    Op.LOG: _safe_log,
    Op.LOGZERO: lambda x: when(x, _safe_log(x)),
    Op.POWER: _safe_power,
    Op.POWER_CONSTANT: _safe_power_constant,
}
ALTERED_BY_SAFE_MODE = frozenset(_IN_SAFE_MODE)


def _scaled_sum(node: Node) -> Node:
    count, peak = len(node.args) // 2, Node(Op.PEAK, node.args)
    return add(
        *(
            when(weight, multiply(weight, _apply(Op.EXP_BELOW, exponent, peak)))
            if node.is_data
            else multiply(weight, _apply(Op.EXP_BELOW, exponent, peak))
            for weight, exponent in zip(node.args[:count], node.args[count:], strict=True)
        )
    )


_FORMULAS: dict[Op, Callable[[Node], Node]] = {
    Op.BOXCOX: _box_cox,
    Op.EXPM1: lambda node: multiply(node.args[0], _relative_exp(node.args[0])),
    Op.LOGZERO: lambda node: when(node.args[0], graph.log(node.args[0])),
    Op.POWER_CONSTANT: lambda node: Node(Op.POWER, node.args),
    Op.LOGIT: _logit,
    Op.MEV: _mev,
    Op.ORDERED: _ordered,
    Op.SCALED_SUM: _scaled_sum,
}


def spelt_out(node: Node) -> Node | None:
    """The same value from simpler operations, or ``None`` if the node is elementary."""
    if node.args and node.payload == SAFE:
        return _IN_SAFE_MODE[node.op](*node.args)
    return _FORMULAS[node.op](node) if node.op in _FORMULAS else None
