"""The posterior is Biogeme's own, and the chains sample it."""

from functools import partial
from unittest.mock import patch

import biogeme.biogeme
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from biogeme import models
from biogeme.database import Database
from biogeme.expressions import Beta, DistributedParameter, Draws, MonteCarlo, Variable, exp, log
from builders import bayesian, bayesian_panel, logit_model
from cases.families import beta, logit, loglogit, quiet_model, trips, utilities
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_expit, logsumexp, ndtr

from biogeme_star import StarNewton, star_newton
from biogeme_star.bayes import independence, nuts
from biogeme_star.bayes.posterior import read_posterior
from biogeme_star.bayes.priors import latent_variable, prior_of
from biogeme_star.bayes.pymc_graphs import UNCOMPILED
from biogeme_star.errors import DataError, ModelError, OptionError
from biogeme_star.graph import parameter
from biogeme_star.graph.numeric import Program


class StockSamplerError(Exception):
    """Carries the PyMC model out of Biogeme's own estimation."""


def stock_model(model, **options):
    def stop(*, model, **_):
        raise StockSamplerError(model)

    model.biogeme_parameters.set_value('sample_from_prior', False)
    with (
        patch.object(biogeme.biogeme, 'run_sampling', stop),
        pytest.raises(StockSamplerError) as caught,
    ):
        model.bayesian_estimation(**options)
    return caught.value.args[0]


def student(name, initial_value, lower_bound, upper_bound):
    own = pm.StudentT.dist(mu=initial_value, sigma=2, nu=5)
    return pm.Truncated(name, own, lower=lower_bound, upper=upper_bound, initval=initial_value)


def weighted_rows():
    spread = beta('spread', 1, 0) * Draws('xi', 'UniformSym')
    time = DistributedParameter('time', Beta('b_time', -1, None, 0, 0, prior=student) + spread)
    frame = trips(40).assign(w=np.arange(40) % 3)
    return bayesian(frame, loglogit(utilities(time)), weight='w')


@pytest.mark.versions
@pytest.mark.parametrize('build', [weighted_rows, bayesian_panel])
def test_every_variable_is_that_of_biogemes_pymc_model(build):
    theirs, results = stock_model(build()), build().bayesian_estimation(algorithm=star_newton)
    ours, free = results.idata.posterior.isel(chain=1, draw=7), theirs.free_RVs
    assert set(ours.data_vars) == {x.name for x in (*free, *theirs.deterministics)}
    for variable in theirs.deterministics:
        given = {x: ours[x.name].to_numpy() for x in free}
        expected = variable.eval(given, mode=UNCOMPILED, on_unused_input='ignore')
        assert_allclose(ours[variable.name], expected, atol=1e-11)
        assert ours[variable.name].dims == tuple(theirs.named_vars_to_dims[variable.name])
    posterior = read_posterior(build())
    values = np.array([results.idata.posterior[name][0, :5] for name in results.beta_names])
    densities = posterior.at([prior.log_density for prior in posterior.priors], values)
    for name, own, x in zip(results.beta_names, densities, values, strict=True):
        expected = pm.logp(theirs[name], x).eval(mode=UNCOMPILED)
        assert_allclose(np.diff(own), np.diff(expected), atol=1e-9)


@pytest.mark.parametrize(
    ('make', 'oracle'),
    [
        (partial(pm.Gamma, alpha=3, beta=2), stats.gamma(3, scale=0.5)),
        (partial(pm.Beta, alpha=2, beta=5), stats.beta(2, 5)),
        (partial(pm.LogNormal, mu=0.2, sigma=0.5), stats.lognorm(0.5, scale=np.exp(0.2))),
        (partial(pm.Laplace, mu=1, b=2), stats.laplace(1, 2)),
        (partial(pm.HalfCauchy, beta=2), stats.halfcauchy(scale=2)),
        (partial(pm.Uniform, lower=-1, upper=3), stats.uniform(-1, 4)),
    ],
)
def test_a_given_prior_has_its_density_and_its_support(make, oracle):
    prior = prior_of(Beta('b', 0.5, None, None, 0, prior=lambda name, **_: make(name)), 0, 0)
    values = oracle.ppf([0.05, 0.4, 0.9])
    (found,) = Program([prior.log_density])({parameter('b'): values})
    assert_allclose(found, oracle.logpdf(values), atol=1e-7)
    assert (prior.lower, prior.upper) == oracle.support()
    assert stats.kstest(prior.draw(500, np.random.default_rng(0)), oracle.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ('make', 'oracle'),
    [
        (partial(pm.Triangular, lower=-1, c=0, upper=1), stats.triang(0.5, -1, 2)),
        (partial(pm.Normal, mu=1, sigma=2), stats.norm(1, 2)),
        (pm.LogNormal, stats.lognorm(1)),
        (pm.Exponential, stats.expon()),
        (pm.Logistic, stats.logistic()),
        (partial(pm.Gumbel, mu=0, beta=2), stats.gumbel_r(0, 2)),
    ],
)
def test_a_latent_variable_has_the_quantiles_of_its_draws(make, oracle):
    formula = latent_variable(Draws('xi', 'OWN', {'OWN': make}), parameter('z'))
    normal = np.linspace(-4, 4, 9)
    (found,) = Program([formula])({parameter('z'): normal})
    assert_allclose(found, oracle.ppf(ndtr(normal)), rtol=1e-6, atol=1e-7)


def assert_moments(results, grids, log_density):
    """Within four Monte Carlo errors of a dense sum."""
    weights = np.exp(log_density - logsumexp(log_density))
    for name, grid in grids.items():
        mean, found = (weights * grid).sum(), results.parameter_estimates()[name]
        moments = [(weights * (grid - mean) ** k).sum() for k in (2, 4)]
        size = min(found.effective_sample_size_bulk, found.effective_sample_size_tail)
        assert size > 500
        assert abs(found.mean - mean) < 4 * np.sqrt(moments[0] / size)
        assert abs(found.std_err**2 - moments[0]) < 4 * np.sqrt(
            (moments[1] - moments[0] ** 2) / size
        )


def binary(frame, utility, panel=False):
    database = Database('choices', frame.astype(float))
    if panel:
        database.panel('ID')
    formula = models.loglogit({0: 0, 1: utility}, None, Variable('y'))
    sizes = {'bayesian_draws': 2500, 'warmup': 300, 'generate_netcdf': False}
    return quiet_model(database, formula, calculate_loo=False, **sizes)


@pytest.mark.parametrize('sampler', [independence, nuts])
def test_a_skewed_bounded_posterior_is_that_of_dense_quadrature(sampler, monkeypatch):
    monkeypatch.setattr(independence, '_LEAST_EFFECTIVE', 0 if sampler is independence else 2)
    rng = np.random.default_rng(0)
    y = 1.5 * (x := rng.normal(size=25)) + 0.3 + rng.logistic(size=25) > 0
    utility = beta('a', 0, -0.2, 1) + Beta('b', 1, 0, None, 0, sigma_prior=3) * Variable('x')
    results = binary(pd.DataFrame({'x': x, 'y': y}), utility).bayesian_estimation(
        algorithm=star_newton
    )
    assert results.sampler == sampler.SAMPLER
    steps = (np.arange(300) + 0.5) / 300
    a, b = np.meshgrid(1.2 * steps - 0.2, 14 * steps)
    likelihood = log_expit((2 * y - 1) * (a[..., None] + b[..., None] * x)).sum(axis=-1)
    assert_moments(results, {'a': a, 'b': b}, likelihood - a**2 / 50 - (b - 1) ** 2 / 18)


def test_a_panels_posterior_is_that_of_dense_quadrature():
    rng, person = np.random.default_rng(1), np.arange(180) // 6
    x = rng.normal(size=180)
    y = (1 + 1.2 * rng.normal(size=30))[person] * x + rng.logistic(size=180) > 0
    taste = DistributedParameter('taste', beta('m') + beta('s', 1, 0) * Draws('z', 'NORMAL'))
    model = binary(pd.DataFrame({'ID': person, 'x': x, 'y': y}), taste * Variable('x'), panel=True)
    results = model.bayesian_estimation(algorithm=star_newton)
    assert results.sampler == nuts.SAMPLER
    m, s = np.meshgrid(np.linspace(-1, 6, 50), (np.arange(60) + 0.5) / 8)
    z, density = np.linspace(-6, 6, 121), -(m**2 + (s - 1) ** 2) / 50
    for signed in ((2 * y - 1) * x).reshape(30, 6):
        rows = log_expit((m[..., None] + s[..., None] * z)[..., None] * signed)
        density += logsumexp(rows.sum(axis=-1) - z**2 / 2, axis=-1)
    assert_moments(results, {'m': m, 's': s}, density)


def hierarchical(name, **_):
    return pm.Normal(name, pm.Normal('hyper'), 1)


@pytest.mark.parametrize(
    ('time', 'algorithm', 'reason'),
    [
        (Beta('b', 0, None, None, 0, prior=hierarchical), star_newton, "the prior of 'b'"),
        (beta('b') * Draws('xi', 'HalfFlat'), star_newton, "the distribution of 'xi'"),
        (beta('b'), StarNewton(evaluator='biogeme'), "evaluator='biogeme'"),
    ],
)
def test_what_we_cannot_take_goes_to_biogemes_sampler(time, algorithm, reason, caplog):
    model = bayesian(formula=loglogit(utilities(time)))
    assert 'b' in stock_model(model, algorithm=algorithm).named_vars
    assert reason in caplog.text
    assert "Biogeme's own sampler" in caplog.text


def test_the_audit_runs_before_any_sampler():
    frame = trips(50)
    frame.loc[7, 'time1'] = np.nan
    time = Beta('b', 0, None, None, 0, prior=hierarchical)
    with pytest.raises(DataError, match=r"'time1'.*label 7"):
        bayesian(frame, loglogit(utilities(time))).bayesian_estimation(algorithm=star_newton)


NORMAL = beta('m') + beta('s', 1) * Draws('xi', 'NORMAL')


@pytest.mark.parametrize(
    ('formula', 'message'),
    [
        (log(MonteCarlo(logit(utilities(NORMAL)))), 'Leave out MonteCarlo'),
        (loglogit(utilities(NORMAL)), 'inside a DistributedParameter'),
        (loglogit(utilities(beta('cost/income'))), "cannot hold the name 'cost/income'"),
        (loglogit(utilities(beta('chain'))), "cannot hold the name 'chain'"),
        (
            loglogit(utilities(DistributedParameter('t', NORMAL * exp(Variable('cost1'))))),
            "'cost1' varies within a person",
        ),
    ],
)
def test_a_formula_that_is_no_posterior_of_a_panel_is_named(formula, message):
    with pytest.raises(ModelError, match=message):
        logit_model(trips(60), formula, panel=True).bayesian_estimation(algorithm=star_newton)


@pytest.mark.parametrize(
    'setting', [{'bayesian_draws': 2}, {'warmup': 0}, {'calculate_likelihood': False}], ids=str
)
def test_a_setting_that_cannot_work_is_named(setting):
    with pytest.raises(OptionError, match=next(iter(setting))):
        bayesian(**setting).bayesian_estimation(algorithm=star_newton)
