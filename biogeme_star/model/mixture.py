"""Recognise a mixture of logits, and separate what varies by row from what varies by draw."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from biogeme_star.errors import NotApplicable
from biogeme_star.model import graph
from biogeme_star.model.graph import ONE, ZERO, Node

#: Σ draw factor × row factor, keyed by the draw factor.
Separated = dict[Node, Node]


@dataclass(frozen=True)
class Component:
    """``share`` times the mean over draws of the product of ``logit`` over a unit's rows."""

    share: Node
    logit: Node


def _is_share(node: Node) -> bool:
    logits = graph.find([node], 'logit')
    observes = any(logit.args[0].op != 'constant' for logit in logits)
    return not (observes or node.is_random or 'panel_sum' in node.kinds)


def _spelt_out(share: Node) -> Node:
    """A share whose logit formulas are plain arithmetic, which can be differentiated."""
    replacements: dict[Node, Node] = {}
    for logit in graph.find([share], 'logit'):
        if logit.args[0].payload not in logit.payload.keys:
            raise NotApplicable('a class share refers to a class that does not exist')
        position = logit.payload.keys.index(logit.args[0].payload)
        utilities, available = graph.utilities(logit), graph.availabilities(logit)
        odds = [
            graph.when(switch, graph.exp(graph.subtract(utility, utilities[position])))
            for utility, switch in zip(utilities, available, strict=True)
        ]
        odds[position] = ONE
        probability = graph.when(available[position], graph.divide(ONE, graph.add(*odds)))
        replacements |= {logit: graph.log(probability), graph.exp(logit): probability}
    return graph.rewrite(share, replacements)


def _components(node: Node, panel: bool) -> list[Component]:
    if node.op == 'monte_carlo' and 'monte_carlo' not in node.args[0].kinds:
        return _components(node.args[0], panel)
    if node.op == 'sum':
        return [part for arg in node.args for part in _components(arg, panel)]
    if node.op == 'exp' and (not panel or node.args[0].op == 'panel_sum'):
        kernel = node.args[0].args[0] if panel else node.args[0]
        if kernel.op == 'logit' and kernel.kinds.isdisjoint({'monte_carlo', 'panel_sum'}):
            return [Component(ONE, kernel)]
    linear_maps = graph.linear_maps(node, _is_share)
    if linear_maps is None:
        raise NotApplicable('the likelihood is not a mixture of plain logits')
    return [
        Component(_spelt_out(apply(part.share)), part.logit)
        for operand, apply in linear_maps
        for part in _components(operand, panel)
    ]


def mixture_components(log_likelihood: Node, panel: bool) -> list[Component]:
    if not log_likelihood.kinds.isdisjoint({'integrate', 'derive'}):
        raise NotApplicable('the model uses IntegrateNormal or Derive')
    likelihood = log_likelihood.args[0] if log_likelihood.op == 'log' else graph.exp(log_likelihood)
    return _components(likelihood, panel)


def _collect(pairs: Iterable[tuple[Node, Node]]) -> Separated:
    terms = defaultdict(list)
    for by_draw, by_row in pairs:
        terms[by_draw].append(by_row)
    totals = {by_draw: graph.add(*parts) for by_draw, parts in terms.items()}
    return {by_draw: by_row for by_draw, by_row in totals.items() if by_row is not ZERO}


def separate(node: Node) -> Separated:
    """``node`` as a sum of products of a random factor and a factor without draws."""
    if not node.is_random:
        return _collect([(ONE, node)])
    if not node.parameters and 'column' not in node.kinds:
        return {node: ONE}
    if node.op == 'sum':
        return _collect(pair for arg in node.args for pair in separate(arg).items())
    if node.op == 'product':
        product = {ONE: ONE}
        for factor in map(separate, node.args):
            product = _collect(
                (graph.multiply(draw, other_draw), graph.multiply(row, other_row))
                for draw, row in product.items()
                for other_draw, other_row in factor.items()
            )
        return product
    if node.op == 'exp':
        parts = separate(node.args[0])
        fixed = parts.pop(ONE, ZERO)
        random = graph.add(*(graph.multiply(row, draw) for draw, row in parts.items()))
        return {graph.exp(random): graph.exp(fixed)}
    if node.op == 'divide' and node.args[1].is_random:
        reciprocal = graph.divide(ONE, node.args[1])
        parts = separate(node.args[0])
        return {graph.multiply(draw, reciprocal): row for draw, row in parts.items()}
    linear_maps = graph.linear_maps(node, lambda arg: not arg.is_random)
    if linear_maps is None:
        return {node: ONE}
    return _collect(
        (draw, apply(row))
        for operand, apply in linear_maps
        for draw, row in separate(operand).items()
    )
