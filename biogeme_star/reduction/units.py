"""Turn a table into a reducer over its units: rows, or the persons of a panel."""

from collections.abc import Sequence

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.model import graph
from biogeme_star.model.numeric import values_of
from biogeme_star.model.problem import Problem, Table
from biogeme_star.objectives.base import Sample
from biogeme_star.reduction.lsh import Reducer, group_numbers


def unit_patterns(table: Table, keys: Sequence[np.ndarray]) -> Integers:
    """Numbers that are equal for units whose rows have the same keys, in whatever order."""
    by_row = group_numbers(keys, table.rows)
    if table.starts is None:
        return by_row
    owners = np.repeat(np.arange(table.units), table.lengths)
    ordered = by_row[np.lexsort((by_row, owners))]
    histories = [part.tobytes() for part in np.split(ordered, table.starts[1:-1])]
    return group_numbers([np.array(histories, dtype=object)], table.units)


def unit_reducer(
    table: Table, variables: Sequence[Floats], patterns: Integers, sample: Sample
) -> Reducer:
    """A reducer over the sample's units. A person is described by the means of their rows."""
    features = [values if np.isfinite(values).all() else _filled(values) for values in variables]
    if table.starts is not None:
        features = [
            np.add.reduceat(values, table.starts[:-1]) / table.lengths for values in features
        ]
        features.append(table.lengths.astype(np.float64))
    units = sample.selector
    strata = (
        patterns if len(sample) == table.units else group_numbers([patterns[units]], len(sample))
    )
    return Reducer([values[units] for values in features], strata, sample.weights)


def _filled(values: Floats) -> Floats:
    """Values that are not numbers form a cluster of their own, beyond the others."""
    finite = np.isfinite(values)
    known = values[finite] if finite.any() else np.zeros(1)
    return np.where(finite, values, known.max() + (np.ptp(known) or 1.0))


def problem_reducer(problem: Problem, sample: Sample, most_strata: int) -> Reducer:
    """A reducer on the variables that the model uses, within its choices and availabilities.

    Where those make too many strata, availabilities and then choices count as mere variables.
    """
    table, root = problem.table, problem.model.log_likelihood
    choices = dict.fromkeys(
        node.args[0] for node in graph.find([root], 'ordered', *graph.CHOICE_MODELS)
    )
    availabilities = dict.fromkeys(
        arg
        for node in graph.find([root], *graph.CHOICE_MODELS)
        for arg in graph.availabilities(node)
    )
    for nodes in ([*choices, *availabilities], [*choices], []):
        keys = [node for node in nodes if node.is_data and node.op != 'constant']
        safe = problem.model.numerically_safe
        patterns = unit_patterns(table, [values_of(node, table, safe) for node in keys])
        if patterns.max() < most_strata:
            break
    else:
        patterns = np.zeros(table.units, dtype=np.intp)
    variables = [
        table.columns[node.payload] for node in graph.find([root], 'column') if node not in keys
    ]
    return unit_reducer(table, variables, patterns, sample)
