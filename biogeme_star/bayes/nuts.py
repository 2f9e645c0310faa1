"""nutpie's No-U-Turn sampler, in the coordinates in which the approximation is standard normal."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from biogeme_star.arrays import Floats
from biogeme_star.bayes.chains import LEAST_DRAWS, Chains, Request
from biogeme_star.bayes.kernels import Draws, Scores, UnitScores
from biogeme_star.bayes.laplace import Laplace
from biogeme_star.bayes.posterior import Posterior

SAMPLER = 'NUTS'
# The Betas start this many deviations apart, so that R-hat can tell whether the chains have met.
_DISPERSION = 1.5
# The latents follow the Betas for this many deviations. Further out, their drift is a guess.
_REACH = 4.0
#: Biogeme's names for nutpie's statistics.
_STATISTICS = {
    'lp': 'logp',
    'acceptance_rate': 'mean_tree_accept',
    'tree_depth': 'depth',
    **{name: name for name in ('diverging', 'energy', 'step_size', 'n_steps')},
}


class _Density:
    """Of a position: the standardised Betas, and then each standardised latent of all the units."""

    def __init__(self, scores: Scores, laplace: Laplace) -> None:
        self._at, self._laplace, self._size = scores.function(), laplace, len(laplace.centre)
        self._moving = len(laplace.drift)
        # BLAS is quickest along the long side.
        self._drift = np.asfortranarray(laplace.drift.reshape(-1, self._size))
        self._fixed = laplace.placement.ravel()[len(self._drift) :]
        self._central = laplace.placement.ravel()[: len(self._drift)]

    def unfolded(self, position: Floats) -> tuple[Floats, UnitScores]:
        """The unbounded Betas, and all that follows for the units."""
        laplace, own = self._laplace, position[: self._size]
        betas = laplace.centre + laplace.root @ own
        moved = self._central + self._drift @ np.minimum(np.maximum(own, -_REACH), _REACH)
        lines = np.concatenate([moved, self._fixed, position[self._size :]])
        return betas, self._at(betas, lines.reshape(-1, laplace.placement.shape[1]))

    @np.errstate(all='ignore')
    def __call__(self, position: Floats) -> tuple[float, Floats]:
        found, is_near = self.unfolded(position)[1], np.abs(position[: self._size]) < _REACH
        totals, by_drift = (
            found.value_and_betas.sum(axis=1),
            found.placement[: self._moving].ravel(),
        )
        slopes = totals[1:] @ self._laplace.root + is_near * (by_drift @ self._drift)
        return totals[0], np.concatenate([slopes, found.standard], axis=None)


def sample(
    posterior: Posterior,
    laplace: Laplace,
    request: Request,
    rng: np.random.Generator,
    threads: int,
    bar: Any,
) -> Chains:
    new_density, size = partial(_Density, Scores(posterior), laplace), len(laplace.centre)
    # nutpie would hold each draw three times over, so they are kept here.
    shape = request.chains, request.bayesian_draws
    betas = np.empty((size, *shape))
    latents = np.empty((*shape, len(posterior.latents), posterior.problem.table.units))
    counts, free_places = [-request.warmup] * request.chains, list(range(request.chains))
    deviations = np.append(np.full(size, _DISPERSION), np.ones(latents[0, 0].size))

    def new_recorder(*_: int) -> Callable[[Floats], dict[str, Floats]]:
        """nutpie does not say which chain it is for, so its trace is told the place instead."""
        assigned = cache(lambda: (free_places.pop(), new_density()))

        def record(position: Floats) -> dict[str, Floats]:
            place, density = assigned()
            if (step := counts[place]) >= 0:
                betas[:, place, step], found = density.unfolded(position)
                latents[place, step] = found.latents
            counts[place] += 1
            bar.update()
            return {'place': np.array([float(place)])}

        return record

    def start(seed: int) -> Floats:
        return np.random.default_rng(seed).normal(0, deviations)

    outputs = [np.dtype(np.float64)], [(1,)], ['place']
    model = from_pyfunc(
        len(deviations), new_density, new_recorder, *outputs, make_initial_point_fn=start
    )
    trace = nutpie.sample(
        model,
        draws=request.bayesian_draws,
        tune=request.warmup,
        chains=request.chains,
        cores=min(threads, request.chains),
        seed=int(rng.integers(2**32)),
        target_accept=request.target_accept,
        save_warmup=False,
        progress_bar=False,
    )
    # After Ctrl-C, the chains differ in length. The most draws that have one length are kept.
    found = trace.posterior['place'].to_numpy()[..., 0]
    lengths = np.isfinite(found).sum(axis=1)
    length = max(lengths, key=lambda length: length * (lengths >= length).sum())
    if length < LEAST_DRAWS:
        raise KeyboardInterrupt
    kept, statistics = lengths >= length, trace.sample_stats
    places = found[kept, 0].astype(np.intp)
    return Chains(
        SAMPLER,
        Draws(posterior.bounded(betas[:, places, :length]), latents[:, :length], places),
        {name: statistics[x].to_numpy()[kept, :length] for name, x in _STATISTICS.items()},
    )
