"""A figure that is not known is NaN in every table and report, and its parameter is named."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from agreement import named
from biogeme import results_processing as host
from biogeme.database import Database
from biogeme.expressions import Numeric, Variable, log
from biogeme.mdcev import GammaProfile
from biogeme.results_processing import EstimateVarianceCovariance, EstimationResults
from biogeme.results_processing.f12_output import generate_f12_file
from biogeme.results_processing.latex_output import generate_latex_file
from builders import logit_model
from cases.families import beta, loglogit, random_model, trajectory, trips, utilities
from helpers import ENGINE, errors, path_of, star
from numpy.testing import assert_allclose

from biogeme_star import star_newton

UNIDENTIFIED, DIVERGING = 'Parameters not identified', 'Diverging parameters'
NO_ROBUST_ERROR = 'Parameters without a robust error'


def irregular_model(**options):
    """A ridge among the constants, and a dummy that runs away."""
    frame, linear = trips(600).assign(rare=0), utilities()
    frame.loc[frame.index[frame['choice'] == 3][:3], 'rare'] = 1
    linear[1] += beta('asc1')
    linear[3] += beta('b_rare') * Variable('rare')
    return logit_model(frame, loglogit(linear), **options)


@pytest.mark.versions
def test_every_table_and_report_has_nan_for_irregular_parameters():
    model = irregular_model(generate_yaml=True, generate_html=True)
    first, unknown = star(model), {'asc1', 'asc2', 'asc3', 'b_rare'}
    assert (named(first, UNIDENTIFIED), named(first, DIVERGING)) == (
        unknown - {'b_rare'},
        {'b_rare'},
    )
    for results in (first, EstimationResults.from_yaml_file(model.yaml_filename)):
        for kind in ('RAO_CRAMER', 'ROBUST', 'BHHH'):
            kind = EstimateVarianceCovariance[kind]
            table = host.get_pandas_estimated_parameters(results, variance_covariance_type=kind)
            table = (pd.concat(table) if isinstance(table, dict) else table).set_index('Name')
            figures = table.filter(regex='std err|t-stat|p-value')
            assert figures.shape[1] == 3
            assert (figures.index.isin(unknown) == figures.isna().T).all(axis=None)
            pairs = host.get_pandas_correlation_results(results, kind)
            is_unknown = pairs.iloc[:, :2].isin(unknown).any(axis=1)
            assert (is_unknown == pairs.iloc[:, 2:].isna().T).all(axis=None)
    generate_latex_file(estimation_results=first, filename='report.tex')
    generate_f12_file(estimation_results=first, filename='report.F12')
    for name in (model.html_filename, 'report.tex', 'report.F12'):
        text = Path(name).read_text()
        assert 'nan' in text.lower()
        assert 'e+308' not in text
    correlation = first.pair_statistics(EstimateVarianceCovariance.ROBUST)[1, 0, 1]
    assert f'{int(1e5 * correlation):7d}' in Path('report.F12').read_text()


def test_a_bootstrap_gives_no_error_along_a_ridge():
    linear = utilities()
    model = logit_model(
        formula=loglogit(linear | {1: linear[1] + beta('asc1')}), bootstrap_samples=5
    )
    results = model.estimate(algorithm=star_newton, run_bootstrap=True)
    assert np.isnan(results.get_parameter_t_test('asc1'))
    assert results.get_parameter_std_err('b_time') > 0


@pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
def test_a_free_scale_takes_even_the_smallest_estimate_along(evaluator):
    frame, linear = trips(3000), utilities()
    for k in range(12):
        frame[f'noise{k}'] = np.random.default_rng(k).normal(size=3000)
        linear[2] += beta(f'b_noise{k}') * Variable(f'noise{k}')
    scaled = {mode: beta('scale', 1) * value for mode, value in linear.items()}
    results = star(logit_model(frame, loglogit(scaled)), evaluator=evaluator)
    assert named(results, UNIDENTIFIED) == set(results.beta_names)
    assert np.isnan(errors(results)).all()


def time_use(seed, goods, first_constant):
    """Home, work, shopping and a fourth activity that nobody does. Work hardly satiates."""
    rng = np.random.default_rng(seed)
    work = (rng.random(1000) < 0.35) * rng.normal(480, 90, 1000).clip(30)
    shopping = (rng.random(1000) < 0.2) * rng.gamma(2, 40, 1000)
    minutes = np.c_[1440 - work - shopping, work, shopping, np.zeros(1000)]
    frame = pd.DataFrame(minutes).add_prefix('t').assign(count=(minutes > 0).sum(1))
    model = GammaProfile(
        'time_use',
        {k: beta(f'a{k}') if k or first_constant else Numeric(0) for k in range(goods)},
        {k: beta(f'g{k}', 1, 1e-4) for k in range(goods)},
        scale_parameter=beta('scale', 1, 1e-4),
    )
    return model.estimate_parameters(
        Database('days', frame),
        Variable('count'),
        {k: Variable(f't{k}') for k in range(goods)},
        optimization_algorithm='star_newton',
        save_iterations=False,
    )


@pytest.mark.parametrize('seed', range(3))
def test_mdcev_names_a_runaway_beside_a_ridge_and_a_good_that_nobody_uses(seed):
    redundant, unused = time_use(seed, 3, True), time_use(seed, 4, False)
    assert unused.final_log_likelihood == pytest.approx(redundant.final_log_likelihood, abs=0.01)
    for results, expected in ((redundant, {'g1', 'a0', 'a1', 'a2'}), (unused, {'g1', 'a3', 'g3'})):
        irregular = named(results, UNIDENTIFIED) | named(results, DIVERGING)
        assert expected <= irregular
        assert irregular.isdisjoint({'scale', 'g2'})
        assert path_of(results) == ENGINE


def test_one_person_has_only_classical_errors(caplog):
    frame = trips(300).assign(person=0)
    results = star(logit_model(frame, log(trajectory(utilities())), panel=True))
    assert named(results, NO_ROBUST_ERROR) == set(results.beta_names)
    assert not named(results, UNIDENTIFIED) | named(results, DIVERGING)
    assert 'no robust error' in caplog.text
    assert np.isnan([errors(results), errors(results, 'bhhh')]).all()
    classical = errors(star(logit_model(frame)), 'rao_cramer')
    assert_allclose(errors(results, 'rao_cramer'), classical, rtol=1e-3)
    vectors = pd.DataFrame(results.get_betas_for_sensitivity_analysis(None, 4000, False))
    assert_allclose(vectors.std(), classical, rtol=0.1)


@pytest.mark.parametrize('grouping', ['panel', 'cluster'])
def test_one_groups_own_parameter_has_no_robust_error(grouping):
    frame, linear = trips(900).assign(person=lambda f: f.index // 30), utilities()
    linear[1] += beta('b_own') * (Variable('person') == 3)
    if grouping == 'panel':
        results = star(logit_model(frame, log(trajectory(linear)), panel=True))
    else:
        results = star(logit_model(frame, loglogit(linear)), cluster='person')
    assert named(results, NO_ROBUST_ERROR) == {'b_own'}
    assert np.isnan(errors(results)).sum() == 1


@pytest.mark.parametrize('kind', ['large units', 'calendar'])
def test_vectors_for_intervals_have_the_errors_of_the_results(kind):
    frame, linear = trips(2000).eval('gdp = income * 1e12'), utilities()
    frame['year'] = np.random.default_rng(0).integers(2005, 2020, 2000)
    terms = (
        [Variable('gdp')] if kind == 'large units' else [Variable('year') ** k for k in (1, 2, 3)]
    )
    linear[1] += sum(beta(f'b_{k}') * term for k, term in enumerate(terms))
    model = logit_model(frame, loglogit(linear))
    results = star(model)
    vectors = results.get_betas_for_sensitivity_analysis(size=4000, use_bootstrap=False)
    assert_allclose(pd.DataFrame(vectors).std(), errors(results), rtol=0.1)
    # A vector that missed the narrow valley would lose far more than half its number of parameters.
    losses = [results.final_log_likelihood - model.simulate(x).sum().item() for x in vectors[:20]]
    assert np.mean(losses) == pytest.approx(len(results.beta_names) / 2, rel=0.5)


def test_vectors_of_an_irregular_model_give_intervals_for_what_is_identified():
    results, plain = star(irregular_model()), star(logit_model(trips(600)))
    vectors = pd.DataFrame(results.get_betas_for_sensitivity_analysis(None, 4000, False))
    assert np.ptp(vectors['b_rare']) == 0
    found = (vectors['asc2'] - vectors['asc1']).std()
    assert found == pytest.approx(plain.get_parameter_std_err('asc2'), rel=0.1)


def test_a_constant_that_runs_away_with_a_dummy_is_named_too():
    results = star(random_model('latent_class_panel', 780, 400))
    assert named(results, DIVERGING) == {'class_asc', 'class_senior'}
