"""A change of variables that keeps each random coefficient μ + σ·ξ as it is at given parameters.

The parameters then move a normal density over fixed coefficients. Its derivatives are smooth, where
those of a likelihood that is nearly a step are not (Ackerberg, 2009).
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from biogeme_star import graph
from biogeme_star.graph import Node, Op
from biogeme_star.graph.classes import Class, draws_outside_classes, kernels_of, with_classes

_LINEAR = frozenset({Op.PARAMETER, Op.CONSTANT, Op.PRODUCT, Op.SUM})


class Change(NamedTuple):
    apply: Callable[[Node], Node]
    #: The formulas of parameters that scale the changed draws.
    deviations: list[Node]


def _scale(term: Node, draw: Node) -> Node | None:
    """The number by which the term multiplies the draw, if it has that form."""
    factors = term.args if term.op == Op.PRODUCT else (term,)
    scale = graph.multiply(*(factor for factor in factors if factor is not draw))
    return scale if factors.count(draw) == 1 and scale.kinds <= _LINEAR | {Op.EXP} else None


def _change_of_variables(
    root: Node, names: Container[str], values: Mapping[str, float], is_trait: Callable[[str], bool]
) -> Change | None:
    """For any integrand that is a part of ``root``."""

    def is_unit_level(term: Node) -> bool:
        is_plain = term.kinds <= _LINEAR | {Op.EXP, Op.DRAW, Op.COLUMN}
        return is_plain and all(is_trait(x.payload) for x in graph.find([term], Op.COLUMN))

    def frozen(node: Node) -> Node:
        known = {graph.parameter(name): graph.constant(values[name]) for name in node.parameters}
        return graph.rewrite(node, known)

    def grouped(node: Node) -> Node:
        """A coefficient that is one node needs no derivatives."""
        terms = list(filter(is_unit_level, node.args))
        if len(terms) in (1, len(node.args)) or not any(Op.DRAW in term.kinds for term in terms):
            return node
        return Node(Op.SUM, (graph.add(*terms), *(x for x in node.args if x not in terms)))

    changes: dict[Node, Node] = {}
    log_densities, deviations = [], list[Node]()
    sums = graph.find([graph.transform(root, [Op.SUM], grouped)], Op.SUM)
    for node in sorted(sums, key=lambda node: len(graph.find([node], Op.DRAW))):
        terms = list(filter(is_unit_level, node.args))
        new = [x for x in graph.find(terms, Op.DRAW) if x not in changes and x.payload in names]
        own = [term for term in terms if new and new[0] in graph.find([term], Op.DRAW)]
        if len(new) != 1 or len(own) != 1 or (scale := _scale(own[0], new[0])) is None:
            continue
        draw, whole = new[0], graph.add(*terms)
        rest = graph.rewrite(graph.add(*(term for term in terms if term not in own)), changes)
        moved = graph.multiply(graph.subtract(frozen(whole), rest), graph.divide(graph.ONE, scale))
        changes[draw] = moved
        deviations.append(scale)
        if len(terms) == len(node.args):
            changes[node] = frozen(node)
        squares = graph.subtract(graph.multiply(draw, draw), graph.multiply(moved, moved))
        jacobian = graph.log(graph.divide(frozen(scale), scale))
        log_densities.append(graph.add(graph.multiply(graph.constant(0.5), squares), jacobian))

    def change(integrand: Node) -> Node:
        integrand = graph.rewrite(graph.transform(integrand, [Op.SUM], grouped), changes)
        return graph.multiply(integrand, graph.exp(graph.add(*log_densities)))

    return Change(change, deviations) if changes else None


def centring(
    root: Node,
    names: Sequence[frozenset[str]],
    values: Mapping[str, float],
    is_trait: Callable[[str], bool],
) -> Change | None:
    """It changes the draws of these ``names``, by class. μ may use columns that are traits."""
    if not (kernels := kernels_of(root)):
        if (whole := _change_of_variables(root, names[0], values, is_trait)) is None:
            return None

        def integral(node: Node) -> Node:
            return Node(node.op, (whole.apply(node.args[0]),))

        return whole._replace(apply=lambda node: graph.transform(node, [Op.MONTE_CARLO], integral))
    shared = {draw.payload for draw in draws_outside_classes(root)}
    changes = {
        key: change
        for (key, kernel), own in zip(kernels.items(), names, strict=False)
        if (change := _change_of_variables(kernel, own - shared, values, is_trait))
    }

    def changed(term: Node, key: Class) -> Node:
        return changes[key].apply(term) if key in changes else term

    deviations = [scale for change in changes.values() for scale in change.deviations]
    return Change(lambda node: with_classes(node, changed), deviations) if changes else None
