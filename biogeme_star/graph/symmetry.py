"""The changes of sign and of class labels that leave a likelihood as it is."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from operator import xor

from biogeme_star import graph
from biogeme_star.graph import ZERO, Node, Op
from biogeme_star.graph.linear import LinearForms


def _parities(root: Node, is_symmetric: Callable[[Node], bool]) -> tuple[list[Node], set[int]]:
    """The leaves that may change sign, and the sets of them in which an even number must.

    A set is a bit mask. A node changes sign if an odd number of those in its own set do.
    """

    def is_leaf(node: Node) -> bool:
        return not node.parameters and (node.is_data or Op.COLUMN not in node.kinds)

    leaves: list[Node] = []
    even: set[int] = set()
    parity: dict[Node, int] = {}
    for node in graph.postorder([root], lambda node: not is_leaf(node)):
        if node.op == Op.PARAMETER or (is_leaf(node) and node.is_random and is_symmetric(node)):
            parity[node] = 1 << len(leaves)
            leaves.append(node)
            continue
        args = [] if is_leaf(node) else [parity[arg] for arg in node.args if arg is not ZERO]
        if node.op in (Op.PRODUCT, Op.DIVIDE):
            parity[node] = reduce(xor, args, 0)
            continue
        if node.op in (Op.WHEN, Op.SELECT) and args:
            even.add(args.pop(0))
        is_linear = node.op in (Op.SUM, Op.WHEN, Op.SELECT)
        parity[node] = args[0] if is_linear and args else 0
        even.update(arg ^ parity[node] for arg in args)
    return leaves, even | {parity[root]}


def sign_symmetries(root: Node, is_symmetric: Callable[[Node], bool]) -> list[set[str]]:
    """Sets of parameters that can change sign together, if some symmetric random terms do too."""
    leaves, even = _parities(root, is_symmetric)
    # The null space of the conditions, by elimination over two values.
    basis = [1 << position for position in range(len(leaves))]
    for condition in sorted(even):
        odd = [vector for vector in basis if (vector & condition).bit_count() % 2]
        basis = [vector for vector in basis if vector not in odd]
        basis += [vector ^ odd[0] for vector in odd[1:]]
    groups = [[leaf for k, leaf in enumerate(leaves) if vector >> k & 1] for vector in basis]
    return [
        names
        for group in groups
        if any(leaf.is_random for leaf in group)
        and (names := {leaf.payload for leaf in group if leaf.op == Op.PARAMETER})
    ]


def observes(node: Node) -> bool:
    """Whether the node holds the probability of something observed, as a class share does not."""
    models = graph.find([node], Op.ORDERED, *graph.CHOICE_MODELS)
    return Op.PANEL_SUM in node.kinds or any(model.args[0].op != Op.CONSTANT for model in models)


def class_sums(root: Node) -> Iterator[Node]:
    """The sums of the likelihoods of latent classes."""
    stack, seen = [(root, False)], set()
    while stack:
        node, is_likelihood = item = stack.pop()
        if item in seen or node.is_data or node.op in graph.CHOICE_MODELS:
            continue
        seen.add(item)
        if node.op == Op.SUM and is_likelihood and observes(node):
            yield node
        inside = {Op.LOG: True, Op.EXP: False}.get(node.op, is_likelihood)
        stack += [(arg, inside) for arg in node.args]


def _own_parameters(kernel: Node, own: set[str]) -> dict[object, str]:
    """A class's own parameters, each keyed by where it acts: the same key in any other class."""
    places = defaultdict(list)
    forms = LinearForms()
    models = [node for node in graph.find([kernel], *graph.CHOICE_MODELS) if observes(node)]
    for model in models:
        for code, utility in zip(model.payload.keys, graph.utilities(model), strict=True):
            for factor, data in forms[utility].items():
                columns = frozenset(graph.find([data], Op.COLUMN))
                leaves = graph.find([factor], Op.PARAMETER)
                for rank, name in enumerate(leaf.payload for leaf in leaves):
                    places[name].append((code, columns, factor.kinds, rank))
    names = [leaf.payload for leaf in graph.find([kernel], Op.PARAMETER) if leaf.payload in own]
    keys: dict[object, str] = {}
    seen = Counter[object]()
    for name in names:
        place = frozenset(places[name])
        keys[place, seen[place]] = name
        seen[place] += 1
    return keys


def latent_classes(root: Node) -> list[list[dict[object, str]]]:
    """For each mixture of classes, the parameters that belong to each class's choices alone."""
    mixtures = []
    for node in class_sums(root):
        kernels = [
            graph.multiply(*filter(observes, term.args if term.op == Op.PRODUCT else (term,)))
            for term in node.args
        ]
        counts = Counter(name for kernel in kernels for name in kernel.parameters)
        own = {name for name, count in counts.items() if count == 1}
        mixtures.append([_own_parameters(kernel, own) for kernel in kernels])
    return mixtures
