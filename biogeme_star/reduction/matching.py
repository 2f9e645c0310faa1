"""Reduce the draws of one random variable to a few weighted points with the same mean of any
smooth function.

The range of a unit's draws is cut into cells with a few Chebyshev points each. Their weights
reproduce the sums of the powers of the cell's draws, which is exact for a polynomial in each cell.
"""

import numpy as np

from biogeme_star.data.blocks import Points
from biogeme_star.draws.sources import Draws
from biogeme_star.memory import rows_in_block
from biogeme_star.reduction.moments import ORDER, cell_moments
from biogeme_star.threads import map_in_threads

_NODES = np.polynomial.chebyshev.chebpts1(ORDER) / 2
_TO_WEIGHTS = np.linalg.inv(np.vander(_NODES, increasing=True))
# The points of two cells are themselves draws of the cell that joins them.
_HALVES = np.concatenate([_NODES - 0.5, _NODES + 0.5]) / 2
_JOINING = np.vander(_HALVES, ORDER, increasing=True) @ _TO_WEIGHTS / 2


class Matching:
    """One reading of the draws gives ``most`` points, a multiple of ``ORDER``, and any half."""

    def __init__(self, name: str, draws: Draws, most: int, threads: int) -> None:
        (units, size), cells = draws.shape, most // ORDER
        self._name, self.most = name, most
        (self._lows, self._ranges), self._weights = np.empty((2, units, 1)), np.empty((units, most))

        def fill(part: slice) -> None:
            self._lows[part, 0], widths, sums = cell_moments(draws.of(part), cells)
            self._ranges[part, 0] = widths * cells
            self._weights[part] = (sums @ _TO_WEIGHTS).reshape(len(sums), -1) * (most / size)

        step = rows_in_block(2 * size)
        list(map_in_threads(fill, [slice(k, k + step) for k in range(0, units, step)], threads))

    def points(self, count: int) -> Points:
        """Some of their weights may be negative."""
        weights = self._weights
        while weights.shape[1] > count:
            weights = (weights.reshape(-1, 2 * ORDER) @ _JOINING).reshape(len(weights), -1)
        places = (np.arange(count // ORDER)[:, None] + 0.5 + _NODES).ravel() * ORDER / count
        return Points({self._name: self._lows + self._ranges * places}, weights)
