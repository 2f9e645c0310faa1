"""Reduce a Biogeme database to fewer, weighted rows."""

from collections.abc import Iterable
from numbers import Integral
from typing import TypeAlias

import numpy as np
from biogeme.database import Database
from biogeme.default_parameters import MISSING_VALUE
from biogeme.expressions import Variable

from biogeme_star import graph
from biogeme_star.algorithm import check_positive, check_seed
from biogeme_star.data.audit import checked_weights
from biogeme_star.data.blocks import Sample
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError, OptionError
from biogeme_star.host.specification import read_table
from biogeme_star.host.weights import MERGED, REDUCED
from biogeme_star.sampling.lsh import Reduction
from biogeme_star.sampling.units import unit_reducer

Column: TypeAlias = str | Variable

_SIZE_TOLERANCE = 0.05


def _names(columns: Column | Iterable[Column] | None) -> list[str]:
    if isinstance(columns, dict):
        # Biogeme's dictionaries of availabilities hold a 1 for what is always available.
        columns = [value for value in columns.values() if not isinstance(value, int | float)]
    if isinstance(columns, str | Variable):
        columns = [columns]
    try:
        names = [
            c.name if isinstance(c, Variable) else c for c in ([] if columns is None else columns)
        ]
    except TypeError:
        names = [columns]
    for name in names:
        if not isinstance(name, str):
            raise OptionError(f'Expected the name of a column or a Variable, not {name}.')
    return names


def check_size(size: object) -> None:
    if isinstance(size, bool) or not isinstance(size, Integral) or size < 1:
        raise OptionError(f'size must be a whole number from 1, not {size!r}.')


class DatabaseReducer:
    """Groups similar rows, or similar persons of a panel, and keeps one of each group.

    :param choice: the column of the choice. Different choices are never merged.
    :param variables: the columns that measure similarity. By default, all the others.
    :param availabilities: columns that must be equal too for rows to be merged.
    :param weight: a column of existing weights, which are summed.
    :param weight_name: the column that receives the new weights.
    :param max_weight: no group of several rows weighs more than this.
    :param seed: the same seed gives the same reduction.
    """

    def __init__(
        self,
        database: Database,
        choice: Column,
        *,
        variables: Iterable[Column] | None = None,
        availabilities: Iterable[Column] | None = None,
        weight: Column | None = None,
        weight_name: str = 'weight',
        max_weight: float | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(database, Database):
            raise OptionError(f'Expected a Biogeme Database, not a {type(database).__name__}.')
        check_seed(seed)
        if max_weight is not None:
            check_positive('max_weight', max_weight)
        self._database, self._weight_name = database, weight_name
        self._max_weight, self._seed = max_weight, seed
        self._exact = [*_names(choice), *_names(availabilities)]
        self._weight = _names(weight)
        self._variables = None if variables is None else _names(variables)
        if weight_name in database.dataframe.columns and weight_name not in self._weight:
            raise OptionError(
                f'The database already has a column {weight_name!r}. Pass weight={weight_name!r} '
                'if it holds weights to be summed, or else another weight_name.'
            )

    def reduce(self, *, size: int | None = None, width: float | None = None) -> Database:
        """A new database of ``size`` rows (persons in a panel), or of buckets of ``width``.

        Widths refer to variables scaled to [0, 1]. At width 0, only identical rows merge.
        """
        if (size is None) == (width is None):
            raise OptionError('Give either size= or width=.')
        if size is not None:
            check_size(size)
        elif width != 0:
            check_positive('width', width)
        database = self._database
        others = {*self._exact, *self._weight, database.panel_column}
        named = database.dataframe.columns if self._variables is None else self._variables
        variables = [name for name in named if name not in others]
        table = read_table(database, [*variables, *self._exact, *self._weight])
        weight = graph.column(self._weight[0]) if self._weight else graph.ONE
        sample = Sample.from_weights(checked_weights(weight, table, MISSING_VALUE))
        reduction = self._reduction(table, variables, sample, size, width)

        kept = sample.units[reduction.rows]
        positions = table.positions(table.rows_of(kept))
        frame = database.dataframe.iloc[positions].copy()
        frame[self._weight_name] = np.repeat(reduction.weights, table.lengths[kept])
        was_lossy = database.dataframe.attrs.get(REDUCED) in self._weight
        if was_lossy or (width != 0 and len(kept) < len(sample)):
            frame.attrs[REDUCED] = self._weight_name
        elif not self._weight or database.dataframe.attrs.get(MERGED) in self._weight:
            frame.attrs[MERGED] = self._weight_name
        reduced = Database(f'{database.name} reduced', frame.reset_index(drop=True))
        reduced.panel_column = database.panel_column
        return reduced

    def _reduction(
        self,
        table: Table,
        variables: list[str],
        sample: Sample,
        size: int | None,
        width: float | None,
    ) -> Reduction:
        choices = table.columns[self._exact[0]]
        unknown = ~np.isfinite(choices)
        if unknown[table.rows_of(sample.units)].any():
            raise DataError(
                f'The choice {self._exact[0]!r} is not a number in {table.locate(unknown)}.'
            )
        # A person's means do not tell whether two histories are identical.
        exact, similar = (self._exact + variables, []) if width == 0 else (self._exact, variables)
        keys = [table.columns[name] for name in exact]
        reducer = unit_reducer(table, sample, similar, [keys], MISSING_VALUE)
        rng = np.random.default_rng(self._seed)
        if size is None:
            return reducer.by_width(width or 0.0, rng, self._max_weight)
        reduction = reducer.by_size(size, rng, self._max_weight)
        if len(reduction.rows) > (1 + _SIZE_TOLERANCE) * size:
            raise OptionError(
                f'size={size} is too small. '
                'Keeping choices, availabilities and missing values apart'
                f'{"" if self._max_weight is None else ", under max_weight,"} takes about '
                f'{len(reduction.rows)}.'
            )
        return reduction
