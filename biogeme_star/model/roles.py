"""What the form of a model says about its parameters."""

import math
from collections import defaultdict

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.model import graph
from biogeme_star.model.graph import Node
from biogeme_star.model.numeric import Program
from biogeme_star.model.problem import Problem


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


def spread_parameters(root: Node) -> list[set[str]]:
    """For each random term, the parameters that multiply it."""
    spreads: dict[Node, set[str]] = defaultdict(set)
    for product in graph.find([root], 'product'):
        for arg in product.args:
            # A latent variable is a sum of a structural part and a bare random term.
            terms = arg.args if arg.op == 'sum' else (arg,)
            if any(term.is_random and not term.parameters for term in terms):
                spreads[arg] |= {other.payload for other in product.args if other.op == 'parameter'}
    return [names for names in spreads.values() if names]


def shape_parameters(root: Node) -> set[str]:
    """Those that bend the model: in powers and Box-Cox terms, and in the form of nests."""
    parts: list[Node] = []
    for node in graph.find([root], 'boxcox', 'power', 'mev'):
        if node.op == 'mev':
            parts += node.args[1 + 2 * len(node.payload.keys) :]
        else:
            parts += [arg for arg in node.args if arg is node.args[1] or len(arg.parameters) == 1]
    return {name for part in parts for name in part.parameters}


def data_magnitudes(problem: Problem) -> Floats:
    """For each parameter, the typical size of the data that it multiplies, from a few rows."""
    model, table = problem.model, problem.table
    forms = model.affine_forms
    largest = graph.postorder([model.log_likelihood], lambda node: node not in forms)
    terms = [term for node in largest if node in forms for term in forms[node].coefficients.items()]
    units = np.flatnonzero(problem.weights)
    rows = table.first_rows(units[:: max(1, len(units) // 256)])
    coefficients = [coefficient for _, coefficient in terms]
    known = {node: table.columns[node.payload][rows] for node in graph.find(coefficients, 'column')}
    sizes = dict.fromkeys(model.names, 0.0)
    for (name, _), values in zip(terms, Program(coefficients, False)(known), strict=True):
        size = float(np.abs(values).mean())
        sizes[name] = max(sizes[name], size if math.isfinite(size) else 0.0)
    return np.array(list(sizes.values()))
