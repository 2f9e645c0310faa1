"""Tell counts of merged rows from sampling weights that happen to be whole numbers."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from biogeme_star.arrays import Mask
from biogeme_star.data.table import Table

#: The keys, in a frame's ``attrs``, of a column of weights from a lossy reduction or an exact one.
REDUCED, MERGED = 'biogeme_star sampling weights', 'biogeme_star counts'
# In a survey, two units with equal variables make the same choice in about half the cases or
# more. So the chance that this many such pairs all differ is about one in a million.
_TELLING_PAIRS = 20
# A small table of counts has most of its situations with more than one choice: two units or more
# for each pair.
_UNITS_PER_PAIR = 4


def _distinct(frame: pd.DataFrame, names: Sequence[str], table: Table, counted: Mask) -> int:
    """How many units differ in these columns. A person's rows may come in any order."""
    if not names:
        return 1
    by_row = pd.util.hash_pandas_object(frame[list(names)], index=False).to_numpy()
    by_row = by_row[table.positions(np.arange(table.rows))]
    by_unit = np.add.reduceat(by_row, table.first_rows(np.arange(table.units)))
    return len(pd.unique(by_unit[counted]))


def shows_merged_units(
    frame: pd.DataFrame, names: Sequence[str], choices: Collection[str], table: Table, counted: Mask
) -> bool:
    """Whether no two units are equal in these columns, although many are but for their choice."""
    units = int(counted.sum())
    pairs = units - _distinct(frame, [n for n in names if n not in choices], table, counted)
    is_telling = pairs >= min(_TELLING_PAIRS, units / _UNITS_PER_PAIR)
    return is_telling and _distinct(frame, names, table, counted) == units
