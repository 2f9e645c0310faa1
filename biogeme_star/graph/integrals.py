"""Rewrite a model's integrals, without changing their values, for adaptive integration."""

from collections.abc import Callable, Container, Mapping
from functools import partial

from biogeme_star import graph
from biogeme_star.errors import ModelError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.symmetry import observes

#: Names the draws that say which class a point serves.
CLASS = '(class)'
# The first Gauss-Hermite points of an inner integral: for one variable, and for each of several.
_FIRST_FOR_ONE, _FIRST_INNER_POINTS = 12, 3
# Their product rule has a term for each combination, and this many take seconds to compile.
MOST_INNER_TERMS = 256
# A uniform variable keeps this far from 0 and 1, so that its logarithms stay finite.
_CLEAR = 1e-15
# Below the log likelihood of any person, and yet finite, so that derivatives stay defined.
_LOG_OF_NOTHING = -1e6
#: A latent class is known by its parameters, which no rewriting of its formula changes.
Class = frozenset[str]
_LINEAR = frozenset({Op.PARAMETER, Op.CONSTANT, Op.PRODUCT, Op.SUM})


def _distributed(normal: Node, distribution: str) -> Node:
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
                    integrand, {draw: _distributed(variable, distributions[draw.payload])}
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
            leaves[draw] = _distributed(draw, distributions[draw.payload])
        return Node(Op.MONTE_CARLO, (graph.rewrite(node, leaves),))

    return graph.rewrite(root, {node: outermost(node) for node in outermost_integrals(root)})


def outermost_integrals(root: Node) -> list[Node]:
    order = graph.postorder([root], lambda node: node.op not in graph.INTEGRALS)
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


def _with_classes(root: Node, change: Callable[[Node, Class], Node]) -> Node:
    """Change the integrands' terms that hold the rows of a person. Those may be latent classes."""

    def holds_rows(node: Node) -> bool:
        return {Op.PANEL_SUM, Op.DRAW} <= node.kinds

    def changed(node: Node) -> Node:
        own = list(filter(holds_rows, node.args)) if node.op in (Op.SUM, Op.PRODUCT) else []
        if node.op == Op.SUM or len(own) == 1:
            args = (changed(x) if x in own else x for x in node.args)
            return (graph.add if node.op == Op.SUM else graph.multiply)(*args)
        names = graph.multiply(*own).parameters if own else node.parameters
        return change(node, frozenset(names)) if holds_rows(node) else node

    return graph.transform(root, [Op.MONTE_CARLO], lambda x: Node(x.op, (changed(x.args[0]),)))


def classes_of(root: Node) -> tuple[Class, ...]:
    """Nothing, unless there are several."""
    found: dict[Class, Node] = {}
    _with_classes(root, lambda node, names: found.setdefault(names, node))
    return tuple(sorted(found, key=sorted)) if len(found) > 1 else ()


def with_points_by_class(root: Node, classes: tuple[Class, ...]) -> Node:
    """Each class has a posterior of its own, and so is integrated on its own part of the points."""

    def restricted(term: Node, names: Class) -> Node:
        if names not in classes:
            return term
        gap = graph.subtract(Node(Op.DRAW, payload=CLASS), graph.constant(classes.index(names)))
        is_own = graph.exp(graph.multiply(graph.constant(_LOG_OF_NOTHING), gap, gap))
        return graph.multiply(graph.constant(len(classes)), is_own, term)

    return _with_classes(root, restricted) if classes else root


def _scale(term: Node, draw: Node) -> Node | None:
    """The number by which the term multiplies the draw, if it has that form."""
    factors = term.args if term.op == Op.PRODUCT else (term,)
    scale = graph.multiply(*(factor for factor in factors if factor is not draw))
    return scale if factors.count(draw) == 1 and scale.kinds <= _LINEAR | {Op.EXP} else None


def centring(
    root: Node, names: Container[str], values: Mapping[str, float], is_trait: Callable[[str], bool]
) -> Callable[[Node], Node] | None:
    """A change of variables that keeps each random coefficient μ + σ·ξ as it is at these values.

    The parameters then move a normal density over fixed coefficients. Its derivatives are smooth,
    where those of a likelihood that is nearly a step are not (Ackerberg, 2009). Only the draws of
    these ``names`` change, and μ may use the columns for which ``is_trait`` holds.
    """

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
    log_densities = []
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
        if len(terms) == len(node.args):
            changes[node] = frozen(node)
        squares = graph.subtract(graph.multiply(draw, draw), graph.multiply(moved, moved))
        jacobian = graph.log(graph.divide(frozen(scale), scale))
        log_densities.append(graph.add(graph.multiply(graph.constant(0.5), squares), jacobian))

    def change(integral: Node) -> Node:
        integrand = graph.rewrite(graph.transform(integral.args[0], [Op.SUM], grouped), changes)
        return Node(integral.op, (graph.multiply(integrand, graph.exp(graph.add(*log_densities))),))

    return (lambda node: graph.transform(node, [Op.MONTE_CARLO], change)) if changes else None
