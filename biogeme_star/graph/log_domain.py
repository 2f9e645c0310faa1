"""The guard against underflow: inside a logarithm, probabilities are mantissa × exp(exponent).

Products add exponents, which also splits a likelihood into its factors. A sum or an integral is
scaled by its largest exponent, its *peak*, whose derivative cancels and is taken to be 0:

- 'peak' and 'scaled_sum' take the mantissas and then the exponents of a sum's terms.
- 'draw_peak' and 'scaled_mean' take those of an integrand, and the integral's payload.

Mantissas may be 0 or negative, so a class share on its bound keeps its derivatives.
"""

from collections.abc import Sequence
from sys import float_info
from typing import NamedTuple

from biogeme_star import graph
from biogeme_star.graph import ONE, ZERO, Node

#: The peak of no terms at all. It is finite, so that their sum still comes out as 0.
LOWEST_PEAK = -float_info.max / 2
_PROBABILITIES = graph.CHOICE_MODELS | graph.INTEGRALS | {'panel_sum', 'ordered'}
# The Hessian of a product has a term for each pair of factors, and that of their logs does not.
_MOST_MANTISSA_FACTORS = 2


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
    return _Scaled(Node('scaled_sum', arguments), Node('peak', arguments))


def log_sum_exp(weights: Sequence[Node], exponents: Sequence[Node]) -> Node:
    """log Σ weight × exp(exponent). Where a weight is 0, its exponent may be anything."""
    return _sum(weights, exponents).log


def _by_branch(node: Node, parts: Sequence[_Scaled]) -> _Scaled:
    mantissas, exponents = zip(*parts, strict=True)
    key = node.args[0]
    if node.op == 'when':
        return _Scaled(graph.when(key, mantissas[0]), graph.when(key, exponents[0]))
    codes = node.payload.keys
    return _Scaled(graph.select(key, codes, mantissas), graph.select(key, codes, exponents))


def _in_logs(factor: Node) -> _Scaled:
    if not factor.parameters:
        return _Scaled(factor)
    if factor.op == 'ordered':
        return _Scaled(ONE, graph.log(factor))
    if factor.op in ('when', 'select') and sum(bool(arg.parameters) for arg in factor.args) == 1:
        return _by_branch(factor, [_in_logs(term) for term in factor.args[1:]])
    return _Scaled(Node('sign', (factor,)), Node('log_abs', (factor,)))


def _product(parts: Sequence[_Scaled]) -> _Scaled:
    varying = sum(bool(part.mantissa.parameters or part.exponent is not ZERO) for part in parts)
    many = sum(bool(part.mantissa.parameters) for part in parts) > _MOST_MANTISSA_FACTORS
    mantissas, exponents = [], [part.exponent for part in parts]
    for mantissa, exponent in parts:
        # A lone factor times data, such as a term that is subtracted, cannot underflow.
        if many or (varying > 1 and mantissa.is_random and exponent is ZERO):
            mantissa, exponent = _in_logs(mantissa)
            exponents.append(exponent)
        mantissas.append(mantissa)
    return _Scaled(graph.multiply(*mantissas), graph.add(*exponents))


class _ScaledForms(dict[Node, _Scaled]):
    def __missing__(self, node: Node) -> _Scaled:
        scaled = self[node] = _Scaled(node) if node.is_data else self._scaled(node)
        return scaled

    def _scaled(self, node: Node) -> _Scaled:
        if node.op == 'exp':
            return _Scaled(ONE, node.args[0])
        if node.op == 'product':
            return _product([self[arg] for arg in node.args])
        if node.op == 'divide':
            above, below = (self[arg] for arg in node.args)
            reciprocal = graph.divide(ONE, below.mantissa, node.payload)
            if node.payload is None or below.exponent is ZERO:
                return _product([above, _Scaled(reciprocal, graph.negate(below.exponent))])
        elif node.op in graph.INTEGRALS and (inner := self[node.args[0]]).exponent is not ZERO:
            pair = tuple(inner)
            mean, peak = (Node(op, pair, node.payload) for op in ('scaled_mean', 'draw_peak'))
            return _Scaled(mean, peak)
        elif node.op in ('sum', 'when', 'select'):
            parts = [self[arg] for arg in node.args[node.op != 'sum' :]]
            if any(part.exponent is not ZERO for part in parts):
                mantissas, exponents = zip(*parts, strict=True)
                return _sum(mantissas, exponents) if node.op == 'sum' else _by_branch(node, parts)
        return _Scaled(node)


def _is_sum_of_exponentials(node: Node) -> bool:
    """A log-sum written by hand, as Biogeme writes its nests before 3.3.4."""
    if node.op == 'when':
        return _is_sum_of_exponentials(node.args[1])
    if node.op == 'product':
        others = [arg for arg in node.args if not arg.is_data]
        return len(others) == 1 and _is_sum_of_exponentials(others[0])
    if node.op == 'sum':
        return all(map(_is_sum_of_exponentials, node.args))
    return node.op == 'exp' and node.payload is None


def in_log_domain(root: Node) -> Node:
    """``root`` with every logarithm of probabilities in a form that cannot underflow."""
    forms = _ScaledForms()
    per_row = {node.args[0] for node in graph.find([root], 'panel_sum')}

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

    return graph.transform(root, ['log'], change)


def with_scaled_ratios(root: Node) -> Node:
    """``root`` with each ratio of trajectories, a posterior mean say, safe from underflow."""
    forms = _ScaledForms()

    def change(node: Node) -> Node:
        if not all('panel_sum' in arg.kinds for arg in node.args):
            return node
        above, below = (forms[arg] for arg in node.args)
        scale = graph.exp(graph.subtract(above.exponent, below.exponent))
        return graph.multiply(graph.divide(above.mantissa, below.mantissa), scale)

    return graph.transform(root, ['divide'], change)
