"""Group similar rows into buckets by random projections, and keep one row of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from biogeme_star.arrays import Floats, Integers
from biogeme_star.reduction.balanced import allocate, median_cuts, split_evenly

#: Directions of a fixed-width hash.
HASH_DIRECTIONS = 4
_BLOCK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Reduction:
    #: The rows kept, in increasing order.
    rows: Integers
    #: The total weight of each kept row's bucket.
    weights: Floats
    #: For every row, the position of its bucket in ``rows``.
    buckets: Integers


def group_numbers(keys: Sequence[np.ndarray], rows: int) -> Integers:
    """Numbers from 0 that are equal exactly where all keys are."""
    numbers, count = np.zeros(rows, dtype=np.intp), 1
    for key in keys:
        codes, distinct = pd.factorize(key, use_na_sentinel=False)
        if count == 1:
            numbers, count = codes, len(distinct)
        elif len(distinct) > 1:
            numbers, distinct = pd.factorize(numbers * len(distinct) + codes)
            count = len(distinct)
    return numbers


class Reducer:
    """Reduces rows with finite ``features`` and positive ``weights``, within ``strata``."""

    def __init__(self, features: Sequence[Floats], strata: Integers, weights: Floats) -> None:
        self._features = features or [np.zeros(len(weights))]
        self._strata = strata
        self._weights = weights

    def __len__(self) -> int:
        return len(self._weights)

    @cached_property
    def _range_scaler(self) -> MinMaxScaler:
        extremes = np.array([[values.min(), values.max()] for values in self._features])
        return MinMaxScaler().fit(extremes.T)

    @cached_property
    def _standard_scaler(self) -> StandardScaler:
        # Two points with each feature's mean and deviation spare a copy of the whole table.
        moments = np.array([[values.mean(), values.std()] for values in self._features]).T
        return StandardScaler().fit([moments[0] - moments[1], moments[0] + moments[1]])

    def _project(
        self, centre: Floats, scale: Floats, directions: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Floats]:
        """Projections of (x - centre) × scale, one direction a line, and its squared lengths."""
        # One long direction, cut up: scikit-learn warns of more directions than features.
        projector = GaussianRandomProjection(1, random_state=int(rng.integers(2**32)))
        shape = np.zeros((1, len(centre) * directions))
        matrix = projector.fit(shape).components_.reshape(directions, -1)
        projections = np.empty((directions, len(self)), dtype=np.float32)
        lengths = np.empty(len(self))
        size = max(256, _BLOCK_CELLS // len(centre))
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            block = np.array([values[rows] for values in self._features])
            block -= centre[:, None]
            block *= scale[:, None]
            projections[:, rows] = matrix @ block
            lengths[rows] = np.einsum('kn,kn->n', block, block)
        return projections, lengths

    def by_width(
        self, width: float, rng: np.random.Generator, max_weight: float | None = None
    ) -> Reduction:
        """Buckets of rows that hash alike at this width. At 0, of identical rows."""
        if width == 0:
            keys = list(self._features)
        else:
            scaler = self._range_scaler
            projections, _ = self._project(scaler.data_min_, scaler.scale_, HASH_DIRECTIONS, rng)
            shifts = rng.uniform(0, width, HASH_DIRECTIONS)
            keys = list(np.floor((projections + shifts[:, None]) / width))
        buckets = group_numbers([self._strata, *keys], len(self))
        return self._representatives(
            np.argsort(buckets, kind='stable'), np.bincount(buckets), rng, max_weight
        )

    def by_size(
        self, size: int, rng: np.random.Generator, max_weight: float | None = None, cuts: int = 2
    ) -> Reduction:
        """``size`` buckets, or one for each stratum if that is more.

        Rows far from the centre, and rows of rare strata, say most about a model's
        parameters, so they get smaller buckets. ``cuts`` pieces are cut at a time along one
        direction: more is faster, and gives looser buckets.
        """
        scaler, levels = self._standard_scaler, max(1, math.ceil(math.log(size, cuts)))
        projections, lengths = self._project(scaler.mean_, 1 / scaler.scale_, levels, rng)
        importance = self._importance(lengths)
        # Rows share a bucket only if their importance is within a factor of 2.
        octaves = np.floor(np.log2(importance / importance.mean())).clip(-8, 8).astype(np.intp)
        groups = group_numbers([self._strata * 32 + octaves], len(self))
        if 4 * groups.max() >= size:
            groups = self._strata
        counts = np.bincount(groups)
        least = np.ones(len(counts))
        if max_weight is not None:
            least = np.ceil(counts / np.maximum(max_weight // self._heaviest(groups), 1))
        pieces = allocate(size, np.bincount(groups, importance), least, counts)
        order, sizes = median_cuts(projections, groups, pieces, cuts)
        return self._representatives(order, sizes, rng, max_weight)

    def _importance(self, squared_lengths: Floats) -> Floats:
        """About in proportion to the size of a row's score in a typical model.

        The constants minimise the log likelihood lost in ``benchmarks/reduction.py``.
        """
        shares = np.bincount(self._strata, self._weights) / self._weights.sum()
        rarity = np.maximum(shares, 0.01) ** -0.25
        remoteness = np.sqrt(1 + 4 * squared_lengths / (squared_lengths.mean() or 1.0))
        return self._weights * rarity[self._strata] * remoteness

    def _heaviest(self, groups: Integers) -> Floats:
        heaviest = np.zeros(groups.max() + 1)
        np.maximum.at(heaviest, groups, self._weights)
        return heaviest

    def _representatives(
        self, order: Integers, sizes: Integers, rng: np.random.Generator, max_weight: float | None
    ) -> Reduction:
        """One row from each run of ``order``, drawn in proportion to weight: that is unbiased."""
        weights = self._weights[order]
        while True:
            starts = np.cumsum(sizes) - sizes
            totals = np.add.reduceat(weights, starts)
            if max_weight is None or not ((totals > max_weight) & (sizes > 1)).any():
                break
            sizes = split_evenly(
                sizes, np.minimum(np.ceil(totals / max_weight), sizes).astype(np.intp)
            )
        cumulated = np.cumsum(weights)
        targets = cumulated[starts + sizes - 1] - totals * rng.random(len(sizes))
        rows = order[np.searchsorted(cumulated, targets).clip(starts, starts + sizes - 1)]
        ranking = np.argsort(rows)
        buckets = np.empty(len(self), dtype=np.intp)
        buckets[order] = np.repeat(np.argsort(ranking), sizes)
        return Reduction(rows[ranking], totals[ranking], buckets)
