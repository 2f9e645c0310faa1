"""The columns that a model uses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.errors import DataError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.numeric import Program
from biogeme_star.memory import rows_in_block
from biogeme_star.threads import map_in_threads

Selector = TypeVar('Selector', bound=slice | Integers)

# About this many intermediate arrays are alive at once while data nodes are worked out.
_LIVE_ARRAYS = 40


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name. A *unit* is a person in a panel, and a row otherwise."""

    columns: dict[str, Floats]
    labels: pd.Index
    #: In a panel, person ``n`` has the rows ``starts[n]:starts[n + 1]``.
    starts: Integers | None = None
    #: Where each row lies in the user's frame, if they had to be sorted.
    order: Integers | None = None

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, names: Iterable[str], labels: pd.Index, person: str | None
    ) -> Table:
        """The named columns, with a panel's rows sorted by person as Biogeme sorts them."""
        if len(frame) == 0:
            raise DataError('The database has no rows.')
        columns = {name: _numbers(frame, name) for name in names}
        if person is None:
            return cls(columns, labels)
        ids = _numbers(frame, person)
        unknown = ~np.isfinite(ids)
        if unknown.any():
            where = cls({}, labels).locate(unknown)
            raise DataError(f'The panel column {person!r} is not a finite number in {where}.')
        order = None
        if (np.diff(ids) < 0).any():
            order = np.argsort(ids, kind='stable')
            columns = {name: values[order] for name, values in columns.items()}
            ids, labels = ids[order], labels[order]
        starts = np.concatenate([[0], np.flatnonzero(np.diff(ids)) + 1, [len(ids)]])
        return cls(columns, labels, starts, order)

    @classmethod
    def from_database(cls, database: Any, names: Iterable[str], by_person: bool = True) -> Table:
        """From Biogeme's ``Database``, with the row labels that it had before it was renumbered."""
        frame, labels = database.dataframe, getattr(database, 'star_labels', ())
        labels = labels if len(labels) == len(frame) else frame.index
        return cls.from_frame(frame, names, labels, database.panel_column if by_person else None)

    @property
    def rows(self) -> int:
        return len(self.labels)

    @property
    def units(self) -> int:
        return self.rows if self.starts is None else len(self.starts) - 1

    @cached_property
    def lengths(self) -> Integers:
        """The number of rows of each unit."""
        if self.starts is None:
            return np.broadcast_to(np.intp(1), self.rows)
        return np.diff(self.starts)

    def first_rows(self, units: Integers) -> Integers:
        return units if self.starts is None else self.starts[units]

    def units_of(self, rows: Integers) -> Integers:
        return rows if self.starts is None else np.searchsorted(self.starts, rows, 'right') - 1

    def rows_of(self, units: Selector) -> Selector:
        if self.starts is None:
            return units
        if isinstance(units, slice):
            return cast(Selector, slice(self.starts[units.start], self.starts[units.stop]))
        lengths = self.lengths[units]
        skipped = self.starts[units] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(skipped, lengths)

    def of_units(self, units: slice | Integers) -> Table:
        """A table of these alone. Consecutive ones are not copied."""
        rows = self.rows_of(units)
        starts = None if self.starts is None else np.append(0, np.cumsum(self.lengths[units]))
        return Table({name: x[rows] for name, x in self.columns.items()}, self.labels[rows], starts)

    def positions(self, rows: Integers) -> Integers:
        return rows if self.order is None else self.order[rows]

    def per_unit(self, values: Floats) -> Floats:
        """The value in each unit's first row."""
        return values if self.starts is None else values[self.starts[:-1]]

    def varies_within_units(self, values: Floats) -> Mask:
        """The rows whose value differs from that of their unit's first row."""
        first = np.repeat(self.per_unit(values), self.lengths)
        return np.asarray((values != first) & ~(np.isnan(values) & np.isnan(first)))

    def any_in_unit(self, rows: Mask) -> Mask:
        """All the rows of the units that have one of these."""
        if self.starts is None:
            return rows
        return np.repeat(np.logical_or.reduceat(rows, self.starts[:-1]), self.lengths)

    def with_columns(self, columns: dict[str, Floats]) -> Table:
        return replace(self, columns=self.columns | columns)

    def columns_of(self, program: Program, rows: slice | Integers) -> dict[Node, Floats]:
        return {node: self.columns[node.payload][rows] for node in program.columns}

    def on_rows(self, program: Program, rows: slice | Integers) -> list[Any]:
        return program(self.columns_of(program, rows))

    def fill(self, target: Floats, program: Program, rows: slice | Integers) -> None:
        for position, values in program.results(self.columns_of(program, rows)):
            target[position] = values

    def tabulate(self, nodes: Sequence[Node], threads: int = 1) -> Floats:
        """Data nodes on every row, as an array of shape (nodes, rows)."""
        program, result = Program(nodes), np.empty((len(nodes), self.rows))
        size = rows_in_block(_LIVE_ARRAYS)
        blocks = [slice(start, start + size) for start in range(0, self.rows if nodes else 0, size)]
        list(
            map_in_threads(lambda rows: self.fill(result[:, rows], program, rows), blocks, threads)
        )
        return result

    def values_of(self, node: Node) -> Floats:
        """One data node on every row, without a copy where none is needed."""
        if self.rows > rows_in_block(1) and node.args and Op.COLUMN in node.kinds:
            return self.tabulate([node])[0]
        return np.broadcast_to(self.on_rows(Program([node]), slice(None))[0], self.rows)

    def locate(self, rows: Mask, shown: int = 5) -> str:
        """A count of rows with the first labels, for an error message."""
        positions = np.flatnonzero(rows)
        labels = ', '.join(str(label) for label in self.labels[positions[:shown]])
        if len(positions) == 1:
            return f'1 row (label {labels})'
        return f'{len(positions)} rows (labels {labels}{", ..." * (len(positions) > shown)})'


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    if name not in frame.columns:
        raise DataError(f'The variable {name!r} is not a column of the database.')
    values = frame[name]
    if values.ndim > 1:
        raise DataError(f'The database has {values.shape[1]} columns named {name!r}.')
    try:
        values = values if values.dtype == np.float64 else values.astype(np.float64)
        return np.ascontiguousarray(values.to_numpy())
    except (TypeError, ValueError) as error:
        raise DataError(f'The column {name!r} is not numeric: {error}') from error
