"""Reduce a Biogeme database to fewer, weighted rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from biogeme.database import Database
from biogeme.default_parameters import MISSING_VALUE
from biogeme.expressions import Variable

from biogeme_star import graph
from biogeme_star.data.audit.checks import checked_weights
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.data.table import Table
from biogeme_star.data.weights import MERGED, REDUCED
from biogeme_star.errors import DataError, OptionError
from biogeme_star.options import check_positive, check_seed, check_whole
from biogeme_star.reduction.units import problem_buckets, unit_buckets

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

    @classmethod
    def of_problem(cls, problem: Problem, units: Sample) -> 'DatabaseReducer':
        """The one behind the steps of an estimation. It groups by the model's own variables."""
        reducer = cls.__new__(cls)
        reducer._units, reducer._buckets = units, problem_buckets(problem, units)
        reducer._max_weight = None
        return reducer

    def sample(
        self, rng: np.random.Generator, size: int | None = None, width: float = 0.0, cuts: int = 2
    ) -> Sample:
        """One unit of each bucket, with the bucket's weight."""
        if size is None:
            kept = self._buckets.by_width(width, rng, self._max_weight)
        else:
            kept = self._buckets.by_size(size, rng, self._max_weight, cuts)
        return replace(self._units[kept.rows], weights=kept.weights)

    def reduce(self, *, size: int | None = None, width: float | None = None) -> Database:
        """A new database of ``size`` rows (persons in a panel), or of buckets of ``width``.

        Widths refer to variables scaled to [0, 1]. At width 0, only identical rows merge.
        """
        if (size is None) == (width is None):
            raise OptionError('Give either size= or width=.')
        if size is not None:
            check_whole('size', size)
        elif width != 0:
            check_positive('width', width)
        database = self._database
        others = {*self._exact, *self._weight, database.panel_column}
        named = database.dataframe.columns if self._variables is None else self._variables
        variables = [name for name in named if name not in others]
        table = Table.from_database(database, [*variables, *self._exact, *self._weight])
        weight = graph.column(self._weight[0]) if self._weight else graph.ONE
        self._units = units = Sample.from_weights(checked_weights(weight, table, MISSING_VALUE))
        unknown = ~np.isfinite(table.columns[self._exact[0]])
        if unknown[table.rows_of(units.units)].any():
            raise DataError(
                f'The choice {self._exact[0]!r} is not a number in {table.locate(unknown)}.'
            )
        # A person's means do not tell whether two histories are identical.
        exact, similar = (self._exact + variables, []) if width == 0 else (self._exact, variables)
        keys = [table.columns[name] for name in exact]
        self._buckets = unit_buckets(table, units, similar, [keys], MISSING_VALUE)
        kept = self.sample(np.random.default_rng(self._seed), size, width or 0.0)
        if size and len(kept) > (1 + _SIZE_TOLERANCE) * size:
            raise OptionError(
                f'size={size} is too small. Keeping choices, availabilities and missing values '
                f'apart{", under max_weight," * bool(self._max_weight)} takes about {len(kept)}.'
            )
        reduced = weighted_database(database, kept, self._weight_name)
        marks = database.dataframe.attrs
        if marks.get(REDUCED) in self._weight or (width != 0 and len(kept) < len(units)):
            reduced.dataframe.attrs[REDUCED] = self._weight_name
        elif not self._weight or marks.get(MERGED) in self._weight:
            reduced.dataframe.attrs[MERGED] = self._weight_name
        return reduced


def weighted_database(database: Database, sample: Sample, weight_name: str) -> Database:
    """A copy of the rows of the sample's units, with their weights in a column."""
    table = Table.from_database(database, [])
    frame = database.dataframe.iloc[table.positions(table.rows_of(sample.units))].copy()
    frame[weight_name] = np.repeat(sample.weights, table.lengths[sample.units])
    reduced = Database(f'{database.name} reduced', frame.reset_index(drop=True))
    reduced.panel_column = database.panel_column
    return reduced
