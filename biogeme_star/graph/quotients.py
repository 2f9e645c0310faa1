"""Keep 0/0 undefined, however a formula orders its factors.

A product with a factor of 0 is 0, whatever the other factors. So x × (slope / share) would be 0
for an unavailable alternative whose x is 0, where x × slope / share is NaN.
"""

from collections.abc import Container

from biogeme_star import graph
from biogeme_star.graph import Node, Op


def with_whole_quotients(root: Node, undefined: Container[Node]) -> Node:
    """``root`` with each product that holds a ``Derive``, or an ``undefined`` ratio, as a quotient.

    A condition stays outside, so that it still masks the rest.
    """

    def change(node: Node) -> Node:
        has_slope = Op.DERIVE in node.kinds
        ratios = [
            factor
            for factor in node.args
            if factor.op == Op.DIVIDE and not factor.payload and (has_slope or factor in undefined)
        ]
        if node.is_data or not ratios:
            return node
        others = [factor for factor in node.args if factor not in ratios]
        masks = [f for f in others if f.op in graph.CONDITIONS or (f.is_data and not has_slope)]
        numerators, denominators = zip(*(ratio.args for ratio in ratios), strict=True)
        above = graph.multiply(*(f for f in others if f not in masks), *numerators)
        return graph.multiply(*masks, Node(Op.DIVIDE, (above, graph.multiply(*denominators))))

    return graph.transform(root, [Op.PRODUCT], change)
