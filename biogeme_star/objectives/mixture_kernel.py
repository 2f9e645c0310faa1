"""The compiled pass over a block of units for one mixture of logits.

A utility, and each of its derivatives, is a sum of terms ``row factor × draw factor``.
The kernel reads them from tables, so one compilation serves every model. Every inner loop
runs over the draws of one unit.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from biogeme_star.arrays import Floats, Integers, Mask
from biogeme_star.objectives.vector_math import (
    FUSE,
    add_multiple,
    dot,
    exp_of_negative,
    fill,
)

# Columns of the tables. Draw factor 0 and row factor 0 are the constant 1.
ALTERNATIVE, DRAW_FACTOR, ROW_FACTOR, FIRST, SECOND = range(5)
# Rows of the scratch array.
_WEIGHT, _ROOT, _LOG_ODDS, _DENOMINATOR, _PEAK, _TOTAL, _WORK = range(7)
# A denominator is at most the number of alternatives, so this many cannot overflow.
_ROWS_BETWEEN_LOGS = 32

_inlined = njit(fastmath=FUSE, error_model='numpy', forceinline=True)


class Tables(NamedTuple):
    """Terms sorted by alternative and draw factor, one term a line."""

    utilities: Integers
    #: FIRST is a parameter.
    slopes: Integers
    #: FIRST and SECOND are parameters, each pair once.
    bends: Integers
    #: A row's Hessian is formed along a few directions: here FIRST is a direction.
    directions: Integers
    #: How directions map to parameters: FIRST is a parameter and SECOND a direction.
    expansion: Integers


class Block(NamedTuple):
    #: Unit ``n`` has the rows ``starts[n]:starts[n + 1]``.
    starts: Integers
    chosen: Integers
    #: Of shape (alternatives, rows).
    available: Mask
    #: Of shape (factors, rows).
    row_factors: Floats
    #: Of shape (units, factors, draws).
    draw_factors: Floats


@_inlined
def _row_probabilities(
    terms: Integers, block: Block, row: int, factors: Floats, p: Floats, at: int, scratch: Floats
) -> None:
    """Store the row's probabilities in ``p[at:]``, and add its choice to the running product."""
    alternatives, draws = block.available.shape[0], factors.shape[1]
    fill(scratch, _PEAK, -np.inf)
    term = 0
    for j in range(alternatives):
        available, fixed = block.available[j, row], 0.0
        if term < len(terms) and terms[term, ALTERNATIVE] == j and terms[term, DRAW_FACTOR] == 0:
            fixed = block.row_factors[terms[term, ROW_FACTOR], row]
            term += 1
        fill(p, at + j, fixed if available else 0.0)
        while term < len(terms) and terms[term, ALTERNATIVE] == j:
            size = block.row_factors[terms[term, ROW_FACTOR], row]
            if available and size != 0:
                add_multiple(p, at + j, size, factors, terms[term, DRAW_FACTOR])
            term += 1
        if available:
            for r in range(draws):
                utility, peak = p[at + j, r], scratch[_PEAK, r]
                scratch[_PEAK, r] = utility if utility > peak else peak
    chosen = at + block.chosen[row]
    for r in range(draws):
        scratch[_LOG_ODDS, r] += p[chosen, r] - scratch[_PEAK, r]
    fill(scratch, _TOTAL, 0.0)
    for j in range(alternatives):
        if block.available[j, row]:
            for r in range(draws):
                odds = exp_of_negative(p[at + j, r] - scratch[_PEAK, r])
                p[at + j, r] = odds
                scratch[_TOTAL, r] += odds
    for r in range(draws):
        scratch[_DENOMINATOR, r] *= scratch[_TOTAL, r]
        scratch[_TOTAL, r] = 1 / scratch[_TOTAL, r]
    for j in range(alternatives):
        for r in range(draws):
            p[at + j, r] *= scratch[_TOTAL, r]
    for r in range(draws):
        scratch[_WEIGHT, r] *= p[chosen, r]


@_inlined
def _unit_value(
    terms: Integers, block: Block, unit: int, factors: Floats, p: Floats, scratch: Floats
) -> float:
    """The unit's log likelihood. Leaves each draw's posterior weight in the scratch array."""
    first, draws = block.starts[unit], factors.shape[1]
    fill(scratch, _WEIGHT, 1.0)
    fill(scratch, _LOG_ODDS, 0.0)
    fill(scratch, _DENOMINATOR, 1.0)
    for row in range(first, block.starts[unit + 1]):
        if not block.available[block.chosen[row], row]:
            return -np.inf
        at = (row - first) * block.available.shape[0]
        _row_probabilities(terms, block, row, factors, p, at, scratch)
        if (row - first + 1) % _ROWS_BETWEEN_LOGS == 0:
            for r in range(draws):
                scratch[_LOG_ODDS, r] -= np.log(scratch[_DENOMINATOR, r])
            fill(scratch, _DENOMINATOR, 1.0)
    peak, total = 0.0, dot(scratch, _WEIGHT, factors, 0)
    if total < 1e-200:
        # The plain product is close to underflow, so it is formed again from the logarithms.
        peak = scratch[_LOG_ODDS].max()
        for r in range(draws):
            odds = exp_of_negative(scratch[_LOG_ODDS, r] - peak)
            scratch[_WEIGHT, r] = odds / scratch[_DENOMINATOR, r]
        total = dot(scratch, _WEIGHT, factors, 0)
    reciprocal = 1 / total
    for r in range(draws):
        scratch[_WEIGHT, r] *= reciprocal
    return float(peak + np.log(total / draws))


@_inlined
def _mean_residuals(
    terms: Integers,
    block: Block,
    row: int,
    factors: Floats,
    p: Floats,
    at: int,
    scratch: Floats,
    means: Floats,
) -> None:
    """For each term, its posterior mean times (1 if chosen - probability)."""
    j = factor = -1
    mean = 0.0
    for term in range(len(terms)):
        if terms[term, ALTERNATIVE] != j:
            j, factor = terms[term, ALTERNATIVE], -1
            chosen = 1.0 if j == block.chosen[row] else 0.0
            for r in range(factors.shape[1]):
                scratch[_WORK, r] = (chosen - p[at + j, r]) * scratch[_WEIGHT, r]
        if terms[term, DRAW_FACTOR] != factor:
            factor = terms[term, DRAW_FACTOR]
            mean = dot(scratch, _WORK, factors, factor)
        size = block.row_factors[terms[term, ROW_FACTOR], row]
        means[term] = size * mean if block.available[j, row] else 0.0


@_inlined
def _row_curvature(
    terms: Integers,
    block: Block,
    row: int,
    factors: Floats,
    p: Floats,
    at: int,
    scratch: Floats,
    residuals: Floats,
    curvature: Floats,
) -> None:
    """Minus the posterior mean of the covariance of the utilities' slopes, by direction.

    Leaves the row's score for each draw, times the root of its weight, in ``residuals``.
    """
    draws = factors.shape[1]
    for q in range(len(residuals)):
        fill(residuals, q, 0.0)
        fill(curvature, q, 0.0)
    for term in range(len(terms)):
        j, factor, q = terms[term, ALTERNATIVE], terms[term, DRAW_FACTOR], terms[term, FIRST]
        size = block.row_factors[terms[term, ROW_FACTOR], row]
        if size == 0 or not block.available[j, row]:
            continue
        for r in range(draws):
            share = size * factors[factor, r] * p[at + j, r] * scratch[_ROOT, r]
            residuals[q, r] -= share
            scratch[_WORK, r] = share * scratch[_ROOT, r]
        other = term
        while other >= 0 and terms[other, ALTERNATIVE] == j:
            product = dot(scratch, _WORK, factors, terms[other, DRAW_FACTOR])
            product *= block.row_factors[terms[other, ROW_FACTOR], row]
            curvature[q, terms[other, FIRST]] -= product
            if other != term:
                curvature[terms[other, FIRST], q] -= product
            other -= 1
    _add_outer_products(curvature, 1.0, residuals)
    for term in range(len(terms)):
        if terms[term, ALTERNATIVE] == block.chosen[row]:
            factor, q = terms[term, DRAW_FACTOR], terms[term, FIRST]
            size = block.row_factors[terms[term, ROW_FACTOR], row]
            for r in range(draws):
                residuals[q, r] += size * factors[factor, r] * scratch[_ROOT, r]


@_inlined
def _add_outer_products(target: Floats, weight: float, vectors: Floats) -> None:
    for a in range(len(vectors)):
        for b in range(a + 1):
            product = weight * dot(vectors, a, vectors, b)
            target[a, b] += product
            if a != b:
                target[b, a] += product


@njit(fastmath=FUSE, error_model='numpy', nogil=True, cache=True)
def mixture_pass(
    tables: Tables, block: Block, parameters: int, hessian_weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each unit's log likelihood and score, and Σ weight × ∇²likelihood / likelihood.

    The sum leaves out the units whose weight is 0.
    """
    units, _, draws = block.draw_factors.shape
    alternatives, expansion = block.available.shape[0], tables.expansion
    directions = expansion[:, SECOND].max() + 1 if len(expansion) else 0
    values, scores = np.empty(units), np.zeros((units, parameters))
    hessian = np.zeros((parameters, parameters))
    p = np.empty((np.diff(block.starts).max() * alternatives, draws))
    scratch, means = np.empty((7, draws)), np.empty(max(len(tables.slopes), len(tables.bends)))
    residuals, curvature = np.empty((directions, draws)), np.empty((directions, directions))
    draw_scores, sizes = np.empty((parameters, draws)), np.empty(len(expansion))

    for unit in range(units):
        factors, weight = block.draw_factors[unit], hessian_weights[unit]
        values[unit] = _unit_value(tables.utilities, block, unit, factors, p, scratch)
        if values[unit] == -np.inf:
            continue
        first, last = block.starts[unit], block.starts[unit + 1]
        for row in range(first, last):
            at = (row - first) * alternatives
            _mean_residuals(tables.slopes, block, row, factors, p, at, scratch, means)
            for term in range(len(tables.slopes)):
                scores[unit, tables.slopes[term, FIRST]] += means[term]
        if weight == 0:
            continue

        for r in range(draws):
            scratch[_ROOT, r] = np.sqrt(scratch[_WEIGHT, r])
        # Only several rows need their scores added up before they are squared.
        several = last - first > 1
        for k in range(parameters if several else 0):
            fill(draw_scores, k, 0.0)
        for row in range(first, last):
            at = (row - first) * alternatives
            _mean_residuals(tables.bends, block, row, factors, p, at, scratch, means)
            for term in range(len(tables.bends)):
                k, other = tables.bends[term, FIRST], tables.bends[term, SECOND]
                hessian[k, other] += weight * means[term]
                if k != other:
                    hessian[other, k] += weight * means[term]
            _row_curvature(
                tables.directions, block, row, factors, p, at, scratch, residuals, curvature
            )
            if not several:
                _add_outer_products(curvature, 1.0, residuals)
            for a in range(len(expansion)):
                available = block.available[expansion[a, ALTERNATIVE], row]
                counts = available or expansion[a, ROW_FACTOR] == 0
                sizes[a] = block.row_factors[expansion[a, ROW_FACTOR], row] if counts else 0.0
            for a in range(len(expansion)):
                if sizes[a] == 0:
                    continue
                k, q = expansion[a, FIRST], expansion[a, SECOND]
                if several:
                    add_multiple(draw_scores, k, sizes[a], residuals, q)
                for b in range(len(expansion)):
                    bend = sizes[b] * curvature[q, expansion[b, SECOND]]
                    hessian[k, expansion[b, FIRST]] += weight * sizes[a] * bend
        if several:
            _add_outer_products(hessian, weight, draw_scores)
    return values, scores, hessian
