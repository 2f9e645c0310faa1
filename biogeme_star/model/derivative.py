"""Symbolic derivatives of the expressions that make up random coefficients and class shares."""

from collections.abc import Iterator, Mapping

from biogeme_star.errors import NotApplicable
from biogeme_star.model import graph
from biogeme_star.model.graph import ONE, ZERO, Node


def _derivative(node: Node, slopes: Mapping[Node, Node]) -> Node:
    args = node.args
    inner = [slopes.get(arg, ZERO) for arg in args]
    if node.op == 'parameter':
        return ONE
    if node.op == 'sum':
        return graph.add(*inner)
    if node.op == 'product':
        terms = (graph.multiply(*args[:i], slope, *args[i + 1 :]) for i, slope in enumerate(inner))
        return graph.add(*terms)
    if node.op == 'divide':
        return graph.divide(graph.subtract(inner[0], graph.multiply(node, inner[1])), args[1])
    if node.op == 'exp':
        return graph.multiply(node, inner[0])
    if node.op == 'log':
        return graph.divide(inner[0], args[0])
    if node.op == 'power_constant':
        power = node.payload
        lowered = ONE if power == 1 else Node('power_constant', args, power - 1)
        return graph.multiply(graph.constant(power), lowered, inner[0])
    if node.op in ('when', 'select') and not args[0].parameters:
        cases = graph.branches(node)
        return graph.add(*(graph.when(test, slopes.get(term, ZERO)) for test, term in cases))
    raise NotApplicable(f'the mixture kernel cannot differentiate {graph.describe(node, 2)}')


def derivative(root: Node, name: str) -> Node:
    slopes: dict[Node, Node] = {}
    for node in graph.postorder([root], lambda node: name in node.parameters):
        if name in node.parameters:
            slopes[node] = _derivative(node, slopes)
    return slopes.get(root, ZERO)


def derivatives(root: Node, names: tuple[str, ...]) -> Iterator[tuple[tuple[int, ...], Node]]:
    """The value, the first and the second derivatives, each after the parameters' positions.

    Only those that are not 0 appear, and each pair of parameters appears once.
    """
    yield (), root
    for first, name in enumerate(names):
        if name in root.parameters:
            slope = derivative(root, name)
            yield (first,), slope
            for second in range(first, len(names)):
                if names[second] in slope.parameters:
                    yield (first, second), derivative(slope, names[second])
