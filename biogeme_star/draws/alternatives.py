"""Stratified samples of alternatives without replacement, one for each individual."""

from collections.abc import Sequence

import numpy as np

from biogeme_star.arrays import Integers

#: The alternatives of each stratum, and how many of them to sample.
Strata = Sequence[tuple[Integers, int]]


def _subsets(population: int, size: int, count: int, rng: np.random.Generator) -> Integers:
    """Floyd's algorithm (Bentley and Floyd, 1987), whose work does not grow with the population."""
    subsets = np.empty((size, count), dtype=np.intp)
    for taken, last in enumerate(range(population - size, population)):
        drawn = rng.integers(last + 1, size=count)
        subsets[taken] = np.where((subsets[:taken] == drawn).any(axis=0), last, drawn)
    return rng.permuted(subsets.T, axis=1)


def sample_strata(strata: Strata, count: int, rng: np.random.Generator) -> Integers:
    """One line for each individual: stratum by stratum, and in random order within each."""
    return np.hstack([own[_subsets(len(own), size, count, rng)] for own, size in strata])


def with_chosen_first(chosen: Integers, strata: Strata, sampled: Integers) -> Integers:
    """Where the chosen alternative was not sampled, the last of its stratum makes room for it."""
    ends = np.cumsum([size for _, size in strata]) - 1
    last = np.select([np.isin(chosen, own) for own, _ in strata], list(ends))
    is_chosen = sampled == chosen[:, None]
    dropped = np.where(is_chosen.any(axis=1), is_chosen.argmax(axis=1), last)
    others = sampled[np.arange(sampled.shape[1]) != dropped[:, None]]
    return np.column_stack([chosen, others.reshape(len(chosen), -1)])
