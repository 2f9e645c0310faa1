"""The latent classes of a panel's integrand. An integral is linear, so each may be taken apart."""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import chain

from biogeme_star import graph
from biogeme_star.graph import Node, Op

#: A latent class is known by its parameters, which no rewriting of its formula changes.
Class = frozenset[str]
#: Names the draws that say which class a point serves.
CLASS = '(class)'
# Below the log likelihood of any person, and yet finite, so that derivatives stay defined.
_LOG_OF_NOTHING = -1e6


def with_classes(root: Node, change: Callable[[Node, Class], Node]) -> Node:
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


def kernels_of(root: Node) -> dict[Class, Node]:
    """Each class's terms, as one node. Nothing, unless there are several classes."""
    found = defaultdict(list)

    def noted(term: Node, names: Class) -> Node:
        found[names].append(term)
        return term

    with_classes(root, noted)
    return {x: graph.outputs(found[x]) for x in sorted(found, key=sorted) if len(found) > 1}


def draws_outside_classes(root: Node) -> list[Node]:
    return graph.find([with_classes(root, lambda *_: graph.ONE)], Op.DRAW)


def with_shared_variables(root: Node) -> Node:
    """Classes never meet, so the variables that one has alone take the same names in each."""
    draws = {names: graph.find([kernel], Op.DRAW) for names, kernel in kernels_of(root).items()}
    users = Counter(chain(draws_outside_classes(root), *draws.values()))

    def renamed(term: Node, names: Class) -> Node:
        own = [draw for draw in draws[names] if users[draw] == 1]
        return graph.rewrite(term, {x: Node(Op.DRAW, payload=f'({k})') for k, x in enumerate(own)})

    return with_classes(root, renamed) if draws and 1 in users.values() else root


def with_points_by_class(root: Node, classes: tuple[Class, ...]) -> Node:
    """Each class has a posterior of its own, and so is integrated on its own part of the points."""

    def restricted(term: Node, names: Class) -> Node:
        if names not in classes:
            return term
        gap = graph.subtract(Node(Op.DRAW, payload=CLASS), graph.constant(classes.index(names)))
        is_own = graph.exp(graph.multiply(graph.constant(_LOG_OF_NOTHING), gap, gap))
        return graph.multiply(graph.constant(len(classes)), is_own, term)

    return with_classes(root, restricted) if classes else root
