"""Measures of fit from the pointwise log likelihood, a few units at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import exprel, softmax

from biogeme_star.arrays import Floats
from biogeme_star.memory import rows_in_block
from biogeme_star.threads import map_in_threads

# From Vehtari et al. (2024): the longest tail as a share of the draws, the shortest that can be
# fitted, and how many observations the prior of its shape counts for, at what value.
_MOST_TAIL, _LEAST_TAIL, _PRIOR_COUNT, _PRIOR_SHAPE = 0.2, 5, 10, 0.5
#: From the same paper: above this shape, a unit's estimate cannot be trusted.
MOST_SHAPE = 0.7
# From Zhang and Stephens (2009): the least size of their grid, and the constant in its prior.
_LEAST_GRID, _GRID_PRIOR = 30, 3


class Criterion(NamedTuple):
    """An expected log predictive density, its standard error, and the effective parameters."""

    value: float
    error: float
    parameters: float


class Criteria(NamedTuple):
    #: The log likelihood of each draw.
    totals: Floats
    #: For each unit: the log of its mean likelihood, the variance of its log likelihood, its log
    #: density when it is left out, and the Pareto shape behind that.
    log_means: Floats
    variances: Floats
    left_out: Floats
    shapes: Floats

    def _of(self, by_unit: Floats) -> Criterion:
        error = math.sqrt(len(by_unit) * by_unit.var())
        return Criterion(float(by_unit.sum()), error, float((self.log_means - by_unit).sum()))

    @property
    def waic(self) -> Criterion:
        return self._of(self.log_means - self.variances)

    @property
    def loo(self) -> Criterion:
        return self._of(self.left_out)


def _pareto_fit(excesses: Floats) -> tuple[Floats, Floats]:
    """The shape and the scale for each sorted line, by Zhang and Stephens (2009)."""
    count = excesses.shape[1]
    size = _LEAST_GRID + math.isqrt(count)
    grid = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    rates = grid / _GRID_PRIOR / excesses[:, [int(count / 4 + 0.5) - 1]] + 1 / excesses[:, -1:]
    shapes = np.log1p(-rates[..., None] * excesses[:, None]).mean(axis=2)
    weights = softmax(count * (np.log(-rates / shapes) - shapes - 1), axis=1)
    rate = (weights * rates).sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excesses).mean(axis=1, keepdims=True)
    return (count * shape + _PRIOR_COUNT * _PRIOR_SHAPE) / (count + _PRIOR_COUNT), -shape / rate


def _left_out(ratios: Floats, tail: int) -> tuple[Floats, Floats]:
    """By Pareto-smoothed importance sampling. ``ratios`` are 1/likelihood, with the largest 1."""
    ratios.partition(-tail - 1, axis=1)
    cut, raw = ratios[:, [-tail - 1]], np.sort(ratios[:, -tail:], axis=1)
    shape, scale = _pareto_fit(raw - cut)
    exponentials = -np.log1p(-(np.arange(tail) + 0.5) / tail)
    smooth = np.minimum(cut + scale * exponentials * exprel(shape * exponentials), 1)
    smooth = np.where(np.isfinite(smooth) & (tail >= _LEAST_TAIL), smooth, raw)
    # Outside the tail, a weight times its likelihood is 1.
    above = ratios.shape[1] - tail + np.nan_to_num(smooth / raw, nan=1).sum(axis=1)
    return np.log(above / (ratios[:, :-tail].sum(axis=1) + smooth.sum(axis=1))), shape[:, 0]


def criteria(log_likelihood: Any, efficiency: float | None, threads: int) -> Criteria:
    """Of an array by chain, draw and unit. Without the chains' ``efficiency``, LOO is left out."""
    chains, steps, units = log_likelihood.shape
    count, size = chains * steps, rows_in_block(chains * steps / 2)
    tail = math.ceil(min(_MOST_TAIL * count, 3 * math.sqrt(count / (efficiency or 1))))

    def of_block(first: int) -> tuple[Floats, Floats]:
        block = np.asarray(log_likelihood[..., first : first + size]).transpose(2, 0, 1)
        values = np.ascontiguousarray(block).reshape(-1, count)
        highest, lowest = values.max(axis=1), values.min(axis=1)
        log_means = highest + np.log(np.exp(values - highest[:, None]).mean(axis=1))
        left_out = shapes = np.full(len(values), np.nan)
        if efficiency:
            left_out, shapes = _left_out(np.exp(lowest[:, None] - values), tail)
        by_unit = [log_means, values.var(axis=1), left_out + lowest, shapes]
        return values.sum(axis=0), np.array(by_unit)

    totals, parts = np.zeros(count), []
    for total, part in map_in_threads(of_block, range(0, units, size), threads):
        totals += total
        parts.append(part)
    return Criteria(totals, *np.hstack(parts))
