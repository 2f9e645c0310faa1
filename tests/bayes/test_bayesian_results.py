"""The results, files and entry points of a Bayesian estimation."""

import os
import pickle
import signal
from pathlib import Path
from unittest.mock import Mock

import arviz as az
import numpy as np
import pytest
from biogeme import models
from biogeme.bayesian_estimation import BayesianResults
from biogeme.bayesian_estimation.bayesian_results import CHOICE_LABEL
from biogeme.expressions import Variable
from builders import bayesian, bayesian_panel
from cases.families import (
    availabilities,
    beta,
    database_of,
    loglogit,
    quiet_model,
    trips,
    utilities,
)
from helpers import BIOGEME_VERSION
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from tqdm import tqdm

import biogeme_star
from biogeme_star import star_newton
from biogeme_star.bayes import estimation, independence, netcdf, nuts, reports
from biogeme_star.bayes.criteria import criteria
from biogeme_star.bayes.results import StarBayesianResults
from biogeme_star.errors import OptionError
from biogeme_star.likelihood.simulation import Simulator

HAS_SUMMARIES = BIOGEME_VERSION.micro >= 3
FILES = {'generate_html': True, 'generate_yaml': True, 'generate_netcdf': True}
on_both_samplers = pytest.mark.parametrize('build', [bayesian, bayesian_panel])


def sampled(model):
    return model.bayesian_estimation(algorithm=star_newton)


@pytest.mark.versions
@on_both_samplers
def test_stock_biogeme_opens_the_files_and_finds_the_same_figures(build):
    ours = sampled(build(calculate_waic=True, save_iterations=True, **FILES))
    assert ours.sampler == (independence if build is bayesian else nuts).SAMPLER
    theirs = BayesianResults.from_netcdf('model.nc')
    assert type(theirs) is BayesianResults
    assert (theirs.beta_names, theirs.sampler) == (ours.beta_names, ours.sampler)
    assert_frame_equal(theirs.report_stored_variables(), ours.report_stored_variables())
    for group in ('posterior', 'prior', 'log_likelihood'):
        for name, values in ours.idata[group].data_vars.items():
            assert_array_equal(theirs.idata[group][name], values)
    for name in (
        'posterior_predictive_loglike',
        'expected_log_likelihood',
        'best_draw_log_likelihood',
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-12)
    # ArviZ takes the length of the tails from the effective draws of the arrays too.
    assert_allclose([ours.loo, ours.loo_se], [theirs.loo, theirs.loo_se], rtol=0.02)
    pointwise = theirs.log_likelihood.to_numpy()
    penalty = pointwise.var(axis=(0, 1)).sum()
    assert_allclose(
        [ours.waic, ours.p_waic], [ours.posterior_predictive_loglike - penalty, penalty]
    )
    saved = dict(line.split(' = ') for line in Path('__model.iter').read_text().splitlines())
    assert_allclose(float(saved['b_time']), ours.get_beta_values()['b_time'])
    page, figures = Path('model.html').read_text(), list(Path().glob('model*/*.png'))
    assert len(figures) == (3 if build is bayesian else 4)
    assert all(f'src="{path.as_posix()}"' in page for path in figures)
    if HAS_SUMMARIES:
        summary = build().bayesian_estimation_or_load_summary('model.yaml', algorithm=star_newton)
        assert summary.loo == ours.loo


@pytest.mark.parametrize('spread', [0.1, 2])
def test_loo_is_arvizs_unit_by_unit(spread):
    results = sampled(bayesian(trips(20)))
    rng, group = np.random.default_rng(0), results.idata.log_likelihood
    values = -spread * rng.chisquare(2, group[CHOICE_LABEL].shape)
    group[CHOICE_LABEL] = group[CHOICE_LABEL].copy(data=values)
    expected, found = az.loo(results.idata, pointwise=True, reff=0.1), criteria(values, 0.1, 2)
    by_unit = expected.elpd_i if HAS_SUMMARIES else expected.loo_i
    assert_allclose(found.left_out, by_unit, rtol=1e-6)
    assert_allclose(found.shapes, expected.pareto_k, atol=1e-6)


@on_both_samplers
def test_a_seed_gives_the_same_draws_on_any_number_of_threads(build):
    first, second, other = (
        sampled(build(bayesian_draws=20, warmup=20, **options)).idata.posterior
        for options in ({'number_of_threads': 1}, {'number_of_threads': 2}, {'seed': 2})
    )
    for name in first.data_vars:
        assert_array_equal(first[name], second[name])
    assert not np.isin(first['b_time'], other['b_time']).any()


def test_arrays_can_be_indexed_copied_and_pickled_whatever_becomes_of_the_frame():
    model = bayesian_panel(bayesian_draws=20, warmup=20)
    results = sampled(model)
    array = results.idata.posterior['log_like']
    whole = pickle.loads(pickle.dumps(array)).to_numpy()
    model.database.dataframe.loc[:, 'time1'] = 0.0
    for key in ((1, 3, 4), (slice(None), [5, 2, 5], slice(None, None, -3)), (0, slice(0, 0))):
        assert_array_equal(array.copy(deep=True)[key], whole[key])
    assert_allclose(
        results.posterior_mean_by_observation('log_like')['log_like'], whole.mean((0, 1))
    )


@pytest.fixture
def as_in_a_terminal():
    """A process that was started in the background ignores Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@on_both_samplers
@pytest.mark.usefixtures('as_in_a_terminal')
def test_ctrl_c_keeps_what_was_drawn(build, monkeypatch, caplog):
    class Interrupting(tqdm):
        done, is_sent = 0, False

        def update(self, count=1):
            self.done += count
            if self.done > 600 and not self.is_sent:
                self.is_sent = True
                os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(estimation, 'progress_bar', lambda *_: Interrupting(disable=True))
    results = sampled(build(bayesian_draws=20_000, chains=3, number_of_threads=2, **FILES))
    assert 'interrupted' in caplog.text
    assert 'interrupted' in Path('model.html').read_text()
    assert 4 <= results.draws < 20_000
    assert np.isfinite(BayesianResults.from_netcdf('model.nc').log_likelihood).all()


@pytest.mark.versions
def test_chains_that_have_not_mixed_are_named_and_names_stay_text(caplog):
    formula = loglogit(utilities(beta('<b>$é')))
    model = bayesian(formula=formula, bayesian_draws=10, user_notes='<i>a', generate_html=True)
    sampled(model)
    page = Path('model.html').read_text()
    assert 'have not mixed for <b>$é (R-hat' in caplog.text
    assert 'have not mixed for &lt;b&gt;$&#233; (R-hat' in page
    assert '&lt;i&gt;a' in page
    assert '<b>$' not in page


@pytest.mark.parametrize(
    ('name', 'room', 'setting'),
    [
        ('available_memory', 1000, 'bayesian_draws'),
        ('disk_usage', Mock(free=1000), 'generate_netcdf'),
    ],
)
def test_what_would_not_fit_is_refused_before_any_sampling(name, room, setting, monkeypatch, calls):
    monkeypatch.setattr(
        estimation.shutil if name == 'disk_usage' else estimation, name, lambda *_: room
    )
    fits = calls(estimation, 'approximate')
    with pytest.raises(OptionError, match=setting):
        sampled(bayesian_panel(generate_netcdf=True))
    assert not fits


@pytest.mark.versions
def test_every_way_to_ask_for_star_reaches_it():
    named = bayesian(optimization_algorithm='star_newton', generate_netcdf=True)
    assert isinstance(named.bayesian_estimation(), StarBayesianResults)
    biogeme_star.enable()
    try:
        ours, loaded = bayesian().bayesian_estimation(), BayesianResults.from_netcdf('model.nc')
    finally:
        biogeme_star.disable()
    assert type(ours) is type(loaded) is StarBayesianResults
    assert_allclose(loaded.loo, ours.loo)
    if HAS_SUMMARIES:
        summary = bayesian().bayesian_estimation_or_load_summary(algorithm=star_newton)
        assert summary.sampler == independence.SAMPLER


@pytest.mark.versions
def test_a_bayesian_simulation_is_biogemes(calls):
    results, runs = sampled(bayesian(trips(30), bayesian_draws=5)), calls(Simulator, '__call__')
    formulas = {'share': models.logit(utilities(), availabilities(), 2)}
    formulas['value'] = beta('b_time') / beta('b_cost') * Variable('income')
    options = {'percentage_of_draws_to_use': 100, 'lower_quantile': 0.2}
    model = quiet_model(database_of(trips(12)), formulas)
    ours = model.simulate_bayesian(results, algorithm=star_newton, **options)
    assert len(runs) == 1
    # Biogeme spreads its choice over a table with a line for each draw and each row.
    del results.idata.posterior['log_like'], results.idata.posterior['obs']
    assert_frame_equal(ours, model.simulate_bayesian(results, **options), check_index_type=False)
    assert len(runs) == 1


@pytest.mark.versions
def test_the_files_two_log_likelihoods_are_worked_out_once_unless_one_was_changed(calls):
    results, copies = sampled(bayesian(bayesian_draws=20)), calls(netcdf, '_copy')
    results.dump('same.nc')
    assert sorted(len(targets) for _, targets, _ in copies) == [1, 2]
    group = results.idata.log_likelihood
    group[CHOICE_LABEL] = group[CHOICE_LABEL] + 1
    results.dump('changed.nc')
    stored = BayesianResults.from_netcdf('changed.nc').idata
    assert_allclose(stored.log_likelihood[CHOICE_LABEL], stored.posterior['log_like'] + 1)


def test_of_many_parameters_the_figures_show_those_that_mixed_worst(calls, monkeypatch):
    monkeypatch.setattr(reports, '_MOST_PANELS', 2)
    drawn = calls(reports, 'diagnostics')
    betas = sampled(bayesian(generate_html=True)).parameter_estimates()
    names = sorted(betas, key=lambda name: betas[name].effective_sample_size_bulk)
    assert list(drawn[0][0]) == names[:2]
    assert 'the 2 parameters with the fewest' in Path('model.html').read_text()
