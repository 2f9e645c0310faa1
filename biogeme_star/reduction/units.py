"""What makes units similar: rows, or the persons of a panel."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.data.audit.cells import is_bad, is_ordinary
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.data.table import Table
from biogeme_star.graph import Op
from biogeme_star.reduction.lsh import Buckets, group_numbers

# A quarter of the smallest sample, so that the strata leave the variables a say.
_MOST_STRATA = 250


def _patterns(table: Table, keys: Sequence[np.ndarray]) -> Integers:
    """Numbers that are equal for units whose rows have the same keys, in whatever order."""
    by_row = group_numbers(keys, table.rows)
    if table.starts is None or not keys:
        return by_row[: table.units]
    # A sum of hashes ignores the order. That of 0 is 0, which would ignore the row too.
    histories = np.add.reduceat(pd.util.hash_array(by_row + 1), table.starts[:-1])
    return group_numbers([histories], table.units)


def _filled(values: Floats, gaps: Mask) -> Floats:
    """Missing values form a cluster of their own, beyond the others."""
    known = np.zeros(1) if gaps.all() else values[~gaps]
    return np.where(gaps, known.max() + (np.ptp(known) or 1.0), values)


def unit_buckets(
    table: Table,
    sample: Sample,
    variables: Iterable[str],
    keys: Sequence[Sequence[Floats]],
    missing_data: float,
    most_strata: float = np.inf,
) -> Buckets:
    """The sample's units, ready for hashing. A person is described by the means of their rows.

    Strata have equal keys, and the same variables missing: a row with a missing value must not
    vanish in a sound one. If they are too many, the last groups of keys count as variables.
    """
    features, gaps = [], []
    for values in (table.columns[name] for name in sorted(variables)):
        if is_ordinary(values, missing_data):
            features.append(values)
        else:
            gaps.append(is_bad(values, missing_data))
            features.append(_filled(values, gaps[-1]))
    groups = [*keys, gaps]
    patterns = _patterns(table, [key for group in groups for key in group])
    while groups and patterns.max() >= most_strata:
        features += [np.nan_to_num(key, posinf=0, neginf=0).astype(float) for key in groups.pop()]
        patterns = _patterns(table, [key for group in groups for key in group])
    if table.starts is not None:
        features = [np.add.reduceat(x, table.starts[:-1]) / table.lengths for x in features]
        features.append(table.lengths.astype(np.float64))
    units = sample.selector
    strata = (
        patterns if len(sample) == table.units else group_numbers([patterns[units]], len(sample))
    )
    return Buckets([values[units] for values in features], strata, sample.weights)


def problem_buckets(problem: Problem, sample: Sample) -> Buckets:
    """By the variables that the model uses, within its choices and availabilities."""
    first, root = int(sample.units[0]), problem.model.log_likelihood
    table = problem.table.of_units(slice(first, int(sample.units[-1]) + 1))
    sample = Sample(sample.units - first, sample.weights)
    models = graph.find([root], *graph.CHOICE_MODELS)
    choices = [node.args[0] for node in (*models, *graph.find([root], Op.ORDERED))]
    availabilities = [arg for node in models for arg in graph.availabilities(node)]
    groups = [
        [node for node in dict.fromkeys(nodes) if node.is_data and node.op != Op.CONSTANT]
        for nodes in (choices, availabilities)
    ]
    columns = set(graph.find([root], Op.COLUMN)).difference(*groups)
    keys = [[table.values_of(node) for node in nodes] for nodes in groups]
    names = [node.payload for node in columns]
    return unit_buckets(table, sample, names, keys, problem.model.missing_data, _MOST_STRATA)
