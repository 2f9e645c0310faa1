"""Counts and sampling weights."""

import numpy as np
import pytest
from agreement import faults
from biogeme.expressions import Variable
from biogeme.results_processing import EstimationResults
from builders import logit_model
from cases.families import beta, database_of, loglogit, quiet_model, random_model, trips, utilities
from helpers import assert_same_optimum, errors, on_draws, star
from numpy.testing import assert_allclose

from biogeme_star import DatabaseReducer, OptionError, StarNewton


def surveyed(scale=1, rows=1500):
    return trips(rows).assign(w=scale * np.random.default_rng(0).lognormal(0, 1, rows))


def meaning(results):
    return results.optimization_messages.get('Weights')


@pytest.mark.parametrize('family', ['logit', 'nested', 'mixed', 'panel', 'latent_class_panel'])
def test_survey_weights_give_the_oracles_sandwich(family):
    results = on_draws(random_model(family, 5))
    assert meaning(results) == 'sampling weights'
    assert faults(results, random_model(family, 5)) == []


@pytest.mark.parametrize('second_derivatives', ['analytical', 'never'])
def test_errors_ignore_the_scale_of_survey_weights_and_reload(second_derivatives):
    def run(scale):
        options = {'generate_yaml': True, 'calculating_second_derivatives': second_derivatives}
        model = logit_model(surveyed(scale), weight='w', **options)
        return star(model), EstimationResults.from_yaml_file(model.yaml_filename)

    expected = errors(star(logit_model(surveyed(), weight='w')))
    for results in (*run(1e-3), *run(1000)):
        defaults = list(map(results.get_parameter_std_err, results.beta_names))
        assert_allclose(
            defaults, expected, rtol=1e-3 if second_derivatives == 'analytical' else 0.2
        )
        assert_allclose(errors(results, 'bhhh'), defaults)


def test_the_meaning_can_be_chosen():
    frame = surveyed().eval('w = w // 1 + 1')
    automatic, counts, sampling = (
        star(logit_model(frame, weight='w'), weights=name)
        for name in ('auto', 'counts', 'sampling')
    )
    assert list(map(meaning, (automatic, counts))) == ['sampling weights', 'counts']
    assert_same_optimum(counts, star(logit_model(frame.loc[frame.index.repeat(frame['w'])])))
    assert_allclose(
        errors(sampling), errors(star(logit_model(frame.eval('w = w / 7'), weight='w'))), 1e-3
    )
    assert meaning(star(logit_model(surveyed(), weight='w'), weights='counts')) == 'counts'
    assert meaning(star(logit_model(), weights='sampling')) is None
    with pytest.raises(OptionError, match="'counts', 'sampling'"):
        StarNewton(weights='survey')


@pytest.mark.parametrize(
    ('how', 'expected'), [({'size': 300}, 'sampling weights'), ({'width': 0}, 'counts')]
)
def test_a_lossy_reduction_gives_sampling_weights(how, expected):
    frame = trips(600)
    small = DatabaseReducer(database_of(frame.loc[frame.index.repeat(2)]), 'choice', seed=0).reduce(
        **how
    )
    formulas = {'log_like': loglogit(utilities()), 'weight': Variable('weight')}
    assert meaning(star(quiet_model(small, formulas))) == expected


@pytest.mark.parametrize('whole', [False, True])
def test_the_bootstrap_agrees_with_the_robust_errors(whole):
    frame = surveyed().eval('w = (3 * w) // 1 + 1') if whole else surveyed()
    model = logit_model(frame, weight='w', bootstrap_samples=150)
    results = model.estimate(
        run_bootstrap=True, algorithm=StarNewton(weights='counts' if whole else 'auto')
    )
    assert_allclose(errors(results, 'bootstrap'), errors(results), rtol=0.2)


def coarse(rows=4000):
    """Few values for each variable, so that many rows are equal."""
    frame = trips(rows)[['choice', 'av1', 'av2', 'av3', 'time1', 'time2', 'time3', 'senior']].copy()
    frame[['time1', 'time2', 'time3']] = frame[['time1', 'time2', 'time3']].round().clip(1, 3)
    return frame


def by_time(frame, **options):
    linear = {m: beta('b_time') * Variable(f'time{m}') for m in (1, 2, 3)}
    return star(logit_model(frame, loglogit(linear), 'w' if 'w' in frame else None), **options)


@pytest.mark.parametrize('numbered', [False, True])
def test_merged_rows_are_counts_and_the_log_says_so(numbered, caplog):
    frame = coarse().drop(columns='senior') if numbered else coarse()
    merged = frame.value_counts().rename('w').reset_index()
    found = by_time(merged.assign(row=merged.index) if numbered else merged)
    assert meaning(found) == 'counts'
    assert 'read as counts' in caplog.text
    assert_same_optimum(found, by_time(frame))


@pytest.mark.parametrize(
    'frame', [coarse(), coarse(60), trips(1000)], ids=['coarse', 'few', 'fine']
)
def test_whole_expansion_weights_are_sampling_weights_and_the_log_says_so(frame, caplog):
    frame = frame.assign(w=np.random.default_rng(0).integers(500, 3000, len(frame)))
    found = by_time(frame)
    assert 'read as sampling weights' in caplog.text
    assert "StarNewton(weights='counts')" in caplog.text
    assert_allclose(errors(found), errors(by_time(frame.eval('w = w + 1e-6'))), rtol=1e-4)


@pytest.mark.parametrize(
    ('weights', 'option'), [([0, 1], 'auto'), ([0.5, 2], 'auto'), ([1, 2], 'counts')]
)
def test_nothing_is_logged_where_nothing_is_guessed(weights, option, caplog):
    by_time(trips(300).assign(w=weights * 150), weights=option)
    assert not caplog.text
