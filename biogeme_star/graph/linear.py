"""Write expressions as Σ data × factor, and cancel what all utilities have in common."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from biogeme_star import graph
from biogeme_star.graph import ONE, ZERO, Node, Op

#: Data coefficients by factor. A factor is a parameter, ``ONE``, or whatever is not linear.
Form = Mapping[Node, Node]

_ALWAYS_FINITE = frozenset({Op.PARAMETER, Op.DRAW, Op.RANDOM_VARIABLE, Op.PRODUCT, Op.CONSTANT})


def _total(terms: Iterable[tuple[Node, Node]]) -> Form:
    collected = defaultdict(list)
    for factor, coefficient in terms:
        collected[factor].append(coefficient)
    return {
        factor: parts[0] if len(parts) == 1 else graph.add(*parts)
        for factor, parts in collected.items()
    }


def is_affine(form: Form) -> bool:
    return all(factor is ONE or factor.op == Op.PARAMETER for factor in form)


def coefficients(form: Form) -> dict[str, Node]:
    """The coefficients of the parameters that are factors of their own, by name."""
    return {factor.payload: data for factor, data in form.items() if factor.op == Op.PARAMETER}


class LinearForms(dict[Node, Form]):
    """The form of any node, worked out on first use."""

    def __missing__(self, node: Node) -> Form:
        form = self[node] = self._form(node)
        return form

    def _form(self, node: Node) -> Form:
        if node.is_data:
            return {} if node is ZERO else {ONE: node}
        if node.op == Op.SUM:
            return _total(term for arg in node.args for term in self[arg].items())
        if node.op == Op.PRODUCT:
            data = graph.multiply(*(arg for arg in node.args if arg.is_data))
            others = [arg for arg in node.args if not arg.is_data]
            if len(others) > 1:
                return {graph.multiply(*others): data}
            return {
                factor: data if inner is ONE else graph.multiply(inner, data)
                for factor, inner in self[others[0]].items()
            }
        if node.op in (Op.WHEN, Op.SELECT) and node.args[0].is_data:
            form = _total(
                (factor, graph.when(condition, coefficient))
                for condition, term in graph.branches(node)
                for factor, coefficient in self[term].items()
            )
            # A factor that may be undefined must stay in its branch.
            if all(factor.kinds <= _ALWAYS_FINITE for factor in form):
                return form
        return {node: ONE}


def _factors(node: Node) -> list[Node]:
    return list(node.args) if node.op == Op.PRODUCT and not node.is_data else [node]


def _differences(choice: Node, codes: Sequence[float], utilities: Sequence[Node]) -> list[Node]:
    forms = list(map(LinearForms().__getitem__, utilities))
    if all(len(form) == 1 for form in forms):
        # A scale that multiplies every utility may hide such terms.
        parts = [_factors(utility) for utility in utilities]
        scale = next((f for f in parts[0] if all(f in part and part[1:] for part in parts)), None)
        if scale is not None:
            for part in parts:
                part.remove(scale)
            inner = _differences(choice, codes, [graph.multiply(*part) for part in parts])
            return [graph.multiply(scale, utility) for utility in inner]
    shifts = {}
    for factor in forms[0]:
        if all(factor in form for form in forms):
            by_alternative = [form[factor] for form in forms]
            if len(set(by_alternative)) == 1:
                shifts[factor] = ZERO
            elif any(Op.COLUMN in coefficient.kinds for coefficient in by_alternative):
                shifts[factor] = graph.negate(graph.select(choice, codes, by_alternative))
    if not shifts:
        return list(utilities)

    def term(factor: Node, coefficient: Node) -> Node:
        if factor in shifts:
            shift = shifts[factor]
            coefficient = ZERO if shift is ZERO else Node(Op.SUM, (coefficient, shift))
        return graph.multiply(factor, coefficient)

    return [graph.add(*(term(*item) for item in form.items())) for form in forms]


def with_utility_differences(root: Node) -> Node:
    """``root`` with each variable that is in every utility measured from the chosen alternative's.

    Only differences of utilities matter. Taking them in the data is exact, whereas a Hessian
    formed from the levels loses twice as many digits as the levels share.
    """

    def change(node: Node) -> Node:
        if not node.args[0].is_data:
            return node
        utilities = _differences(node.args[0], node.payload.keys, graph.utilities(node))
        return graph.with_alternatives(node, utilities, graph.availabilities(node))

    return graph.transform(root, graph.CHOICE_MODELS, change)
