"""Walk Biogeme's expressions, without recursion and without touching them."""

from collections.abc import Container, Iterable, Sequence
from typing import Any, Protocol

from biogeme import expressions as host
from biogeme.expressions import Expression
from biogeme.expressions.minus import Minus
from biogeme.expressions.plus import Plus

from biogeme_star.graph import Node
from biogeme_star.traversal import depth_first


class Read(Protocol):
    """Gives the node of an expression that has been read."""

    numerically_safe: bool

    def __call__(self, expression: Expression) -> Node: ...

    def all_of(self, roots: Sequence[Expression]) -> list[Node]:
        """Reads these, with whatever in them is new."""


def formula_of(kind: type[Expression]) -> object:
    """Identifies a class by its arithmetic: an alias shares it and an override does not."""
    return kind.recursive_construct_jax_function


def _is(expression: Expression, *kinds: type[Expression]) -> bool:
    return formula_of(type(expression)) in map(formula_of, kinds)


def summands(expression: Any) -> list[tuple[bool, Expression]]:
    """The terms of a chain of + and -, each with whether it is subtracted. Brackets stay."""
    terms = []
    while _is(expression, Plus, Minus):
        terms.append((_is(expression, Minus), expression.right))
        expression = expression.left
    return [(False, expression), *reversed(terms)]


def _children(expression: Expression) -> Sequence[Expression]:
    if isinstance(expression, host.MultipleExpression):
        return [expression.selected_expression()]
    if isinstance(expression, host.PanelLikelihoodTrajectory):
        return [expression.initial_formula]
    if _is(expression, Plus, Minus):
        return [term for _, term in summands(expression)]
    return list(expression.children)


def walk(
    roots: Iterable[Expression], backwards: bool = False, known: Container[int] = ()
) -> list[Expression]:
    """Each node once, after its children, except below and at the ``known`` identities.

    Leaves come in Biogeme's order of appearance.
    """

    def new(expressions: Iterable[Expression]) -> list[Expression]:
        return [each for each in expressions if id(each) not in known][:: -1 if backwards else 1]

    return depth_first(new(roots), lambda expression: new(_children(expression)), id)
