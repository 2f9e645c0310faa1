"""Keep the draws that carry a unit's likelihood at one point, for any number of variables.

This is priority sampling (Duffield, Lund and Thorup, 2007) by posterior weight. A draw that
dominates is kept for sure, so the sample shows the local maxima of the simulated likelihood too.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Points, Sample
from biogeme_star.likelihood.engine import EngineObjective
from biogeme_star.likelihood.objective import Evaluation

# A prime, so that all the bits of a draw count.
_STARTS = 4093


@cache
def _reciprocal_uniforms(count: int) -> Floats:
    """Lines that each begin elsewhere in one sequence."""
    return sliding_window_view(1 / (1 - np.random.default_rng(0).random(count + _STARTS)), count)


def _kept(posterior: Floats, draws: dict[str, Floats], count: int) -> Points:
    # The root is flatter than the posterior, so the sample also serves some way from the point.
    sizes = np.sqrt(np.abs(posterior))
    # Units need their own luck, since Halton's draws are alike by rank. The first draw picks it,
    # so it is the same in every round and on any worker.
    lines = next(iter(draws.values()))[:, 0].view(np.int64) % _STARTS
    priorities = sizes * _reciprocal_uniforms(sizes.shape[1])[lines]
    ranked = np.argpartition(priorities, -count - 1, axis=1)
    threshold = np.take_along_axis(priorities, ranked[:, -count - 1 : -count], axis=1)
    kept = partial(np.take_along_axis, indices=ranked[:, -count:], axis=1)
    sizes_kept = kept(sizes)
    weights = np.fmax(1, threshold / sizes_kept)
    # Each unit's likelihood then comes out exactly at this point.
    scale = np.einsum('nr,nr->n', sizes, sizes) / (weights * sizes_kept**2).sum(axis=1)
    weights *= np.where(np.isfinite(scale), scale, sizes.shape[1] / count)[:, None]
    return Points({name: kept(x) for name, x in draws.items()}, weights * count / sizes.shape[1])


@dataclass(frozen=True, eq=False)
class _Sum:
    evaluation: Evaluation
    points: list[Points]

    def __add__(self, other: '_Sum') -> '_Sum':
        return _Sum(self.evaluation + other.evaluation, self.points + other.points)


def _of_block(theta: Floats, count: int, objective: EngineObjective, block: Sample) -> _Sum:
    evaluation, posterior, draws = objective.block_posterior(theta, block)
    return _Sum(evaluation, [_kept(posterior, draws, count)])


def posterior_sample(
    objective: EngineObjective, theta: Floats, full: Sample, count: int
) -> tuple[Evaluation, Sample]:
    """From one pass: the value and the gradient on all the draws, and ``count`` of them."""
    total = objective.total(partial(_of_block, theta, count), full)
    return total.evaluation, replace(full, draws=count, points=Points.joined(total.points))


def _concentrations(theta: Floats, objective: EngineObjective, block: Sample) -> list[Floats]:
    posterior = np.abs(objective.block_posterior(theta, block)[1])
    return [(posterior**2).mean(axis=1) / posterior.mean(axis=1) ** 2]


def concentration(objective: EngineObjective, theta: Floats, sample: Sample) -> float:
    """The number of draws over Kish's effective number, as a mean over the units."""
    ratios = np.concatenate(objective.total(partial(_concentrations, theta), sample))
    return float(np.average(np.nan_to_num(ratios, nan=1), weights=sample.weights))
