"""``bayesian_estimation`` under STAR."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

import numpy as np
from biogeme.bayesian_estimation import RawBayesianResults
from biogeme.biogeme import BIOGEME

from biogeme_star.bayes import independence
from biogeme_star.bayes.arrays import STEPS, groups_from, inference_data
from biogeme_star.bayes.chains import Chains, Request
from biogeme_star.bayes.findings import findings
from biogeme_star.bayes.kernels import Scores
from biogeme_star.bayes.laplace import Laplace, approximate
from biogeme_star.bayes.posterior import PERSONS, ROWS, Posterior, read_posterior
from biogeme_star.bayes.reports import write_reports
from biogeme_star.bayes.results import StarBayesianResults
from biogeme_star.errors import ModelError, OptionError
from biogeme_star.host.estimate import resumed_theta
from biogeme_star.host.read.specification import read_options
from biogeme_star.host.write.saved_iterations import SavedIterations
from biogeme_star.memory import available_memory
from biogeme_star.options import Method
from biogeme_star.studies.progress import progress_bar
from biogeme_star.threads import single_threaded_blas

logger = logging.getLogger('biogeme.star')
_CRITERIA = 'calculate_likelihood', 'calculate_waic', 'calculate_loo'


def _check_names(posterior: Posterior) -> None:
    names = [*STEPS, ROWS, PERSONS, *posterior.problem.model.names, *posterior.arrays]
    for name, count in Counter(names).items():
        if count > 1 or '/' in name:
            raise ModelError(
                f'The results cannot hold the name {name!r}. A name must be unique, have no "/", '
                f'and be none of {names[:4]}.'
            )


def _check_room(biogeme: BIOGEME, posterior: Posterior, request: Request, prior_count: int) -> None:
    """Before the sampling, so that none of it is lost."""
    table, kept = posterior.problem.table, request.chains * request.bayesian_draws
    needed = 8 * (kept + prior_count) * len(posterior.latents) * table.units
    if needed and needed + 2 * request.chains * Scores(posterior).bytes > (
        free := available_memory()
    ):
        raise OptionError(
            f'The draws for each row or person need {needed / 1e9:.1f} GB, and '
            f'{free / 1e9:.1f} GB are free. Lower bayesian_draws or chains.'
        )
    width = sum(
        table.rows if x.dimension == ROWS else table.units for x in posterior.arrays.values()
    )
    needed = 8 * ((kept + prior_count) * width + kept * table.units)
    folder = Path(biogeme.model_name).parent
    if biogeme.generate_netcdf and needed > (free := shutil.disk_usage(folder).free):
        raise OptionError(
            f'The NetCDF file needs {needed / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB '
            'free. Lower bayesian_draws, or set generate_netcdf=False.'
        )


def _sampled(
    posterior: Posterior, laplace: Laplace, request: Request, rng: np.random.Generator, threads: int
) -> Chains:
    steps = request.chains * (request.warmup + request.bayesian_draws)
    with progress_bar('Sampling', steps) as bar, single_threaded_blas(), np.errstate(all='ignore'):
        if not posterior.latents and (
            chains := independence.sample(posterior, laplace, request, rng, threads, bar)
        ):
            return chains
        # nutpie takes longer to import than a logit takes to sample.
        from biogeme_star.bayes import nuts

        return nuts.sample(posterior, laplace, request, rng, threads, bar)


def estimate(
    biogeme: BIOGEME, algorithm: Method, starting_values: Mapping[str, float] | None = None
) -> StarBayesianResults:
    began, request, posterior = time.perf_counter(), Request.of(biogeme), read_posterior(biogeme)
    setting = biogeme.biogeme_parameters.get_value
    wanted = {name: setting(name) for name in _CRITERIA}
    if any(wanted.values()) and not wanted['calculate_likelihood']:
        raise OptionError('calculate_loo and calculate_waic need calculate_likelihood=True.')
    prior_count = request.bayesian_draws if setting('sample_from_prior') else 0
    _check_names(posterior)
    _check_room(biogeme, posterior, request, prior_count)

    model, options = posterior.problem.model, read_options(biogeme, algorithm)
    saved, rng = SavedIterations(biogeme, model.names), np.random.default_rng(options.seed)
    laplace = approximate(posterior, resumed_theta(model, saved, starting_values), options)
    chains = _sampled(posterior, laplace, request, rng, options.threads)
    saved.write(chains.draws.thetas.mean(axis=(1, 2)))

    raw = RawBayesianResults(
        idata=inference_data(groups_from(posterior, chains, prior_count, rng)),
        model_name=biogeme.model_name,
        log_like_name=biogeme.log_like_name,
        number_of_observations=posterior.problem.table.rows,
        user_notes=biogeme.user_notes,
        data_name=biogeme.database.name,
        beta_names=list(model.names),
        sampler=chains.sampler,
        target_accept=float(request.target_accept),
        run_time=timedelta(seconds=time.perf_counter() - began),
    )
    results = StarBayesianResults(raw, **wanted)
    results.star_threads, biogeme.star_algorithm = options.threads, algorithm
    logger.info('STAR, %s: sampled by %s.', biogeme.model_name, chains.sampler)
    for text in (found := list(findings(results, chains, laplace, request))):
        logger.warning('STAR, %s: %s', biogeme.model_name, text)
    write_reports(biogeme, results, found)
    return results
