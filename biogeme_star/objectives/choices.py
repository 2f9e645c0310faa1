"""The choices and availabilities of a logit node, as arrays."""

from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Integers, Mask
from biogeme_star.errors import NotApplicable
from biogeme_star.model import graph
from biogeme_star.model.graph import Node
from biogeme_star.model.numeric import values_of
from biogeme_star.model.problem import Problem


@dataclass(frozen=True, eq=False)
class Choices:
    #: The position of each row's choice among the alternatives.
    chosen: Integers
    #: Of shape (alternatives, rows).
    available: Mask


def check_observed(logit: Node) -> None:
    if not all(node.is_data for node in (logit.args[0], *graph.availabilities(logit))):
        raise NotApplicable('the choice or an availability is not plain data')


def read_choices(logit: Node, problem: Problem) -> Choices:
    table, safe = problem.table, problem.model.numerically_safe
    keys = np.array(logit.payload.keys)
    order = np.argsort(keys)
    # The audit lets an unknown code through only in a row that does not count.
    ranks = np.searchsorted(keys[order], values_of(logit.args[0], table, safe))
    available = [values_of(node, table, safe) != 0 for node in graph.availabilities(logit)]
    return Choices(order[ranks.clip(max=len(keys) - 1)], np.array(available))
