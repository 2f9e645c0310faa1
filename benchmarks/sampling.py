"""Time one Bayesian estimation with its default files, and print the outcome as a line of JSON.

Usage: python sampling.py CASE METHOD, where METHOD is stock, nutpie or star.
nutpie samples Biogeme's own PyMC model, and Biogeme does the rest.
"""

import json
import sys
import tempfile
import time
from contextlib import chdir
from importlib import import_module
from typing import Any
from unittest.mock import patch

import arviz as az
import biogeme.biogeme
from cases.posteriors import POSTERIORS
from measure import peak_memory

from biogeme_star import star_newton


def _by_nutpie(*, model: Any, draws: int, tune: int, chains: int, config: Any, **_: Any) -> Any:
    nutpie, sizes = import_module('nutpie'), {'draws': draws, 'tune': tune, 'chains': chains}
    options = {'target_accept': config.target_accept, 'save_warmup': False, 'progress_bar': False}
    return nutpie.sample(nutpie.compile_pymc_model(model), **sizes, **options), False


def measure(name: str, method: str) -> dict[str, Any]:
    case, began = POSTERIORS[name](), time.perf_counter()
    model = case.model(generate_html=True, generate_yaml=True, save_iterations=True)
    sampler = _by_nutpie if method == 'nutpie' else biogeme.biogeme.run_sampling
    with patch.object(biogeme.biogeme, 'run_sampling', sampler):
        results = model.bayesian_estimation(algorithm=star_newton if method == 'star' else None)
    seconds, peak, names = time.perf_counter() - began, peak_memory(), results.beta_names
    betas = [results.parameter_estimates()[name] for name in names]
    errors = {kind: az.mcse(results.idata, var_names=names, method=kind) for kind in ('mean', 'sd')}
    return {
        'seconds': seconds,
        'peak_gb': peak,
        'sampler': results.sampler,
        'effective': min(beta.effective_sample_size_bulk for beta in betas),
        'r_hat': max(beta.rhat for beta in betas),
        'loo': results.loo,
        # The means and then the deviations, and the Monte Carlo errors of both.
        'moments': [beta.mean for beta in betas] + [beta.std_err for beta in betas],
        'errors': [float(found[name]) for found in errors.values() for name in names],
    }


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(json.dumps(measure(*sys.argv[1:])))
