"""Simulation-based calibration of the posterior (Talts et al., 2018).

Usage: python calibration.py [DATA SETS]
Each data set comes from Betas that are drawn from their priors. If the chains sample the right
posterior, the rank of each true value among their draws is uniform.
"""

import logging
import sys

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.database import Database
from biogeme.expressions import Beta, DistributedParameter, Draws, Variable
from cases.base import panel_of, quiet_model
from runner import print_header, print_line
from scipy.stats import chisquare, truncnorm

from biogeme_star import star_newton

#: By name: the prior's mean, its deviation, and the bounds.
PRIORS = {
    'constant': (0, 1, -np.inf, np.inf),
    'cost': (-1, 0.7, -np.inf, 0),
    'time': (-0.5, 1, -np.inf, np.inf),
    'time_sd': (1, 0.5, 0, np.inf),
}
PERSONS, TASKS, KEPT, THINNING, BINS = 40, 5, 39, 8, 8


def ranks(seed: int, is_panel: bool) -> tuple[dict[str, int], str]:
    rng, betas, truth = np.random.default_rng(seed), {}, {}
    for name, (mean, deviation, *bounds) in list(PRIORS.items())[: 3 + is_panel]:
        limits = (np.array(bounds) - mean) / deviation
        truth[name] = truncnorm.rvs(*limits, mean, deviation, random_state=rng)
        finite = (x if np.isfinite(x) else None for x in bounds)
        betas[name] = Beta(name, mean, *finite, 0, sigma_prior=deviation)
    person = np.arange(PERSONS * TASKS) // TASKS
    tastes, (time, cost) = rng.normal(size=PERSONS), rng.normal(size=(2, len(person)))
    own = truth['time'] + truth.get('time_sd', 0) * tastes[person]
    gain = truth['constant'] + own * time + truth['cost'] * cost + rng.logistic(size=len(person))
    frame = pd.DataFrame({'ID': person, 't': time, 'c': cost, 'y': 1.0 * (gain > 0)})
    taste = betas['time']
    if is_panel:
        taste = DistributedParameter('taste', taste + betas['time_sd'] * Draws('z', 'NORMAL'))
    utility = betas['constant'] + taste * Variable('t') + betas['cost'] * Variable('c')
    model = quiet_model(
        panel_of(frame) if is_panel else Database('rows', frame),
        models.loglogit({0: 0, 1: utility}, None, Variable('y')),
        **{'seed': seed, 'chains': 1, 'warmup': 150, 'bayesian_draws': KEPT * THINNING},
        **{'generate_netcdf': False, 'calculate_loo': False, 'sample_from_prior': False},
    )
    results = model.bayesian_estimation(algorithm=star_newton)
    truth |= {'z': tastes[0]} if is_panel else {}
    draws = results.idata.posterior.isel(individuals=0, missing_dims='ignore')
    found = {k: int((draws[k].to_numpy()[0, ::THINNING] < x).sum()) for k, x in truth.items()}
    return found, results.sampler


if __name__ == '__main__':
    logging.getLogger('biogeme').setLevel(logging.ERROR)
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    print_header('Model', 'Variable', 'Ranks in each eighth', 'p-value', 'Share by NUTS')
    for name, is_panel in (('Logit', False), ('Panel', True)):
        found, samplers = zip(*(ranks(seed, is_panel) for seed in range(1, count + 1)), strict=True)
        for variable, column in pd.DataFrame(found).items():
            counts = np.bincount(column * BINS // (KEPT + 1), minlength=BINS)
            chance, share = chisquare(counts).pvalue, samplers.count('NUTS') / count
            print_line(name, variable, ' '.join(map(str, counts)), f'{chance:.2f}', f'{share:.2f}')
