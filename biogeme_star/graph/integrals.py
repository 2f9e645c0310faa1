"""Rewrite a model's integrals, without changing their values, for adaptive integration."""

from collections.abc import Container, Mapping
from functools import partial

from biogeme_star import graph
from biogeme_star.errors import ModelError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.classes import with_shared_variables
from biogeme_star.graph.symmetry import observes

# The first Gauss-Hermite points of an inner integral: for one variable, and for each of several.
_FIRST_FOR_ONE, _FIRST_INNER_POINTS = 12, 3
# Their product rule has a term for each combination, and this many take seconds to compile.
MOST_INNER_TERMS = 256
# A uniform variable keeps this far from 0 and 1, so that its logarithms stay finite.
_CLEAR = 1e-15


def distributed(normal: Node, distribution: str) -> Node:
    if distribution == 'NORMAL':
        return normal
    low = _CLEAR if distribution == 'UNIFORM' else _CLEAR - 1
    stretched = graph.multiply(graph.constant(1 - _CLEAR - low), Node(Op.NORMAL_CDF, (normal,)))
    return graph.add(stretched, graph.constant(low))


def over_standard_normals(
    root: Node, distributions: Mapping[str, str], per_person: Container[str]
) -> Node:
    """``root`` with each outermost integral as a mean over standard normal draws.

    An integral inside another becomes a quadrature. It takes the draws that are not ``per_person``.
    """

    def within(outer: Container[str], node: Node) -> Node:
        integrand = node.args[0]
        if node.op == Op.INTEGRATE:
            return Node(node.op, node.args, (node.payload[0], _FIRST_INNER_POINTS))
        for draw in graph.find([integrand], Op.DRAW):
            if draw.payload not in outer:
                variable = Node(Op.RANDOM_VARIABLE, payload=f'{draw.payload} (within)')
                own = graph.rewrite(
                    integrand, {draw: distributed(variable, distributions[draw.payload])}
                )
                integrand = Node(Op.INTEGRATE, (own,), (variable.payload, _FIRST_INNER_POINTS))
        return integrand

    def outermost(node: Node) -> Node:
        leaves, has_draws = {}, False
        # Integrals that stand directly inside each other are one, over all their variables.
        while node.op in graph.INTEGRALS:
            if node.op == Op.INTEGRATE:
                variable = Node(Op.RANDOM_VARIABLE, payload=node.payload[0])
                leaves[variable] = Node(Op.DRAW, payload=f'{variable.payload} (integrated)')
            has_draws, node = has_draws or node.op == Op.MONTE_CARLO, node.args[0]
        # The draws of a MonteCarlo inside an IntegrateNormal are all its own.
        outer = per_person if has_draws else ()
        if has_draws:
            _check_marks(node, per_person)
        node = graph.transform(node, graph.INTEGRALS, partial(within, outer))
        if inner_terms(node) > MOST_INNER_TERMS:
            raise ModelError(
                f'An inner integral has {inner_variables(node)} random variables, and 5 is the '
                'most. Call set_draw_per_individual() on those that vary between persons.'
            )
        node = with_inner_points(node, _FIRST_FOR_ONE) if inner_variables(node) == 1 else node
        for draw in graph.find([node], Op.DRAW):
            leaves[draw] = distributed(draw, distributions[draw.payload])
        return Node(Op.MONTE_CARLO, (graph.rewrite(node, leaves),))

    changes = {node: outermost(node) for node in outermost_integrals(root)}
    return with_shared_variables(graph.rewrite(root, changes))


def outermost_integrals(root: Node) -> list[Node]:
    order = graph.postorder(
        [root], lambda x: x.op not in graph.INTEGRALS and x.kinds & graph.INTEGRALS
    )
    return [node for node in order if node.op in graph.INTEGRALS]


def _check_marks(integrand: Node, per_person: Container[str]) -> None:
    if not (inner := graph.find([integrand], Op.MONTE_CARLO)):
        return
    outside = graph.postorder([integrand], lambda node: node.op != Op.MONTE_CARLO)
    draws = graph.find(inner, Op.DRAW)
    if both := [x.payload for x in draws if x in outside and x.payload not in per_person]:
        raise ModelError(
            f'The draws {both[0]!r} are both inside and outside the inner MonteCarlo. If they vary '
            'between persons, call set_draw_per_individual() on them.'
        )
    if not any(x.op == Op.DRAW for x in outside) and not any(
        x.payload in per_person for x in draws
    ):
        raise ModelError(
            'One MonteCarlo is inside another, but no draws belong to the outer one. Mark those '
            "that vary between persons: xi = Draws('xi', 'NORMAL'), and then "
            'xi.set_draw_per_individual().'
        )


def inner_variables(root: Node) -> int:
    """The most quadratures that stand inside each other."""
    depths: dict[Node, int] = {}
    for node in graph.postorder([root], lambda node: Op.INTEGRATE in node.kinds):
        depths[node] = max([0, *(depths.get(arg, 0) for arg in node.args)]) + (
            node.op == Op.INTEGRATE
        )
    return depths[root]


def inner_points(root: Node) -> int:
    return max((node.payload[1] for node in graph.find([root], Op.INTEGRATE)), default=1)


def inner_terms(root: Node) -> int:
    return inner_points(root) ** inner_variables(root)


def with_inner_points(root: Node, count: int) -> Node:
    return graph.transform(
        root, [Op.INTEGRATE], lambda x: Node(x.op, x.args, (x.payload[0], count))
    )


def holds_likelihood(formula: Node) -> bool:
    """Whether it integrates something observed, or has the log of an integral of no shares."""
    if formula.kinds.isdisjoint(graph.INTEGRALS):
        return False
    logs = (node for node in graph.find([formula], Op.LOG) if node.kinds & graph.INTEGRALS)
    shares = {x for x in graph.find([formula], *graph.CHOICE_MODELS) if not observes(x)}
    return any(map(observes, outermost_integrals(formula))) or (any(logs) and not shares)


def observed_part(root: Node) -> Node:
    """A log likelihood whose posterior shows where some formulas' integrals have their mass."""
    integrands = [integral.args[0] for integral in outermost_integrals(root)]
    factors = [node.args if node.op == Op.PRODUCT else (node,) for node in integrands]
    kernels = [graph.multiply(*filter(observes, own)) for own in factors if any(map(observes, own))]
    means = (Node(Op.MONTE_CARLO, (kernel,)) for kernel in dict.fromkeys(kernels or integrands))
    return graph.add(*map(graph.log, means))
