"""Reduce the draws of one random variable to a few weighted points with the same mean of any
smooth function.

The range of a unit's draws is cut into cells with a few Chebyshev points each. Their weights
reproduce the sums of the powers of the cell's draws, which is exact for a polynomial in each cell.
"""

from dataclasses import replace

import numpy as np

from biogeme_star import graph
from biogeme_star.data.blocks import rows_in_block
from biogeme_star.data.draws import Draws, StoredDraws
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node
from biogeme_star.kernels.moments import ORDER, cell_moments
from biogeme_star.threads import map_in_threads

_NODES = np.polynomial.chebyshev.chebpts1(ORDER) / 2
_TO_WEIGHTS = np.linalg.inv(np.vander(_NODES, increasing=True))
_WEIGHT = Node('draw', payload='the weight of a matched point')


def _matched(draws: Draws, cells: int, threads: int) -> tuple[Draws, Draws]:
    """Points, and weights whose mean is 1. Some may be negative."""
    (units, count), size = draws.shape, rows_in_block(8 * draws.shape[1])
    points, weights = np.empty((2, units, cells * ORDER))
    places = (np.arange(cells)[:, None] + 0.5 + _NODES).ravel()

    def fill(part: slice) -> None:
        lows, widths, sums = cell_moments(draws.of(part), cells)
        points[part] = lows[:, None] + widths[:, None] * places
        weights[part] = (sums @ _TO_WEIGHTS).reshape(len(lows), -1) * (len(places) / count)

    list(map_in_threads(fill, [slice(k, k + size) for k in range(0, units, size)], threads))
    return StoredDraws(points), StoredDraws(weights)


def with_matched_draws(problem: Problem, points: int, threads: int) -> Problem:
    """The problem with this many points, a multiple of ``ORDER``, in place of its draws."""
    (variable,) = graph.find([problem.model.log_likelihood], 'draw')
    draws = _matched(problem.draws[variable.payload], points // ORDER, threads)
    root = graph.transform(
        problem.model.log_likelihood,
        ['monte_carlo'],
        lambda node: Node('monte_carlo', (graph.multiply(_WEIGHT, node.args[0]),)),
    )
    names = variable.payload, _WEIGHT.payload
    model = replace(problem.model, log_likelihood=root)
    return replace(problem, model=model, draws=dict(zip(names, draws, strict=True)))
