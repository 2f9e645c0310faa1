"""Functions of the estimates, against finite differences in plain NumPy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from biogeme import models
from biogeme.database import Database
from biogeme.exceptions import BiogemeError
from biogeme.expressions import Beta, Derive, Draws, MonteCarlo, Variable, exp, log
from biogeme.results_processing import EstimationResults
from builders import bootstrapped, logit_model, normal_time
from cases.base import quiet_model
from cases.families import (
    MODES,
    availabilities,
    beta,
    database_of,
    logit,
    loglogit,
    trajectory,
    trips,
    utilities,
)
from helpers import errors, star
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import chi2

from biogeme_star import (
    DataError,
    ModelError,
    OptionError,
    StarNewton,
    aggregate,
    calibrate,
    delta_method,
    wald_test,
)

FRAME = trips(1500, spread=1)
SHARES = {f'share {m}': models.logit(utilities(), availabilities(), m) for m in MODES}
RATIO = {'value of time': beta('b_time') / beta('b_cost')}


@cache
def plain():
    return star(logit_model(FRAME))


@cache
def mixed():
    return star(logit_model(FRAME, log(MonteCarlo(trajectory(normal_time()))), panel=True))


def probabilities(v, frame=FRAME, z=0):
    time, cost, available = (
        frame[[f'{x}{m}' for m in MODES]].to_numpy() for x in ('time', 'cost', 'av')
    )
    linear = (
        (v['b_time'] + v.get('s_time', 0) * z) * time
        + v['b_cost'] * cost
        + [0, v['asc2'], v['asc3']]
    )
    return softmax(np.where(available, linear, -np.inf), axis=1)


def assert_delta(table, results, function, rtol=1e-6, kind='robust'):
    values, step = results.get_beta_values(), 1e-5
    slopes = [
        np.subtract(*(function(values | {k: x + h}) for h in (step, -step))) / (2 * step)
        for k, x in values.items()
    ]
    jacobian = np.reshape(slopes, (len(values), -1)).T
    variances = jacobian @ getattr(results, f'{kind}_variance_covariance_matrix') @ jacobian.T
    assert_allclose(table['estimate'], np.ravel(function(values)), rtol=rtol)
    assert_allclose(table['std_err'], np.sqrt(variances.diagonal()), rtol=10 * rtol)


def test_a_ratio_has_its_error_statistic_and_interval():
    table = delta_method(plain(), RATIO, level=0.9)
    assert_delta(table, plain(), lambda v: v['b_time'] / v['b_cost'])
    estimate, error, t_stat, lower, upper = table.loc['value of time']
    assert_allclose(
        [t_stat, lower, upper],
        [estimate / error, *(estimate + 1.644854 * error * np.array([-1, 1]))],
    )


def test_errors_follow_clusters_the_kind_and_a_reload():
    results = bootstrapped(
        logit_model(FRAME, bootstrap_samples=10, generate_yaml=True), cluster='person'
    )
    reloaded = EstimationResults.from_yaml_file(filename='model.yaml')
    for kind in ('robust', 'rao_cramer', 'bootstrap'):
        table = delta_method(reloaded, RATIO, covariance=kind)
        assert_delta(table, results, lambda v: v['b_time'] / v['b_cost'], kind=kind)


def test_a_formula_with_draws_stands_for_its_mean():
    taste = exp(beta('b_time') + beta('s_time') * Draws('xi', 'NORMAL')) * Draws('u', 'UNIFORM')
    table = delta_method(mixed(), {'bare': taste, 'written': MonteCarlo(taste)})
    assert_delta(table, mixed(), lambda v: [np.exp(v['b_time'] + v['s_time'] ** 2 / 2) / 2] * 2)


def test_a_mean_that_does_not_exist_is_refused():
    ratio = beta('b_cost') / (beta('b_time') + beta('s_time') * Draws('xi', 'NORMAL'))
    with pytest.raises(ModelError, match='may not exist'):
        delta_method(mixed(), {'ratio': ratio})


def test_what_rests_on_an_unidentified_parameter_has_no_error():
    linear = utilities()
    results = star(logit_model(FRAME, loglogit(linear | {1: linear[1] + beta('asc1')})))
    table = delta_method(results, RATIO | {'constant': 2 * beta('asc2')})
    assert table.loc['constant'].isna().tolist() == [False, True, True, True, True]
    assert_allclose(table.iloc[:1], delta_method(plain(), RATIO), rtol=1e-3)
    assert np.isnan(wald_test(results, [beta('asc2'), beta('b_time')])['p_value'])


def test_weighted_shares_by_segment():
    table = aggregate(plain(), database_of(FRAME), SHARES, weight='w', by='senior')
    assert table.index.tolist() == [(senior, name) for senior in (0, 1) for name in SHARES]
    parts = [part for _, part in FRAME.groupby('senior')]
    assert_delta(
        table, plain(), lambda v: [np.average(probabilities(v, x), 0, x['w']) for x in parts]
    )


def test_an_elasticity_weighted_by_its_probability_skips_unavailable_rows():
    share = SHARES['share 2']
    elasticity = {'own': Derive(share, 'cost2') * Variable('cost2') / share}

    def expected(v):
        p = probabilities(v)[:, 1]
        return np.average(v['b_cost'] * FRAME['cost2'] * (1 - p), weights=p)

    assert_delta(
        aggregate(plain(), database_of(FRAME), elasticity, weight=share), plain(), expected
    )
    with pytest.raises(DataError, match=r"'own' is undefined in \d+ rows"):
        aggregate(plain(), database_of(FRAME), elasticity)


def test_a_scenario_of_a_mixture_has_the_error_of_the_change():
    dearer, (points, weights) = FRAME.assign(cost1=1.5 * FRAME['cost1']), hermegauss(120)
    share = {'share': models.logit(normal_time(), availabilities(), 1)}

    def change(v):
        gaps = [
            (probabilities(v, dearer, z) - probabilities(v, FRAME, z))[:, 0].mean() for z in points
        ]
        return np.average(gaps, weights=weights)

    table = aggregate(mixed(), database_of(dearer, True), share, baseline=database_of(FRAME, True))
    assert_delta(table, mixed(), change, rtol=1e-5)


def conditional_shares(v, frame):
    z = np.linspace(-7, 7, 401)
    p = np.array([probabilities(v, frame, point) for point in z])
    chosen = pd.DataFrame(p[:, np.arange(len(frame)), frame['choice'].astype(int) - 1].T)
    posterior = chosen.groupby(frame['person'].to_numpy()).transform('prod') * np.exp(-z * z / 2)
    return np.average(p[..., 1].T, 1, posterior)


def conditional_formulas():
    kernel, share = trajectory(normal_time()), models.logit(normal_time(), availabilities(), 2)
    return {'given': MonteCarlo(share * kernel) / MonteCarlo(kernel), 'time': Variable('time1')}


@pytest.mark.parametrize('integration', ['adaptive', 'draws'])
def test_each_row_is_forecast_given_its_persons_choices(integration):
    frame, values = FRAME.sample(frac=1, random_state=0), mixed().get_beta_values()
    database = Database('shuffled', frame)
    database.panel_column = 'person'
    model = quiet_model(database, conditional_formulas(), number_of_draws=5000)
    found = model.simulate(values, algorithm=StarNewton(integration=integration))
    assert_allclose(found['time'], frame['time1'])
    assert_allclose(found['given'], conditional_shares(values, frame), atol=0.01)


def test_the_mean_of_such_forecasts_is_over_the_rows():
    table = aggregate(mixed(), database_of(FRAME, True), conditional_formulas())
    assert_delta(
        table, mixed(), lambda v: [conditional_shares(v, FRAME).mean(), FRAME['time1'].mean()], 1e-3
    )


def test_intervals_cover_at_their_stated_rate():
    true, covered = {'b_time': -1.2, 'b_cost': -0.8, 'asc2': 0.4, 'asc3': 0.6}, []
    juniors = FRAME.query('senior == 0')
    expected = [1.5, *probabilities(true, juniors).mean(axis=0)]
    for seed in range(100):
        results = star(logit_model(trips(1200, seed + 1).query('senior == 0')))
        table = aggregate(results, database_of(juniors), RATIO | SHARES, level=0.8)
        covered.append((table['lower'] < expected) & (table['upper'] > expected))
    assert_allclose(np.mean(covered, axis=0), 0.8, atol=0.11)


def test_a_wald_test_counts_independent_restrictions():
    restrictions = [beta('asc2') - beta('asc3'), beta('b_time') / beta('b_cost') - 1.5]
    v, order = plain().get_beta_values(), plain().beta_names
    gaps = np.array([v['asc2'] - v['asc3'], v['b_time'] / v['b_cost'] - 1.5])
    rows = [
        {'asc2': 1, 'asc3': -1},
        {'b_time': 1 / v['b_cost'], 'b_cost': -v['b_time'] / v['b_cost'] ** 2},
    ]
    jacobian = np.array([[row.get(name, 0) for name in order] for row in rows])
    statistic = gaps @ np.linalg.solve(
        jacobian @ plain().robust_variance_covariance_matrix @ jacobian.T, gaps
    )
    for given in (restrictions, [*restrictions, 2 * restrictions[0]]):
        assert_allclose(wald_test(plain(), given), [statistic, 2, chi2.sf(statistic, 2)])
    with pytest.raises(OptionError, match='contradict'):
        wald_test(plain(), [beta('asc2'), beta('asc2') - 1])
    with pytest.raises(OptionError, match='moves with no estimate'):
        wald_test(plain(), Beta('fixed', 1, None, None, 1))


@pytest.mark.parametrize(
    ('call', 'error', 'text'),
    [
        (lambda: delta_method(plain(), {'x': beta('other')}), OptionError, 'no value.*other'),
        (lambda: delta_method(plain(), {'x': 'b_time'}), OptionError, 'expressions'),
        (lambda: delta_method(plain(), SHARES), OptionError, 'aggregate'),
        (lambda: delta_method(plain(), RATIO, level=95), OptionError, 'level'),
        (lambda: delta_method(plain(), RATIO, covariance='x'), OptionError, 'covariance'),
        (lambda: aggregate(plain(), database_of(FRAME), SHARES, by='x'), DataError, "'x'"),
        (
            lambda: aggregate(plain(), database_of(FRAME), SHARES, -Variable('w')),
            DataError,
            'negative',
        ),
    ],
)
def test_bad_input_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


TARGETS = dict(zip(SHARES, (0.6, 0.39, 0.01), strict=True))


@pytest.mark.parametrize('constants', [['asc2', 'asc3'], [beta('asc2'), 'asc3', 'b_cost']])
def test_calibrated_constants_reproduce_the_targets(constants):
    values = calibrate(plain(), database_of(FRAME), SHARES, TARGETS, constants, weight='w')
    assert_allclose(
        np.average(probabilities(values), 0, FRAME['w']), list(TARGETS.values()), rtol=1e-6
    )
    assert values['b_time'] == plain().get_beta_values()['b_time']


@pytest.mark.parametrize(
    ('targets', 'constants', 'text'),
    [
        (TARGETS | {'share 1': 0.7}, ['asc2', 'asc3'], 'add up to 1'),
        (TARGETS, ['asc2'], 'nearest shares'),
        ({'share 2': 0.95}, ['asc2'], 'available'),
        ({'share 2': 0}, ['asc2'], 'between 0 and 1'),
        ({'bus': 0.5}, ['asc2'], "'bus'"),
        (TARGETS, ['asc9'], 'asc9'),
    ],
)
def test_targets_that_cannot_be_met_are_refused(targets, constants, text):
    with pytest.raises(OptionError, match=text):
        calibrate(plain(), database_of(FRAME), SHARES, targets, constants)


def with_placebo(frame, **options):
    linear = utilities()
    linear[2] += beta('b_placebo') * Variable('placebo')
    return star(logit_model(frame, loglogit(linear)), **options)


def test_the_likelihood_ratio_test_keeps_its_size_on_clustered_data():
    frame, rejected = trips(300), []
    frame = frame.loc[frame.index.repeat(6)].assign(person=np.arange(1800) // 6)
    restricted = star(logit_model(frame), cluster='person')
    for seed in range(60):
        placebo = np.random.default_rng(seed).normal(size=300).repeat(6)
        test = with_placebo(frame.assign(placebo=placebo), cluster='person').likelihood_ratio_test(
            restricted
        )
        rejected.append(test.statistic > test.threshold)
    assert 1 <= sum(rejected) <= 7
    with pytest.raises(OptionError, match='same clusters'):
        with_placebo(frame.assign(placebo=placebo)).likelihood_ratio_test(restricted)


def test_it_ignores_the_scale_of_sampling_weights_and_is_biogemes_without_them():
    def statistic(weight, scale=1):
        frame, linear = FRAME.assign(w=scale * FRAME['w']), utilities()
        larger = loglogit(linear | {2: linear[2] + beta('b_senior') * Variable('senior')})
        small, large = (star(logit_model(frame, formula, weight)) for formula in (None, larger))
        assert small.likelihood_ratio_test(large) == large.likelihood_ratio_test(small)
        gain = large.final_log_likelihood - small.final_log_likelihood
        return large.likelihood_ratio_test(small).statistic, 2 * gain

    assert_allclose(*statistic(None))
    assert statistic('w', 1000)[0] == pytest.approx(statistic('w')[0], rel=1e-3)


def test_a_loss_by_rounding_is_no_error_and_a_real_one_is():
    larger = with_placebo(FRAME.assign(placebo=FRAME['income']))

    def test(loss):
        lower = larger.changed(final_log_likelihood=plain().final_log_likelihood - loss)
        return lower.likelihood_ratio_test(plain())

    assert test(1e-12).statistic == test(0).statistic == 0
    with pytest.raises(BiogemeError, match='lower log likelihood'):
        test(1)


def test_each_fold_has_its_estimates():
    model = logit_model(FRAME)
    fold = model.validate(star(model), slices=3)[0]
    alone = star(logit_model(fold.estimation_modeling_elements.database.dataframe))
    assert list(fold.estimates) == alone.beta_names
    assert (
        np.abs(np.subtract(list(fold.estimates.values()), alone.beta_values)) < 0.01 * errors(alone)
    ).all()


def test_a_deviation_at_zero_leaves_the_shares_their_errors():
    candidates = (
        logit_model(trips(600, seed), log(MonteCarlo(logit(normal_time())))) for seed in range(9)
    )
    results = next(x for x in map(star, candidates) if abs(x.get_beta_values()['s_time']) < 1e-3)
    share = models.logit(normal_time(), availabilities(), 1)
    table = aggregate(results, database_of(FRAME), {'share': share, 'deviation': beta('s_time')})
    assert table['std_err'].isna().tolist() == [False, True]
