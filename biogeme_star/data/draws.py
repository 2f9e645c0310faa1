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

    def numbers(self, units: slice | Integers) -> Integers:
        return np.arange(*units.indices(self.shape[0])) if isinstance(units, slice) else units


@dataclass(eq=False)
class StoredDraws(Draws):
    values: Floats

    def __post_init__(self) -> None:
        self.shape = self.values.shape[0], self.values.shape[1]

    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        return self.values[units, :count]
