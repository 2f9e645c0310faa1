"""Read Biogeme's logit, nested, ordered and sampled models into the graph."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from biogeme import expressions as host
from biogeme.expressions import Expression
from biogeme.expressions.ordered import OrderedBase, OrderedLogit, OrderedProbit

from biogeme_star import graph
from biogeme_star.graph import ONE, Formula, Nest, Node, Op
from biogeme_star.graph.log_domain import log_sum_exp
from biogeme_star.host.read.trees import Read
from biogeme_star.host.read.written_nests import WrittenNests, written_nests
from biogeme_star.likelihood.reference.formulas import Template


def codes(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(float, values))


def _choice_arguments(model: Any, read: Read) -> list[Node]:
    available = [read(model.av[key]) if model.av else ONE for key in model.util]
    return [read(model.choice), *map(read, model.util.values()), *available]


def _from_written_nests(model: Any, written: WrittenNests, read: Read) -> Node:
    arguments, ranks = _choice_arguments(model, read), {k: j for j, k in enumerate(model.util)}
    arguments[1 : 1 + len(ranks)] = read.all_of(list(written.utilities.values()))

    def position(part: Expression | None) -> int | None:
        if part is None:
            return None
        arguments.extend(read.all_of([part]))
        return len(arguments) - 1

    nests = [
        Nest(position(mu), tuple((ranks[code], position(share)) for code, share in own.items()))
        for mu, own in written.nests
    ]
    nested = {j for nest in nests for j, _ in nest.members}
    nests += [Nest(None, ((j, None),)) for j in ranks.values() if j not in nested]
    formula = Formula(codes(model.util), None, tuple(nests), position(written.scale))
    return Node(Op.MEV, tuple(arguments), formula)


def _logit(model: Any, read: Read) -> Node:
    if (written := written_nests(model, read)) is not None:
        return _from_written_nests(model, written, read)
    return Node(Op.LOGIT, tuple(_choice_arguments(model, read)), Formula(codes(model.util)))


def _mev(model: Any, read: Read) -> Node:
    count = len(model.util)
    first = 1 + 2 * count
    others = [*model.nest_parameters, *([] if model.mu is None else [model.mu])]
    scale = None if model.mu is None else first + len(others) - 1
    nests = []
    if hasattr(model, 'alpha_matrix'):
        for rank, alphas in enumerate(model.alpha_matrix):
            at = first + len(others)
            members = [
                (j, at + j) for j, alpha in enumerate(alphas) if read(alpha) is not graph.ZERO
            ]
            nests.append(Nest(first + rank, tuple(members)))
            others += alphas
    else:
        for rank, membership in enumerate(model.nest_membership):
            nests.append(Nest(first + rank, tuple((int(j), None) for j in membership.nonzero()[0])))
        nests += [Nest(None, ((int(j), None),)) for j in model.alone_membership.nonzero()[0]]
    template = Template(
        model,
        [model.choice, *[None] * (2 * count), *others],
        # The other form overflows for a tight nest, and up to 3.3.4 it is NaN for an empty one.
        numerically_safe=True,
        utility_values=range(1, 1 + count),
        availability_values=range(1 + count, first),
    )
    formula = Formula(codes(model.util), template, tuple(nests), scale)
    return Node(Op.MEV, (*_choice_arguments(model, read), *map(read, others)), formula)


def _ordered(model: Any, read: Read) -> Node:
    operands = [model.y, model.eta, *model.cutpoints]
    cdfs = {OrderedLogit._cdf_jax: Op.LOGISTIC, OrderedProbit._cdf_jax: Op.NORMAL_CDF}
    template = Template(model, operands, read.numerically_safe)
    if type(model)._cdf_jax not in cdfs:
        return Node(Op.FOREIGN, tuple(map(read, operands)), Formula(template=template))
    formula = Formula(
        codes([*model.categories, *model.neutral_labels]),
        template,
        cdf=cdfs[type(model)._cdf_jax],
        enforce_order=model.enforce_order,
        least_probability=model.eps,
    )
    return Node(Op.ORDERED, tuple(map(read, operands)), formula)


def _log_ordered(plain: type[Expression]) -> Callable[[Any, Read], Node]:
    def reader(model: Any, read: Read) -> Node:
        probability = object.__new__(plain)
        vars(probability).update(vars(model))
        return graph.log(_ordered(probability, read))

    return reader


def _sampled_logit(model: Any, read: Read, mev_terms: Sequence[Node] = ()) -> Node:
    corrected = [
        graph.subtract(read(utility), read(model.log_probabilities[key]))
        for key, utility in model.utilities.items()
    ]
    if mev_terms:
        corrected = list(map(graph.add, corrected, mev_terms))
    arguments = (read(model.choice), *corrected, *[ONE] * len(corrected))
    return Node(Op.LOGIT, arguments, Formula(codes(model.utilities)))


def _nest_terms(model: Any, read: Read, mu: Node, shares: Iterable[Node]) -> list[Node]:
    """log ∂G/∂y of each sampled alternative, were it wholly in this nest."""
    weights = list(map(graph.multiply, shares, map(read, model.mev_weight_values)))
    logsum = log_sum_exp(weights, [graph.multiply(mu, read(v)) for v in model.mev_utility_values])
    inclusive = graph.multiply(graph.subtract(graph.divide(ONE, mu), ONE), logsum)
    own = (graph.multiply(graph.subtract(mu, ONE), read(v)) for v in model.utility_values)
    return [graph.add(term, inclusive) for term in own]


def _sampled_nested(model: Any, read: Read) -> Node:
    by_nest = []
    for mu, members in zip(model.nest_parameters, model.nests, strict=True):
        inside, mev_inside = (
            [Node(Op.BELONGS, (read(x),), codes(members.list_of_alternatives)) for x in identifiers]
            for identifiers in (model.alternative_id_values, model.mev_alternative_id_values)
        )
        by_nest.append(map(graph.when, inside, _nest_terms(model, read, read(mu), mev_inside)))
    return _sampled_logit(model, read, [graph.add(*terms) for terms in zip(*by_nest, strict=True)])


def _log_sum_or_zero(weights: Sequence[Node], exponents: Sequence[Node]) -> Node:
    total = log_sum_exp(weights, exponents)
    return graph.when(Node(Op.NOT_EQUAL, (total, graph.constant(-math.inf))), total)


def _sampled_cross_nested(model: Any, read: Read) -> Node:
    def allocated(alpha: Node, mu: Node) -> Node:
        return graph.when(Node(Op.GREATER, (alpha, graph.ZERO)), Node(Op.POWER, (alpha, mu)))

    shares, terms = [], []
    for rank, mu in enumerate(map(read, model.nest_parameters)):
        shares.append([allocated(read(alpha), mu) for alpha in model.alpha_values[rank]])
        mev_shares = [allocated(read(alpha), mu) for alpha in model.mev_alpha_values[rank]]
        terms.append(_nest_terms(model, read, mu, mev_shares))
    by_alternative = zip(*shares, strict=True), zip(*terms, strict=True)
    return _sampled_logit(model, read, list(map(_log_sum_or_zero, *by_alternative)))


def _weighted_log_sum(model: Any, read: Read) -> Node:
    return _log_sum_or_zero(list(map(read, model.weights)), list(map(read, model.terms)))


READERS: dict[type[Expression], Callable[[Any, Read], Node]] = {
    host.LogLogit: _logit,
    OrderedBase: _ordered,
    host.OrderedLogLogit: _log_ordered(OrderedLogit),
    host.OrderedLogProbit: _log_ordered(OrderedProbit),
}
# Biogeme gained these classes in 3.3.4. Before, such models are built from the others.
READERS |= {
    getattr(host, name): reader
    for name, reader in (
        ('LogNested', _mev),
        ('LogCrossNested', _mev),
        ('SparseLogCrossNested', _mev),
        ('LogSampledLogit', _sampled_logit),
        ('LogSampledNested', _sampled_nested),
        ('LogSampleCrossNested', _sampled_cross_nested),
        ('WeightedLogSumExp', _weighted_log_sum),
    )
    if hasattr(host, name)
}
