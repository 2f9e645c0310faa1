"""What a user must know before trusting the chains."""

from collections.abc import Iterator

import numpy as np

from biogeme_star.bayes.chains import Chains, Request
from biogeme_star.bayes.criteria import MOST_SHAPE
from biogeme_star.bayes.laplace import Laplace
from biogeme_star.bayes.results import StarBayesianResults

# The limits of Vehtari et al. (2021): R-hat, and the effective draws for each chain.
_MOST_R_HAT, _LEAST_EFFECTIVE = 1.01, 100


def _unmixed(results: StarBayesianResults, chains: Chains) -> Iterator[str]:
    estimates = results.parameter_estimates()
    for name, draws in zip(results.beta_names, chains.draws.thetas, strict=True):
        r_hat, size = estimates[name].rhat, estimates[name].effective_sample_size_bulk
        # One chain has no R-hat.
        if r_hat > _MOST_R_HAT or not size >= _LEAST_EFFECTIVE * len(draws):
            furthest = np.abs(draws.mean(axis=1) - draws.mean()).argmax()
            figures = f'R-hat {r_hat:.3f}, {size:.0f} effective draws'
            yield f'{name} ({figures}, chain {furthest} furthest out)'


def findings(
    results: StarBayesianResults, chains: Chains, laplace: Laplace, request: Request
) -> Iterator[str]:
    if (shape := chains.draws.thetas.shape[1:]) != (request.chains, request.bayesian_draws):
        yield f'The sampling was interrupted. The results have {shape[0]} × {shape[1]} draws.'
    if unmixed := ', '.join(_unmixed(results, chains)):
        yield f'The chains have not mixed for {unmixed}. Raise bayesian_draws and warmup.'
    if count := chains.statistics['diverging'].sum():
        yield f'{count} transitions diverged, which may bias the draws. Raise target_accept.'
    if laplace.rival_gap is not None:
        yield (
            f'The posterior has another mode, whose log density is only {laplace.rival_gap:.2g} '
            'lower. The chains began at the highest, and may have missed the other.'
        )
    if results.calculate_loo and (count := (results.star_criteria.shapes > MOST_SHAPE).sum()):
        yield f'LOO is unreliable for {count} rows or persons (Pareto k above {MOST_SHAPE}).'
