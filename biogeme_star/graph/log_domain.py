"""The guard against underflow: inside a logarithm, probabilities are mantissa × exp(exponent).

Products add exponents, which also splits a likelihood into its factors. A sum or an integral is
scaled by its largest exponent, its *peak*, whose derivative cancels and is taken to be 0:

- 'peak' and 'scaled_sum' take the mantissas and then the exponents of a sum's terms.
- 'draw_peak' and 'scaled_mean' take those of an integrand, and the integral's payload.

Mantissas may be 0 or negative, so a class share on its bound keeps its derivatives. The peak is
that of the terms that are not 0 or, if all are 0, of them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

from biogeme_star import graph
from biogeme_star.graph import ONE, ZERO, Node, Op

_PROBABILITIES = graph.CHOICE_MODELS | graph.INTEGRALS | {Op.PANEL_SUM, Op.ORDERED}
# The Hessian of a product has a term for each pair of factors, and that of their logs does not.
_MOST_MANTISSA_FACTORS = 2
# This many factors of 1e-16, the least that a difference of probabilities is, cannot underflow.
_MOST_UNSCALED_FACTORS = 16
_DISTRIBUTIONS = _PROBABILITIES | {Op.EXP, Op.NORMAL_CDF}


class _Scaled(NamedTuple):
    mantissa: Node
    exponent: Node = ZERO

    @property
    def log(self) -> Node:
        return graph.add(graph.log(self.mantissa), self.exponent)


def _sum(mantissas: Sequence[Node], exponents: Sequence[Node]) -> _Scaled:
    terms = [term for term in zip(mantissas, exponents, strict=True) if term[0] is not ZERO]
    if len(terms) <= 1:
        mantissa, exponent = terms[0] if terms else (ZERO, ZERO)
        return _Scaled(mantissa, graph.when(mantissa, exponent) if mantissa.is_data else exponent)
    arguments = tuple(part for parts in zip(*terms, strict=True) for part in parts)
    return _Scaled(Node(Op.SCALED_SUM, arguments), Node(Op.PEAK, arguments))


def log_sum_exp(weights: Sequence[Node], exponents: Sequence[Node]) -> Node:
    """log Σ weight × exp(exponent). Where a weight is 0, its exponent may be anything."""
    return _sum(weights, exponents).log


def _by_branch(node: Node, parts: Sequence[_Scaled]) -> _Scaled:
    mantissas, exponents = zip(*parts, strict=True)
    key = node.args[0]
    if node.op == Op.WHEN:
        return _Scaled(graph.when(key, mantissas[0]), graph.when(key, exponents[0]))
    codes = node.payload.keys
    return _Scaled(graph.select(key, codes, mantissas), graph.select(key, codes, exponents))


def _in_logs(factor: Node) -> _Scaled:
    if not factor.parameters:
        return _Scaled(factor)
    if factor.op == Op.ORDERED:
        return _Scaled(ONE, graph.log(factor))
    if factor.op in (Op.WHEN, Op.SELECT) and sum(bool(arg.parameters) for arg in factor.args) == 1:
        return _by_branch(factor, [_in_logs(term) for term in factor.args[1:]])
    return _Scaled(Node(Op.SIGN, (factor,)), Node(Op.LOG_ABS, (factor,)))


def _may_vanish(factor: Node) -> bool:
    """Whether a factor can be 0 with a slope that is not, as a share is on its bound."""
    if not factor.parameters or factor.op in (Op.EXP, Op.ORDERED, Op.NORMAL_CDF, Op.SIGN):
        return False
    if factor.op in (Op.DIVIDE, Op.SCALED_MEAN):
        return _may_vanish(factor.args[0])
    return factor.op not in (Op.PRODUCT, Op.WHEN, Op.SELECT) or any(map(_may_vanish, factor.args))


def _of_size_one(factor: Node) -> _Scaled:
    """The factor's size moves to the exponent, and its derivatives stay in the mantissa."""
    size = graph.when(factor, Node(Op.PEAK, (ONE, Node(Op.LOG_ABS, (factor,)))))
    return _Scaled(graph.multiply(factor, graph.exp(graph.negate(size))), size)


def _product(parts: Sequence[_Scaled], is_term: bool) -> _Scaled:
    """A factor of 0 has no logarithm, and its slope counts if the product ``is_term`` of a sum."""
    varying = sum(bool(part.mantissa.parameters or part.exponent is not ZERO) for part in parts)
    count = sum(bool(part.mantissa.parameters) for part in parts)
    mantissas, exponents = [], [part.exponent for part in parts]
    for mantissa, exponent in parts:
        # A lone factor times data, such as a term that is subtracted, cannot underflow.
        may_underflow = varying > 1 and mantissa.is_random and exponent is ZERO
        if _may_vanish(mantissa) and (is_term or mantissa.kinds.isdisjoint(_DISTRIBUTIONS)):
            is_one_of_many = count > _MOST_UNSCALED_FACTORS
            mantissa, exponent = _of_size_one(mantissa) if is_one_of_many else _Scaled(mantissa)
            exponents.append(exponent)
        elif count > _MOST_MANTISSA_FACTORS or may_underflow:
            mantissa, exponent = _in_logs(mantissa)
            exponents.append(exponent)
        mantissas.append(mantissa)
    return _Scaled(graph.multiply(*mantissas), graph.add(*exponents))


def _trajectory(log_row: Node) -> _Scaled:
    """A product over a person's rows, with its first two derivatives where some rows are 0.

    For the zeros z of one row the product is Σz, and of two it is ((Σz)² - Σz²) / 2.
    """
    terms = log_row.args if log_row.op == Op.SUM else (log_row,)
    logs = [t for t in terms if t.op == Op.LOG and t.payload is None and _may_vanish(t.args[0])]
    if not logs:
        return _Scaled(ONE, Node(Op.PANEL_SUM, (log_row,)))
    factor = graph.multiply(*(term.args[0] for term in logs))
    is_zero = Node(Op.EQUAL, (factor, ZERO))
    zero = graph.when(is_zero, factor)
    rest = graph.add(graph.when(factor, graph.log(factor)), *(t for t in terms if t not in logs))
    count, total, squares, exponent = (
        Node(Op.PANEL_SUM, (term,)) for term in (is_zero, zero, graph.multiply(zero, zero), rest)
    )
    pair = graph.multiply(
        graph.constant(0.5), graph.subtract(graph.multiply(total, total), squares)
    )
    return _Scaled(graph.select(count, (0.0, 1.0, 2.0), (ONE, total, pair)), exponent)


class _ScaledForms(dict[Node, _Scaled]):
    def __init__(self, are_terms: bool = False) -> None:
        super().__init__()
        self._are_terms = are_terms
        #: The forms of what stands below a sum.
        self._terms = self if are_terms else _ScaledForms(are_terms=True)

    def __missing__(self, node: Node) -> _Scaled:
        scaled = self[node] = _Scaled(node) if node.is_data else self._scaled(node)
        return scaled

    def _scaled(self, node: Node) -> _Scaled:
        if node.op == Op.EXP:
            if self._are_terms and node.args[0].op == Op.PANEL_SUM:
                return _trajectory(node.args[0].args[0])
            return _Scaled(ONE, node.args[0])
        if node.op == Op.PRODUCT:
            return _product([self[arg] for arg in node.args], self._are_terms)
        if node.op == Op.DIVIDE:
            above, below = (self[arg] for arg in node.args)
            reciprocal = graph.divide(ONE, below.mantissa, node.payload)
            if node.payload is None or below.exponent is ZERO:
                factors = [above, _Scaled(reciprocal, graph.negate(below.exponent))]
                return _product(factors, self._are_terms)
        elif node.op in graph.INTEGRALS and (inner := self[node.args[0]]).exponent is not ZERO:
            pair = tuple(inner)
            mean, peak = (Node(op, pair, node.payload) for op in (Op.SCALED_MEAN, Op.DRAW_PEAK))
            return _Scaled(mean, peak)
        elif node.op in (Op.SUM, Op.WHEN, Op.SELECT):
            forms, first = (self._terms, 0) if node.op == Op.SUM else (self, 1)
            parts = [forms[arg] for arg in node.args[first:]]
            if any(part.exponent is not ZERO for part in parts):
                mantissas, exponents = zip(*parts, strict=True)
                return _sum(mantissas, exponents) if node.op == Op.SUM else _by_branch(node, parts)
        return _Scaled(node)


def _is_sum_of_exponentials(node: Node) -> bool:
    """A log-sum written by hand."""
    if node.op == Op.WHEN:
        return _is_sum_of_exponentials(node.args[1])
    if node.op == Op.PRODUCT:
        others = [arg for arg in node.args if not arg.is_data]
        return len(others) == 1 and _is_sum_of_exponentials(others[0])
    if node.op == Op.SUM:
        return all(map(_is_sum_of_exponentials, node.args))
    return node.op == Op.EXP and node.payload is None


def in_log_domain(root: Node) -> Node:
    """``root`` with every logarithm of probabilities in a form that cannot underflow."""
    forms = _ScaledForms()
    per_row = {node.args[0] for node in graph.find([root], Op.PANEL_SUM)}

    def change(node: Node) -> Node:
        (inner,) = node.args
        is_probability = node in per_row or not inner.kinds.isdisjoint(_PROBABILITIES)
        if node.is_data or not (is_probability or _is_sum_of_exponentials(inner)):
            return node
        scaled = forms[inner]
        if scaled.exponent is not ZERO:
            return scaled.log
        # An integral is exact in safe mode too, whatever its integrand.
        return graph.log(inner) if inner.op in graph.INTEGRALS else node

    return graph.transform(root, [Op.LOG], change)


def with_scaled_ratios(root: Node) -> Node:
    """``root`` with each ratio of trajectories, a posterior mean say, safe from underflow."""
    forms = _ScaledForms()

    def change(node: Node) -> Node:
        if not all(Op.PANEL_SUM in arg.kinds for arg in node.args):
            return node
        above, below = (forms[arg] for arg in node.args)
        scale = graph.exp(graph.subtract(above.exponent, below.exponent))
        return graph.multiply(graph.divide(above.mantissa, below.mantissa), scale)

    return graph.transform(root, [Op.DIVIDE], change)
