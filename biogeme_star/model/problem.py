"""What is to be estimated: a model, a table, and the two together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.errors import DataError
from biogeme_star.model.graph import Node, find
from biogeme_star.model.linear import Affine, affine_forms


@dataclass(frozen=True, eq=False)
class Model:
    """A log likelihood and its free parameters, in Biogeme's order."""

    log_likelihood: Node
    weight: Node
    names: tuple[str, ...]
    initial: Floats
    lower: Floats
    upper: Floats
    #: Type of draws by name, in the order in which Biogeme generates them.
    draw_types: dict[str, str]
    numerically_safe: bool
    missing_data: float

    @cached_property
    def variables(self) -> list[str]:
        return [node.payload for node in find([self.log_likelihood, self.weight], 'column')]

    @cached_property
    def affine_forms(self) -> dict[Node, Affine]:
        return affine_forms(self.log_likelihood)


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

    def rows_of(self, units: Integers) -> Integers:
        if self.starts is None:
            return units
        lengths = self.lengths[units]
        skipped = self.starts[units] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(skipped, lengths)

    def positions(self, rows: Integers) -> Integers:
        return rows if self.order is None else self.order[rows]

    def per_unit(self, values: Floats) -> Floats:
        """The value in each unit's first row."""
        return values if self.starts is None else values[self.starts[:-1]]

    def varies_within_units(self, values: Floats) -> Mask:
        """The rows whose value differs from that of their unit's first row."""
        return np.asarray(values != np.repeat(self.per_unit(values), self.lengths))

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
        return np.ascontiguousarray(values.astype(np.float64, copy=False))
    except (TypeError, ValueError) as error:
        raise DataError(f'The column {name!r} is not numeric: {error}') from error


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with data that passed the audit."""

    model: Model
    table: Table
    #: One weight for each unit.
    weights: Floats
    #: Arrays of shape (units, draws), by name.
    draws: dict[str, Floats]

    @property
    def number_of_draws(self) -> int:
        return next((values.shape[1] for values in self.draws.values()), 1)
