"""Find the sums in which parameters enter linearly, and what remains without them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from biogeme_star.model import graph
from biogeme_star.model.graph import ONE, ZERO, Node


@dataclass(frozen=True)
class Affine:
    """``offset + Σ coefficient × parameter``, where offset and coefficients are data."""

    coefficients: Mapping[str, Node]
    offset: Node = ZERO


def _total(forms: Iterable[Affine]) -> Affine:
    terms = defaultdict(list)
    offsets = []
    for form in forms:
        offsets.append(form.offset)
        for name, coefficient in form.coefficients.items():
            terms[name].append(coefficient)
    return Affine({name: graph.add(*parts) for name, parts in terms.items()}, graph.add(*offsets))


def _affine(node: Node, forms: Mapping[Node, Affine]) -> Affine | None:
    if node.is_data:
        return Affine({}, node)
    if node.op == 'parameter':
        return Affine({node.payload: ONE})
    if not all(arg in forms for arg in node.args):
        return None
    if node.op == 'sum':
        return _total(forms[arg] for arg in node.args)
    linear_maps = graph.linear_maps(node, lambda arg: arg.is_data)
    if linear_maps is None:
        return None
    return _total(
        Affine(
            {name: apply(value) for name, value in forms[operand].coefficients.items()},
            apply(forms[operand].offset),
        )
        for operand, apply in linear_maps
    )


def affine_forms(root: Node) -> dict[Node, Affine]:
    """The affine form of every sub-expression that has one."""
    forms: dict[Node, Affine] = {}
    for node in graph.postorder([root], lambda node: not node.is_data):
        form = _affine(node, forms)
        if form is not None:
            forms[node] = form
    return forms


def split_indices(
    root: Node, forms: Mapping[Node, Affine]
) -> tuple[Node, dict[Node, Mapping[str, Node]]]:
    """What remains of ``root`` with a placeholder for each linear index, and the indices."""
    placeholders: dict[frozenset[tuple[str, Node]], Node] = {}
    indices: dict[Node, Mapping[str, Node]] = {}

    def placeholder(coefficients: Mapping[str, Node]) -> Node:
        key = frozenset(coefficients.items())
        if key not in placeholders:
            placeholders[key] = graph.parameter(f'index {len(placeholders)}')
            indices[placeholders[key]] = coefficients
        return placeholders[key]

    def stand_in(form: Affine) -> Node:
        if len(form.coefficients) > 1:
            return graph.add(placeholder(form.coefficients), form.offset)
        # However often a lone parameter occurs, and with whatever factor, it is one index.
        terms = [
            graph.multiply(coefficient, placeholder({name: ONE}))
            for name, coefficient in form.coefficients.items()
        ]
        return graph.add(*terms, form.offset)

    remains: dict[Node, Node] = {}
    for node in graph.postorder([root], lambda node: node not in forms):
        if node in forms:
            remains[node] = stand_in(forms[node])
        elif node.op == 'sum':
            linear = _total(forms[arg] for arg in node.args if arg in forms)
            others = [remains[arg] for arg in node.args if arg not in forms]
            remains[node] = graph.add(stand_in(linear), *others)
        else:
            remains[node] = Node(node.op, tuple(remains[arg] for arg in node.args), node.payload)
    used = graph.find([remains[root]], 'parameter')
    return remains[root], {node: indices[node] for node in used}
