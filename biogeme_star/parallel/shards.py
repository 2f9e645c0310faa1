"""Add up a function of blocks in one fixed order, whichever thread or worker computes a part.

A large sum is cut into shards of consecutive units. A shard's blocks are added in turn, and the
shards in pairs, then those sums in pairs, and so on. Any half, quarter or eighth of the shards
can so be added up elsewhere, and the total is the same to the last bit.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import reduce
from itertools import islice, pairwise
from operator import add
from typing import Any

import numpy as np

from biogeme_star.arrays import Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.threads import map_in_threads

#: A power of 2, and the most workers that one sum can use.
MOST_SHARDS = 128
# In the nanoseconds of ``Cost``: a shard takes some milliseconds, as does a Dask task.
_SHARD_WORK = 5e6
#: A sum with less work than for this many is not cut, and stays in this process.
LEAST_SHARDS = 8


def shard_count(work: float, blocks: float) -> int:
    """A shard is never less than a block, whose size keeps Python's own work small."""
    count = min(MOST_SHARDS, 1 << int(min(work / _SHARD_WORK, blocks)).bit_length() >> 1)
    return count if count >= LEAST_SHARDS else 1


def shard_limits(units: int, count: int) -> Integers:
    """Those for one power of 2 are among those for any higher one."""
    return np.arange(count + 1) * units // count


def split(sample: Sample, limits: Integers) -> list[Sample]:
    return [sample[a:b] for a, b in pairwise(np.searchsorted(sample.units, limits))]


def pairwise_sum(counts: Sequence[int], terms: Iterator[Any]) -> Any:
    """``counts`` says how many of the terms each shard has. Without any, the sum is ``None``."""
    if len(counts) == 1:
        return reduce(add, islice(terms, counts[0])) if counts[0] else None
    middle = len(counts) // 2
    left, right = pairwise_sum(counts[:middle], terms), pairwise_sum(counts[middle:], terms)
    return left if right is None else right if left is None else left + right


def sum_of_blocks(
    function: Callable[[Sample], Any],
    shards: Sequence[Sample],
    lengths: Integers,
    rows: int,
    threads: int,
) -> Any:
    def blocks_of(shard: Sample) -> list[Sample]:
        total = int(lengths[shard.selector].sum())
        return shard.blocks(lengths, -(-total // max(1, round(total / rows))))

    blocks = [blocks_of(shard) if len(shard) else [] for shard in shards]
    flat = [block for own in blocks for block in own]
    with closing(map_in_threads(function, flat, threads)) as terms:
        return pairwise_sum(list(map(len, blocks)), terms)
