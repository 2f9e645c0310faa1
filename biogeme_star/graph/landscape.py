"""What in a model's form allows it several optima."""

from dataclasses import dataclass

from biogeme_star import graph
from biogeme_star.graph import Node, Op
from biogeme_star.graph.symmetry import class_sums, latent_classes, observes

# A product of these is one of probabilities, and its logarithm is a sum.
_PROBABILITIES = graph.CHOICE_MODELS | {Op.ORDERED, Op.NORMAL_CDF, Op.PANEL_SUM}


@dataclass(frozen=True)
class Landscape:
    #: For each mixture, each class's own parameters by role.
    mixtures: list[list[dict[object, str]]]
    #: The parameters that act on class shares alone.
    shares: set[str]
    #: Those that multiply or divide others. At 0 they switch those off, which parts two basins.
    factors: set[str]
    has_products: bool
    has_crossed_nests: bool

    @property
    def classes(self) -> int:
        return sum(map(len, self.mixtures))

    @property
    def is_rugged(self) -> bool:
        return bool(self.mixtures) or self.has_products or self.has_crossed_nests


def share_parameters(root: Node) -> set[str]:
    parts = [
        part
        for node in class_sums(root)
        for term in node.args
        for part in (term.args if term.op == Op.PRODUCT else (term,))
    ]
    names = [
        {n for part in parts if observes(part) == own for n in part.parameters} for own in (0, 1)
    ]
    return names[0] - names[1]


def _is_crossed(node: Node) -> bool:
    members = [j for nest in node.payload.nests for j, _ in nest.members]
    return len(members) > len(set(members))


def parameter_products(root: Node) -> list[list[Node]]:
    """For each product or quotient of parameters, its factors that hold some."""
    factors = (
        [arg for arg in node.args if arg.parameters and arg.kinds.isdisjoint(_PROBABILITIES)]
        for node in graph.find([root], Op.PRODUCT, Op.DIVIDE)
    )
    return [parts for parts in factors if len(parts) > 1]


def landscape(root: Node) -> Landscape:
    factors = [part for parts in parameter_products(root) for part in parts]
    shares = share_parameters(root)
    return Landscape(
        # Terms that differ in no parameter are a quadrature that is written out.
        mixtures=[classes for classes in latent_classes(root) if shares or any(classes)],
        shares=shares,
        factors={part.payload for part in factors if part.op == Op.PARAMETER},
        has_products=bool(factors),
        has_crossed_nests=any(map(_is_crossed, graph.find([root], Op.MEV))),
    )
