"""Recognise the nested and cross-nested models that Biogeme writes out as a logit.

Up to 3.3.3 it always does: the utility V + log ∂G/∂y stands in place of each V. The nests are
guessed from the shape of those terms. The guess counts only if Biogeme's own function, given
these nests, writes the same terms.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from biogeme import expressions as host
from biogeme import models
from biogeme import nests as host_nests
from biogeme.exceptions import BiogemeError
from biogeme.expressions import Expression
from biogeme.expressions.plus import Plus
from biogeme.expressions.times import Times

from biogeme_star import graph
from biogeme_star.graph import Node, Op
from biogeme_star.host.read.trees import Read

_SEPARATE = (
    host_nests.NestsForNestedLogit,
    host_nests.OneNestForNestedLogit,
    models.get_mev_for_nested,
    models.get_mev_for_nested_mu,
)
_CROSSED = (
    host_nests.NestsForCrossNestedLogit,
    host_nests.OneNestForCrossNestedLogit,
    models.get_mev_for_cross_nested,
    models.get_mev_for_cross_nested_mu,
)


@dataclass
class WrittenNests:
    utilities: dict[int, Expression]
    #: Each nest's parameter and its members' allocations, which are ``None`` if nests do not cross.
    nests: list[tuple[Expression, dict[int, Expression | None]]] = field(default_factory=list)
    scale: Expression | None = None


def _places(term: Expression) -> Iterator[tuple[Any, Expression | None, Expression | None]]:
    """For each nest in log ∂G/∂y: its sum of exponentials, the allocation and the scale."""
    match term:
        case Plus(left=Plus(left=host.log(child=scale)), right=Times(right=host.log(child=total))):
            yield total, None, scale
        case Plus(right=Times(right=host.log(child=total))):
            yield total, None, None
        case host.logzero(child=parts) | host.log(child=Times(right=parts)):
            scale = term.child.left if isinstance(term, host.log) else None
            for part in parts.children:
                match part:
                    case Times(left=Times(left=Expression(children=[share, *_])), right=power):
                        yield from ((total, share, scale) for total in power.children[:1])


def _nest_parameter(total: Any) -> Expression:
    is_conditional = isinstance(total, host.ConditionalSum)
    for term in [term for _, term in total.list_of_terms] if is_conditional else total.children:
        match term:
            case host.exp(child=Times(left=mu)) | Times(right=host.exp(child=Times(left=mu))):
                return mu
    return host.Numeric(1)


def _rewritten(guess: WrittenNests, available: Any, as_numbers: bool) -> list[Expression]:
    """Biogeme's terms for these nests. Python has folded the constants that were plain numbers."""

    def given(part: Any) -> Any:
        return part.value if as_numbers and isinstance(part, host.Numeric) else part

    is_crossed = any(share is not None for _, own in guess.nests for share in own.values())
    kind, one, plain, scaled = _CROSSED if is_crossed else _SEPARATE
    parts = tuple(one(given(mu), own if is_crossed else list(own)) for mu, own in guess.nests)
    # Given the whole choice set, the constructor would warn of lone alternatives a second time.
    nests = kind(list({code for _, own in guess.nests for code in own}), parts)
    nests.alone = set(guess.utilities).difference(nests.choice_set)
    nests.choice_set = list(guess.utilities)
    arguments = (
        {code: given(utility) for code, utility in guess.utilities.items()},
        available,
        nests,
    )
    terms = plain(*arguments) if guess.scale is None else scaled(*arguments, given(guess.scale))
    return [host.validate_and_convert(terms[code]) for code in guess.utilities]


def _in_any_order(terms: Iterable[Node]) -> tuple[Node, ...]:
    def ordered(node: Node) -> Node:
        return Node(node.op, tuple(sorted(node.args, key=id)))

    return graph.transform(graph.outputs(terms), [Op.SUM, Op.NOT_EQUAL], ordered).args


def written_nests(logit: Any, read: Read) -> WrittenNests | None:
    """The nests behind a logit's utilities, if it has any."""
    if not all(type(utility) is Plus for utility in logit.util.values()):
        return None
    guess = WrittenNests({code: utility.left for code, utility in logit.util.items()})
    by_sum: dict[Node, dict[int, Expression | None]] = {}
    for code, utility in logit.util.items():
        for total, share, scale in _places(utility.right):
            if (key := read.all_of([total])[0]) not in by_sum:
                guess.nests.append((_nest_parameter(total), by_sum.setdefault(key, {})))
            by_sum[key][code], guess.scale = share, scale
    # A wrong guess may be no nests at all, which Biogeme's function then refuses.
    with suppress(BiogemeError, ArithmeticError, TypeError):
        for as_numbers in (True, False) if guess.nests else ():
            terms = [utility.right for utility in logit.util.values()]
            rewritten = read.all_of(_rewritten(guess, logit.av, as_numbers))
            both = _in_any_order([*map(read, terms), *rewritten])
            if both[: len(terms)] == both[len(terms) :]:
                return guess
    return None
