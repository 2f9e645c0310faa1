"""``simulate_bayesian`` under STAR."""

import logging
import math
from functools import partial

import numpy as np
import pandas as pd
from biogeme.bayesian_estimation import BayesianResults
from biogeme.biogeme import BIOGEME

from biogeme_star.arrays import Floats
from biogeme_star.errors import OptionError
from biogeme_star.host.simulation import all_formulas, theta_of
from biogeme_star.likelihood.simulation import quantiles
from biogeme_star.options import Method

logger = logging.getLogger('biogeme.star')
# Biogeme advises this many draws, and gives its table's index this name.
_ENOUGH_DRAWS, _INDEX = 100, '__biogeme_internal_obs_id__'


def _summary(shares: list[float], values: Floats) -> Floats:
    """As in Biogeme, the mean passes over NaN and the quantiles do not."""
    is_known = ~np.isnan(values)
    mean = values.sum(axis=0, where=is_known) / is_known.sum(axis=0)
    return np.array([mean, *np.where(is_known.all(axis=0), quantiles(values, shares), np.nan)])


def simulate(
    biogeme: BIOGEME,
    algorithm: Method,
    bayesian_estimation_results: BayesianResults,
    lower_quantile: float = 0.025,
    upper_quantile: float = 0.975,
    percentage_of_draws_to_use: float = 10.0,
) -> pd.DataFrame:
    results, shares = bayesian_estimation_results, [lower_quantile, upper_quantile]
    if not percentage_of_draws_to_use > 0:
        raise OptionError(f'The percentage must be positive, not {percentage_of_draws_to_use}.')
    if not all(0 <= share <= 1 for share in shares):
        raise OptionError(f'The quantiles must be from 0 to 1, not {shares}.')
    total = results.posterior_draws
    count = math.ceil(total * min(percentage_of_draws_to_use, 100) / 100)
    if count < _ENOUGH_DRAWS:
        logger.warning(
            'STAR: the simulation takes only %d draws. Raise percentage_of_draws_to_use.', count
        )
    forecast, posterior = all_formulas(biogeme, algorithm), results.idata.posterior
    chosen = np.linspace(0, total - 1, count, dtype=np.intp)
    draws = {name: posterior[name].to_numpy().ravel()[chosen] for name in results.parameters}
    thetas = [theta_of(forecast.model, x) for x in pd.DataFrame(draws).to_dict('records')]
    found = forecast(np.array(thetas), partial(_summary, shares))
    kinds = ['mean', *(f'q{round(1000 * share):03d}' for share in shares)]
    columns = [f'{name}_{kind}' for name in biogeme.formulas for kind in kinds]
    table = pd.DataFrame(found.T.reshape(found.shape[2], -1), columns=columns)
    return table.rename_axis(_INDEX)
