"""Cut groups of rows into buckets of equal size along projections."""

import numpy as np

from biogeme_star.arrays import Floats, Integers


def allocate(total: int, importance: Floats, least: np.ndarray, most: Integers) -> Integers:
    """Whole numbers within their limits and in proportion to importance, adding up to ``total``.

    The limits come first where they do not allow that sum.
    """
    low, high = 0.0, float((most / importance).max())
    for _ in range(100):
        middle = (low + high) / 2
        if np.clip(middle * importance, least, most).sum() < total:
            low = middle
        else:
            high = middle
    cumulated = np.round(np.cumsum(np.clip(high * importance, least, most)))
    return np.clip(np.diff(cumulated, prepend=0), least, most).astype(np.intp)


def _ranks(parts: Integers) -> Integers:
    """0, 1, ... within each run of the given lengths."""
    return np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)


def split_evenly(totals: Integers, parts: Integers) -> Integers:
    """Each total as that many nearly equal whole numbers."""
    ranks, total, count = _ranks(parts), np.repeat(totals, parts), np.repeat(parts, parts)
    return total * (ranks + 1) // count - total * ranks // count


def median_cuts(
    projections: np.ndarray, groups: Integers, buckets: Integers, cuts: int
) -> tuple[Integers, Integers]:
    """Rows ordered bucket by bucket, and the buckets' sizes.

    Each group is sorted along one direction and cut, its pieces along the next direction, and
    so on until it has its number of buckets. One sort does a whole level.
    """
    rows = len(groups)
    row_bits = rows.bit_length()
    order = np.sort(groups << row_bits | np.arange(rows)) & ((1 << row_bits) - 1)
    sizes = np.bincount(groups)
    final_sizes = split_evenly(sizes, buckets)
    ends = np.concatenate([[0], np.cumsum(final_sizes)])
    level = 0
    while buckets.max() > 1:
        # Sorting plain integers that pack piece, position and row is far faster than argsort.
        position_bits = min(22, 62 - row_bits - len(sizes).bit_length())
        line = projections[level % len(projections)]
        low, span = line.min(), max(float(np.ptp(line)), 1e-20)
        keys = ((line[order] - low) * np.float32((2**position_bits - 2) / span)).astype(np.int64)
        keys |= np.repeat(np.arange(len(sizes)) << position_bits, sizes)
        keys <<= row_bits
        keys |= order
        keys.sort()
        order = keys & ((1 << row_bits) - 1)
        buckets = split_evenly(buckets, np.minimum(buckets, cuts))
        sizes = np.diff(ends[np.cumsum(buckets)], prepend=0)
        level += 1
    return order, final_sizes
