"""What the form of a model says about its parameters."""

from collections import defaultdict

from biogeme_star import graph
from biogeme_star.graph import Node, Op


def shape_parameters(root: Node) -> set[str]:
    """Those in powers and Box-Cox terms, and in the form of nests."""
    parts: list[Node] = []
    for node in graph.find([root], Op.BOXCOX, Op.POWER, Op.MEV):
        if node.op == Op.MEV:
            parts += node.args[1 + 2 * len(node.payload.keys) :]
        else:
            parts += [arg for arg in node.args if arg is node.args[1] or len(arg.parameters) == 1]
    return {name for part in parts for name in part.parameters}


def loadings(root: Node) -> list[set[str]]:
    """For each random term, the parameters that multiply it: standard deviations, mostly."""
    found: dict[Node, set[str]] = defaultdict(set)
    for product in graph.find([root], Op.PRODUCT) if root.is_random else ():
        for arg in product.args:
            # A latent variable is a sum of a structural part and a bare random term.
            terms = arg.args if arg.op == Op.SUM else (arg,)
            if any(term.is_random and not term.parameters for term in terms):
                found[arg] |= {other.payload for other in product.args if other.op == Op.PARAMETER}
    return [names for names in found.values() if names]
