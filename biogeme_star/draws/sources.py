"""The draws of one random variable, kept in memory or made again for each block."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Floats, Integers


class Draws(ABC):
    #: Units, and draws for each.
    shape: tuple[int, int]

    @abstractmethod
    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        """The first ``count`` draws of these units, one unit a line. Do not write to it."""

    def fill(self, lines: Floats, units: slice | Integers, count: int) -> None:
        """The same into contiguous lines, which may be longer. Fresh memory is slow to get."""
        lines[:, :count] = self.of(units, count)

    def part(self, start: int, stop: int) -> 'Draws':
        """Those of some consecutive units, in the form that is quickest to send to a worker."""
        return _Part(self, start, stop)

    def numbers(self, units: slice | Integers) -> Integers:
        return np.arange(*units.indices(self.shape[0])) if isinstance(units, slice) else units


class _Part(Draws):
    def __init__(self, whole: Draws, start: int, stop: int) -> None:
        self._whole, self._start, self.shape = whole, start, (stop - start, whole.shape[1])

    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        return self._whole.of(self.numbers(units) + self._start, count)

    def fill(self, lines: Floats, units: slice | Integers, count: int) -> None:
        self._whole.fill(lines, self.numbers(units) + self._start, count)


@dataclass(eq=False)
class StoredDraws(Draws):
    values: Floats
    #: What can make them again, if anything can.
    source: Draws | None = None

    def __post_init__(self) -> None:
        self.shape = self.values.shape[0], self.values.shape[1]

    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        return self.values[units, :count]

    def part(self, start: int, stop: int) -> Draws:
        if self.source is None:
            return StoredDraws(self.values[start:stop])
        return self.source.part(start, stop)
