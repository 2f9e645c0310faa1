"""Find the parameters that play a special part in a model."""

from biogeme_star.model import graph
from biogeme_star.model.graph import Node


def nest_parameters(root: Node) -> set[str]:
    names = set()
    for node in graph.find([root], 'mev'):
        first = 1 + 2 * len(node.payload.keys)
        nests = node.args[first : first + node.payload.nests]
        names |= {nest.payload for nest in nests if nest.op == 'parameter'}
    # Up to Biogeme 3.3.3, a nest is a logit whose utilities hold both 1/μ and exp(μ·V).
    inside = [part for node in graph.find([root], 'logit') for part in graph.utilities(node)]
    divisors = {node.args[1] for node in graph.find(inside, 'divide')}
    exponents = [node.args[0] for node in graph.find(inside, 'exp')]
    factors = {arg for node in exponents if node.op == 'product' for arg in node.args}
    return names | {node.payload for node in divisors & factors if node.op == 'parameter'}


def exponent_parameters(root: Node) -> set[str]:
    """Those in the power of a Box-Cox or another transformation of the data."""
    powers = [node for node in graph.find([root], 'boxcox', 'power') if node.args[0].is_data]
    in_powers = {name for node in powers for name in node.args[1].parameters}
    return in_powers - nest_parameters(root)
