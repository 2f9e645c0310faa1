"""The independence sampler (Tierney, 1994), for a posterior that is nearly normal.

No proposal depends on the chain's state, so the engine takes hundreds of them in one pass. The
Metropolis-Hastings rule then makes the chain exact.
"""

from typing import Any

import numpy as np
from scipy.special import softmax

from biogeme_star.arrays import Floats
from biogeme_star.bayes.chains import LEAST_DRAWS, Chains, Request
from biogeme_star.bayes.kernels import Draws, Pointwise
from biogeme_star.bayes.laplace import Laplace
from biogeme_star.bayes.posterior import Posterior

SAMPLER = 'Independence Metropolis-Hastings'
# Each of two trials has this many proposals. The first centres them, and the second judges them.
_TRIAL = 1024
# With a lower share of effective proposals, by Kish's formula, a chain would stick for long.
_LEAST_EFFECTIVE = 0.5
# The steps of each chain in one pass over the data.
_ROUND = 256


class _Proposals:
    """Student's t, whose tails are heavier than the posterior's."""

    def __init__(self, posterior: Posterior, laplace: Laplace, threads: int) -> None:
        self._posterior, self._threads = posterior, threads
        self._pointwise = Pointwise(posterior, posterior.problem.model.log_likelihood)
        self.centre, self._root = laplace.centre, laplace.root
        # So the radius varies a fifth more than a normal one does, for any number of Betas.
        self._freedom = 2 * len(self.centre) + 2

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """The unbounded Betas as columns, their log posteriors, and their log weights."""
        posterior, size, freedom = self._posterior, len(self.centre), self._freedom
        steps = rng.standard_normal((size, count)) / np.sqrt(
            rng.chisquare(freedom, count) / freedom
        )
        positions = self.centre[:, None] + self._root @ steps
        thetas = posterior.bounded(positions)
        values = posterior.at([posterior.log_prior], thetas)[0]
        values += self._pointwise.totals(thetas, self._threads)
        values[~np.isfinite(values)] = -np.inf
        log_densities = -(freedom + size) / 2 * np.log1p((steps**2).sum(axis=0) / freedom)
        return positions, values, values - log_densities


def _walk(log_weights: Floats, rng: np.random.Generator) -> list[int]:
    """Which of its proposals a chain holds after each of them."""
    states, weights = [0], log_weights.tolist()
    for step, slack in enumerate(rng.exponential(size=len(weights) - 1).tolist(), 1):
        states.append(step if weights[step] + slack > weights[states[-1]] else states[-1])
    return states


def sample(
    posterior: Posterior,
    laplace: Laplace,
    request: Request,
    rng: np.random.Generator,
    threads: int,
    bar: Any,
) -> Chains | None:
    """``None`` if trials that are no part of the chains show that it would be slow."""
    proposals = _Proposals(posterior, laplace, threads)
    positions, _, log_weights = proposals.draw(_TRIAL, rng)
    proposals.centre = positions @ softmax(log_weights)
    trial = proposals.draw(_TRIAL, rng)
    if not 1 / (softmax(trial[2]) ** 2).sum() >= _LEAST_EFFECTIVE * _TRIAL:
        return None
    starts = rng.choice(np.flatnonzero(np.isfinite(trial[2])), request.chains)
    rounds, steps = [[x[..., starts] for x in trial]], request.warmup + request.bayesian_draws
    try:
        for first in range(0, steps, _ROUND):
            rounds.append(
                [*proposals.draw(count := min(_ROUND, steps - first) * request.chains, rng)]
            )
            bar.update(count)
    except KeyboardInterrupt:
        if (len(rounds) - 1) * _ROUND < request.warmup + LEAST_DRAWS:
            raise
    positions, values, log_weights = (np.hstack(parts) for parts in zip(*rounds, strict=True))
    # The chains take the proposals in turn.
    numbers = np.arange(len(values)).reshape(-1, request.chains).T
    held = np.array([own[_walk(log_weights[own], rng)] for own in numbers])
    gains = (log_weights[numbers[:, 1:]] - log_weights[held[:, :-1]])[:, request.warmup :]
    kept, units = held[:, 1 + request.warmup :], posterior.problem.table.units
    statistics = {
        'lp': values[kept],
        'acceptance_rate': np.exp(np.minimum(gains, 0)),
        'diverging': np.zeros(kept.shape, dtype=bool),
    }
    draws = Draws.without_latents(posterior.bounded(positions[:, kept]), units)
    return Chains(SAMPLER, draws, statistics)
