"""Work out in which rows each part of an expression counts.

A part does not count in the utility of an unavailable alternative, in a branch that is not
taken, or beside a factor of 0. Such a *switch* must be known: a test that is false only because
its cell is missing switches nothing off.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.graph import Node, Op


def _switches(node: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Each argument with the nodes that make it irrelevant where they are 0."""
    if node.op in graph.CHOICE_MODELS:
        pairs = zip(graph.utilities(node), graph.availabilities(node), strict=True)
        # The probability of one given alternative is 0 where that is not available.
        choice, codes = node.args[0], node.payload.keys
        is_given = choice.op == Op.CONSTANT and choice.payload in codes
        own = [graph.availabilities(node)[codes.index(choice.payload)]] if is_given else []
        yield from ((utility, [available, *own]) for utility, available in pairs)
        yield from ((arg, []) for arg in (node.args[0], *node.args[1 + len(node.payload.keys) :]))
    elif node.op in (Op.WHEN, Op.SELECT):
        yield node.args[0], []
        yield from ((term, [condition]) for condition, term in graph.branches(node))
    elif node.op in (Op.PRODUCT, Op.AND):
        yield from ((arg, [other for other in node.args if other is not arg]) for arg in node.args)
    elif node.op == Op.OR:
        for arg, other in zip(node.args, node.args[::-1], strict=True):
            yield arg, [Node(Op.EQUAL, (other, graph.ZERO))]
    else:
        yield from ((arg, []) for arg in node.args)


class Relevance:
    """``evaluate`` gives a data node on the rows, and ``bad_cells`` the bad rows of columns."""

    def __init__(
        self,
        evaluate: Callable[[Node], Floats],
        missing_data: float,
        bad_cells: Mapping[Node, Mask],
    ) -> None:
        self._evaluate, self._missing_data = evaluate, missing_data
        self._has_bad_cells, self._is_on = bool(bad_cells), dict[Node, Mask]()
        self._unknown: dict[Node, Mask | None] = dict(bad_cells)

    def _tests_for_missing(self, node: Node) -> bool:
        """Whether the modeller reads a column here in order to handle its missing values."""
        if node.op in graph.COMPARISONS:
            left, right = node.args
            return left is right or graph.constant(self._missing_data) in node.args
        return node.op == Op.BELONGS and self._missing_data in node.payload

    def _declared_missing(self, node: Node) -> Mask | None:
        """The rows whose key is the missing-data code, if the node has a case for that code."""
        if (
            node.op in graph.KEYED
            and node.args[0].is_data
            and self._missing_data in node.payload.keys
        ):
            return np.asarray(self._evaluate(node.args[0]) == self._missing_data)
        return None

    def _reached(
        self, node: Node, arg: Node, switches: list[Node], rows: Mask, for_cells: bool = True
    ) -> Mask:
        """Those of ``rows`` in which the argument counts for the node."""
        declared = self._declared_missing(node)
        for switch in (switch for switch in switches if switch.is_data):
            if switch not in self._is_on:
                self._is_on[switch] = self._evaluate(switch) != 0
            is_on, unknown = self._is_on[switch], self.unknown(switch)
            if unknown is not None and node.op == Op.SELECT and declared is not None:
                unknown = unknown & ~declared
            rows = rows & (is_on if unknown is None else is_on | unknown)
        if for_cells and declared is not None and arg is node.args[0]:
            return rows & ~declared
        return rows

    def unknown(self, data: Node) -> Mask | None:
        """The rows in which a data node rests on a bad cell, or ``None`` if it has no such cell."""
        found = self._unknown
        is_new = self._has_bad_cells and data not in found
        for node in graph.postorder([data], lambda node: node not in found) if is_new else ():
            if node not in found:
                parts = [
                    self._reached(node, arg, switches, rows)
                    for arg, switches in _switches(node)
                    if (rows := found[arg]) is not None and not self._tests_for_missing(node)
                ]
                found[node] = np.logical_or.reduce(parts) if parts else None
        return found.get(data)

    def rows(
        self, root: Node, targets: set[Node], rows: Mask, for_cells: bool = True
    ) -> dict[Node, Mask]:
        """For each target, those of ``rows`` in which it counts for ``root``.

        ``for_cells`` leaves out the uses that handle a missing value. Otherwise the targets are
        results: those uses count, and uses inside a larger data expression do not.
        """

        def descend(node: Node) -> bool:
            return not node.is_data or (for_cells and not self._tests_for_missing(node))

        order, above = graph.postorder([root], descend), set(targets)
        for node in order:
            if any(arg in above for arg in node.args):
                above.add(node)
        nowhere, masks = np.zeros_like(rows), {root: rows}
        for node in reversed(order):
            if node in above and node in masks and descend(node):
                mask = masks[node] if node in targets else masks.pop(node)
                for arg, switches in _switches(node):
                    if arg in above:
                        reached = self._reached(node, arg, switches, mask, for_cells)
                        masks[arg] = masks.get(arg, nowhere) | reached
        return {node: masks.get(node, nowhere) for node in targets}
