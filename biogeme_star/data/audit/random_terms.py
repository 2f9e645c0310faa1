"""Refuse draws that would not be integrated as the modeller meant."""

from collections.abc import Mapping
from itertools import combinations, permutations

from biogeme_star import graph
from biogeme_star.data.audit.cells import Cells
from biogeme_star.errors import ModelError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.symmetry import class_sums


def outside(root: Node, scope: Op) -> list[Node]:
    return graph.postorder([root], lambda node: node.op != scope)


def _is_unbound(variable: Node, root: Node) -> bool:
    def leaves_it_free(node: Node) -> bool:
        return not (node.op == Op.INTEGRATE and node.payload[0] == variable.payload)

    return variable in graph.postorder([root], leaves_it_free)


def check_integrals(root: Node, may_nest: bool = False) -> None:
    for node in outside(root, Op.MONTE_CARLO) if Op.DRAW in root.kinds else ():
        if node.op == Op.DRAW:
            raise ModelError(f'{node.payload!r} is random, but is not inside MonteCarlo(...).')
    for variable in graph.find([root], Op.RANDOM_VARIABLE):
        if _is_unbound(variable, root):
            raise ModelError(
                f'{variable.payload!r} is random, but is not inside IntegrateNormal(..., '
                f'{variable.payload!r}). Each RandomVariable needs an integral that names it.'
            )
    integrands = (node.args[0] for node in graph.find([root], Op.MONTE_CARLO))
    if not may_nest and any(Op.MONTE_CARLO in integrand.kinds for integrand in integrands):
        raise ModelError(
            "One MonteCarlo is inside another, which Biogeme's draws cannot integrate. It needs "
            "integration='adaptive', Biogeme's native types of draws, and a likelihood or a "
            'trajectory. Otherwise write the inner one as IntegrateNormal with a RandomVariable.'
        )


def _meet(root: Node, first: Node, second: Node) -> bool:
    """Whether the draws act together, and not in separate classes or integrals."""
    apart = set(class_sums(root)) & set(outside(root, Op.PANEL_SUM))
    below: dict[Node, set[Node]] = {}
    for node in graph.postorder([root], lambda node: node.is_random):
        parts = [below.get(arg, set()) for arg in node.args]
        joins = any(first in a and second in b for a, b in permutations(filter(None, parts), 2))
        if joins and node not in apart:
            return True
        if node.op != Op.MONTE_CARLO:
            below[node] = ({node} & {first, second}).union(*parts)
    return False


def check_halton_sequences(cells: Cells, draw_types: Mapping[str, str]) -> None:
    """Biogeme gives the same numbers to all the names on one base."""
    bases = {
        node: kind[-1]
        for node in graph.find([cells.root], Op.DRAW)
        if (kind := draw_types.get(node.payload, '').upper())[:-1].endswith('_HALTON')
    }
    for first, second in combinations(bases, 2):
        if bases[first] != bases[second] or not _meet(cells.root, first, second):
            continue
        used = [cells.table.any_in_unit(rows) for rows in cells.relevant({first, second}).values()]
        if (used[0] & used[1]).any():
            raise ModelError(
                f'The draws {first.payload!r} and {second.payload!r} both come from the Halton '
                f'sequence of base {bases[first]}, so they are perfectly correlated. Give each '
                'its own base (2, 3 or 5), or use NORMAL_SOBOL, UNIFORM_SOBOL or UNIFORMSYM_SOBOL, '
                'which have a dimension for each name. For the same draws, use one name.'
            )
