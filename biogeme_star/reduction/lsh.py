"""Group similar rows into buckets by random projections, and keep one row of each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from biogeme_star.arrays import Floats, Integers
from biogeme_star.memory import rows_in_block
from biogeme_star.reduction.balanced import allocate, median_cuts, split_evenly

#: Directions of a fixed-width hash.
HASH_DIRECTIONS = 4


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


class Buckets:
    """Reduces rows with finite ``features`` and positive ``weights``, within ``strata``."""

    def __init__(self, features: Sequence[Floats], strata: Integers, weights: Floats) -> None:
        self._features = features or [np.zeros(len(weights))]
        self._strata = strata
        self._weights = weights

    def __len__(self) -> int:
        return len(self._weights)

    def _blocks(self) -> Iterator[Floats]:
        """The features, one row a line, a block at a time so as not to copy the whole table."""
        size = rows_in_block(len(self._features))
        for start in range(0, len(self), size):
            yield np.array([values[start : start + size] for values in self._features]).T

    def _fitted(self, scaler: Any) -> Any:
        with config_context(assume_finite=True):
            for block in self._blocks():
                scaler.partial_fit(block)
        return scaler

    @cached_property
    def _range_scaler(self) -> MinMaxScaler:
        return self._fitted(MinMaxScaler(copy=False))

    @cached_property
    def _standard_scaler(self) -> StandardScaler:
        return self._fitted(StandardScaler(copy=False))

    def _project(
        self, scaler: Any, directions: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Floats]:
        """Projections of the scaled rows, one direction a line, and the rows' squared lengths."""
        # scikit-learn warns of more directions than features, so several projectors share them.
        each = min(directions, len(self._features))
        seeds = rng.integers(2**32, size=math.ceil(directions / each)).tolist()
        projectors: list[GaussianRandomProjection] = []
        projections, lengths = [], []
        with config_context(assume_finite=True):
            for block in map(scaler.transform, self._blocks()):
                projectors = projectors or [
                    GaussianRandomProjection(each, random_state=seed).fit(block) for seed in seeds
                ]
                parts = [projector.transform(block).T for projector in projectors]
                projections.append(np.concatenate(parts, dtype=np.float32)[:directions])
                lengths.append(np.einsum('nk,nk->n', block, block))
        # scikit-learn's components have the variance 1 / each, and the study's have 1.
        return np.hstack(projections) * np.float32(math.sqrt(each)), np.concatenate(lengths)

    def by_width(
        self, width: float, rng: np.random.Generator, max_weight: float | None = None
    ) -> Reduction:
        """Buckets of rows that hash alike at this width. At 0, of identical rows."""
        if width == 0:
            keys = list(self._features)
        else:
            projections, _ = self._project(self._range_scaler, HASH_DIRECTIONS, rng)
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
        levels = max(1, math.ceil(math.log(size, cuts)))
        projections, lengths = self._project(self._standard_scaler, levels, rng)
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
