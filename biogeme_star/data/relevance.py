"""Work out in which rows each part of an expression affects the likelihood."""

from collections.abc import Callable, Iterator

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.graph import Node


def tests_for_missing(node: Node, missing_data: float) -> bool:
    """Whether the modeller reads a column here in order to handle its missing values."""
    if node.op in graph.COMPARISONS:
        left, right = node.args
        return left is right or graph.constant(missing_data) in node.args
    return node.op == 'belongs' and missing_data in node.payload


def _switches(node: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Each argument with the nodes that make it irrelevant where they are 0."""
    if node.op in graph.CHOICE_MODELS:
        pairs = zip(graph.utilities(node), graph.availabilities(node), strict=True)
        # The probability of one given alternative is 0 where that is not available.
        choice, codes = node.args[0], node.payload.keys
        is_given = choice.op == 'constant' and choice.payload in codes
        own = [graph.availabilities(node)[codes.index(choice.payload)]] if is_given else []
        yield from ((utility, [available, *own]) for utility, available in pairs)
        yield from ((arg, []) for arg in (node.args[0], *node.args[1 + len(node.payload.keys) :]))
    elif node.op in ('when', 'select'):
        yield node.args[0], []
        yield from ((term, [condition]) for condition, term in graph.branches(node))
    elif node.op in ('product', 'and'):
        yield from ((arg, [other for other in node.args if other is not arg]) for arg in node.args)
    else:
        yield from ((arg, []) for arg in node.args)


def relevant_rows(
    root: Node,
    targets: set[Node],
    rows: Mask,
    evaluate: Callable[[Node], Floats],
    missing_data: float,
) -> dict[Node, Mask]:
    """For each target, those of ``rows`` in which it affects ``root``.

    A node does not count in the utility of an unavailable alternative, in a branch that
    is not taken, where it is multiplied by 0, or where it is only tested for being missing.
    """
    order = graph.postorder([root])
    above = set(targets)
    for node in order:
        if any(arg in above for arg in node.args):
            above.add(node)
    nowhere = np.zeros_like(rows)
    masks = {root: rows}
    for node in reversed(order):
        if node not in above or node not in masks or tests_for_missing(node, missing_data):
            continue
        mask = masks[node] if node in targets else masks.pop(node)
        for arg, switches in _switches(node):
            if arg not in above:
                continue
            reached = mask
            for switch in switches:
                if switch.is_data:
                    reached = reached & (evaluate(switch) != 0)
            if arg is node.args[0] and node.op in graph.KEYED and missing_data in node.payload.keys:
                reached = reached & (evaluate(arg) != missing_data) if arg.is_data else reached
            masks[arg] = masks.get(arg, nowhere) | reached
    return {node: masks.get(node, nowhere) for node in targets}
