"""``DatabaseReducer``."""

import numpy as np
import pandas as pd
import pytest
from biogeme.expressions import PanelLikelihoodTrajectory, Variable, log
from builders import logit_model
from cases.families import availabilities, database_of, logit, trips, utilities
from helpers import assert_same_optimum, star
from numpy.testing import assert_allclose

from biogeme_star import DatabaseReducer, DataError, OptionError, history
from biogeme_star.likelihood.objective import Objective
from biogeme_star.reduction.lsh import Buckets

STRATA = ['choice', 'av1', 'av2', 'av3']
ATTRIBUTES = [f'{name}{mode}' for name in ('time', 'cost') for mode in (1, 2, 3)]


def reduced(frame, size=None, width=None, panel=False, **options):
    options = {'seed': 0, 'availabilities': availabilities()} | options
    reducer = DatabaseReducer(database_of(frame, panel), 'choice', **options)
    return reducer.reduce(size=size, width=width).dataframe


@pytest.mark.parametrize('size', [20, 100, 1234, 4000, 4999])
def test_the_size_is_met(size):
    assert len(reduced(trips(5000), size)) == pytest.approx(size, rel=0.05)


def test_a_size_beyond_the_data_keeps_every_row():
    frame = trips(100)
    pd.testing.assert_frame_equal(reduced(frame, 500), frame.assign(weight=1.0))


@pytest.mark.parametrize('how', [{'size': 300}, {'width': 0.5}, {'width': 1e6}])
def test_choices_and_availabilities_keep_their_total_weights(how):
    frame = trips(5000).assign(constant=3.0)
    frame.loc[::7, 'w'] = 0
    small = reduced(frame, weight=Variable('w'), **how)
    assert len(small) < len(frame) / 2
    assert (small['w'] > 0).all()
    assert_allclose(small.groupby(STRATA)['weight'].sum(), frame.groupby(STRATA)['w'].sum())


@pytest.mark.parametrize(
    ('how', 'limit'),
    [({'size': 1400}, 4), ({'width': 100}, 10), ({'width': 100, 'weight': 'w'}, 10)],
)
def test_the_maximum_weight_holds(how, limit):
    frame = trips(5000)
    assert reduced(frame, **how)['weight'].max() > limit
    assert limit / 2 < reduced(frame, max_weight=limit, **how)['weight'].max() <= limit


def test_width_0_factors_out_identical_rows_exactly():
    frame = trips(300)
    frame.loc[0, 'time1'] = np.nextafter(frame.loc[1, 'time1'], 9)
    counts = np.arange(300) % 4 + 1
    repeated = frame.loc[frame.index.repeat(counts)]
    small = reduced(repeated, width=0)
    pd.testing.assert_frame_equal(small, frame.assign(weight=counts.astype(float)))
    assert_same_optimum(star(logit_model(small, weight='weight')), star(logit_model(repeated)))


def test_narrower_buckets_keep_more_rows():
    sizes = [len(reduced(trips(3000), width=width)) for width in (2, 0.5, 0.1, 1e-4)]
    assert sizes == sorted(set(sizes))
    assert sizes[-1] == 3000


def test_the_seed_decides_and_the_global_stream_is_left_alone():
    frame, state = trips(2000), np.random.get_state()[1].copy()  # noqa: NPY002
    assert reduced(frame, 200, seed=1).equals(reduced(frame, 200, seed=1))
    assert not reduced(frame, 200, seed=1).equals(reduced(frame, 200, seed=2))
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_weighted_means_are_unbiased_and_tighter_than_a_uniform_samples():
    frame = trips(4000)
    means = [
        np.average(small['time1'], weights=small['weight'])
        for small in (reduced(frame, 400, seed=seed, variables=ATTRIBUTES) for seed in range(40))
    ]
    uniform_error = frame['time1'].std() / np.sqrt(400)
    assert np.std(means) < 0.7 * uniform_error
    assert np.mean(means) == pytest.approx(
        frame['time1'].mean(), abs=3 * np.std(means) / np.sqrt(40)
    )


def test_rows_with_a_rare_dummy_are_kept():
    frame = trips(20_000).assign(rare=lambda f: f.index % 4000 == 0)
    assert reduced(frame, 2000)['rare'].sum() == 5


def test_constant_and_missing_values_do_no_harm():
    frame = trips(1000).assign(constant=1.0, empty=np.nan)
    frame.loc[frame['av2'] == 0, 'time2'] = np.nan
    assert reduced(frame, 100)['weight'].sum() == pytest.approx(1000)
    assert len(reduced(frame, 100, variables=['constant'])) == 100


@pytest.mark.parametrize('value', [np.nan, np.inf, 99999])
@pytest.mark.parametrize('how', [{'size': 50}, {'width': 1e6}])
def test_the_reduction_does_not_hide_the_one_bad_row(value, how):
    frame = trips(3000)
    frame.loc[1234, 'time1'] = value
    with pytest.raises(DataError, match="'time1' holds"):
        star(logit_model(reduced(frame, **how), weight='weight'))


def test_a_panel_is_reduced_by_person():
    frame = trips(6000).groupby('person').head(3)
    database = DatabaseReducer(database_of(frame, True), 'choice', seed=0).reduce(size=300)
    small = database.dataframe
    assert database.is_panel()
    assert small['person'].nunique() == 300
    assert small.groupby('person')['weight'].first().sum() == frame['person'].nunique()
    assert_allclose(small.groupby('choice')['weight'].sum(), frame.groupby('choice').size())
    whole = frame[frame['person'].isin(small['person'])].reset_index(drop=True)
    pd.testing.assert_frame_equal(small.drop(columns='weight'), whole)


def test_width_0_merges_only_persons_with_the_same_history():
    frame = trips(200)
    twice = pd.concat([frame, frame.assign(person=frame['person'] + 1000)])
    small = reduced(twice, width=0, panel=True)
    assert len(small) == 200
    assert (small['weight'] == 2).all()


def test_an_existing_weight_column_is_never_overwritten_unasked():
    frame = trips(500).assign(weight=70.0)
    with pytest.raises(OptionError, match="already has a column 'weight'"):
        reduced(frame, 50)
    assert (reduced(frame, 50, weight_name='count')['weight'] == 70).all()
    assert reduced(frame, 50, weight='weight')['weight'].sum() == pytest.approx(70 * 500)


@pytest.mark.parametrize(
    ('options', 'error', 'message'),
    [
        ({}, OptionError, 'either size= or width='),
        ({'size': 10, 'width': 1}, OptionError, 'either size= or width='),
        ({'size': 0.5}, OptionError, 'whole number'),
        ({'size': 3}, OptionError, 'too small'),
        ({'size': 20, 'max_weight': 2}, OptionError, 'too small'),
        ({'width': -1}, OptionError, 'positive'),
        ({'size': 50, 'variables': ['speed']}, DataError, "'speed' is not a column"),
        ({'size': 50, 'variables': [Variable('time1') * 2]}, OptionError, 'name of a column'),
        ({'size': 50, 'weight': 'debt'}, DataError, 'negative'),
    ],
)
def test_bad_requests_are_named(options, error, message):
    with pytest.raises(error, match=message):
        reduced(trips(500).assign(debt=-1), **options)


def test_the_optimiser_uses_the_same_reducer_on_the_models_variables(calls):
    reducers = calls(Buckets, '__init__')
    frame = trips()
    samples = calls(DatabaseReducer, 'sample')
    steps = history(star(logit_model(frame), schedule='published'))
    assert len(samples) >= (steps['width'] > 0).sum() > 2
    ((_, features, strata, _),) = reducers
    assert {values.tobytes() for values in features} == {
        frame[name].to_numpy().tobytes() for name in ATTRIBUTES
    }
    assert len(set(strata)) == len(frame.groupby(STRATA))


@pytest.mark.parametrize('panel', [False, True])
def test_a_published_step_uses_the_very_rows_and_weights_of_reduce(panel, calls):
    frame = trips(3000).groupby('person').head(2).reset_index(drop=True).reset_index()
    formula = log(PanelLikelihoodTrajectory(logit(utilities()))) if panel else None
    passes = calls(Objective, 'evaluate')
    star(logit_model(frame, formula, 'w', panel), schedule='published', initial_width=0.7, seed=5)
    small = reduced(frame, width=0.7, panel=panel, variables=ATTRIBUTES, weight='w', seed=5)
    ranks = frame['person'].rank(method='dense') - 1 if panel else frame['index']
    kept = small.groupby(ranks[small['index']].to_numpy())['weight'].first()
    sample = passes[1][2]
    assert len(sample) < 0.8 * len(passes[0][2])
    assert (list(sample.units), list(sample.weights)) == (list(kept.index), list(kept))
