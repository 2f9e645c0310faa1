"""Sampling of alternatives: Biogeme's columns and file, the sampling law, and true parameters."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from biogeme.sampling_of_alternatives import ChoiceSetsGeneration, GenerateModel
from builders import merged
from cases.base import quiet_model
from cases.shops import TRUTH, shops
from helpers import errors, star
from numpy.testing import assert_allclose
from scipy.stats import chisquare

from biogeme_star import DataError, star_newton
from biogeme_star.draws.alternatives import sample_strata, with_chosen_first


@pytest.mark.versions
@pytest.mark.parametrize('kind', ['logit', 'cross_nested'])
def test_columns_corrections_and_file_are_biogemes(kind, calls):
    def run(**algorithm):
        context, _ = shops(kind, people=12, sizes=[3, 2], mev_sizes=[2, 2])
        context.individuals.index += 5
        frame = ChoiceSetsGeneration(context).sample_and_merge(**algorithm).dataframe
        return context, frame, pd.read_csv(context.biogeme_file_name, float_precision='round_trip')

    rows = calls(ChoiceSetsGeneration, 'process_row')
    context, found, our_file = run(algorithm=star_newton)
    assert not rows
    _, expected, their_file = run()
    assert list(found) == list(expected)
    assert list(our_file) == list(their_file)
    pd.testing.assert_frame_equal(
        our_file.set_axis(found.index), found[list(our_file)], check_exact=True
    )
    # The chosen alternative and the corrections are not random.
    fixed = [
        n for n in found if n in context.individuals or '_log_proba' in n or '_mev_weight' in n
    ]
    fixed += [name for name in found if name.endswith('_0') and not name.startswith('_MEV_')]
    pd.testing.assert_frame_equal(found[fixed], expected[fixed], rtol=1e-12)
    prefix = '' if kind == 'logit' else '_MEV_'
    shop = context.alternatives.set_index('shop').loc[found[f'{prefix}shop_3']]
    assert_allclose(found[f'{prefix}price_3'], shop['price'])
    assert_allclose(
        found[f'{prefix}distance_3'], (found['home'] - shop['place'].to_numpy()) ** 2, atol=1e-9
    )


@pytest.mark.parametrize(('chosen', 'orders'), [(1, 4 * 3 * 3 * 2), (7, 5 * 4 * 3 * 2)])
def test_every_ordered_sample_of_the_others_is_as_likely(chosen, orders):
    strata, count = [(np.arange(5), 3), (np.array([7, 8, 9]), 2)], 30_000
    sampled = sample_strata(strata, count, np.random.default_rng(0))
    sets = with_chosen_first(np.full(count, chosen), strata, sampled)
    assert (sets[:, 0] == chosen).all()
    assert (np.diff(np.sort(sets)) > 0).all()
    assert ((sets < 5).sum(axis=1) == 3).all()
    for lines, possible in ((sets, orders), (sampled, 5 * 4 * 3 * 3 * 2)):
        counts = list(Counter(map(tuple, lines)).values())
        assert len(counts) == possible
        assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize('kind', ['logit', 'nested', 'cross_nested'])
def test_true_parameters_are_recovered(kind):
    context, nests = shops(kind, people=6000, sizes=[6, 3], mev_sizes=[10, 28])
    database, generate = merged(context), GenerateModel(context)
    formula = {
        'logit': generate.get_logit,
        'nested': lambda: generate.get_nested_logit(nests),
        'cross_nested': generate.get_cross_nested_logit,
    }[kind]()
    results = star(quiet_model(database, formula), starts=1)
    gaps = np.array([value - TRUTH[name] for name, value in results.get_beta_values().items()])
    assert results.algorithm_has_converged
    assert (np.abs(gaps) < 3 * errors(results)).all()
    assert (errors(results) < 0.4).all()


def test_a_seed_repeats_and_a_recycled_file_gives_the_same_table():
    context, _ = shops('logit', people=30)
    first, other, again = (merged(context, seed).dataframe for seed in (1, 2, 1))
    assert first.equals(again)
    assert not first.equals(other)
    assert merged(context, 3, recycle=True).dataframe.equals(first)


def test_an_unknown_choice_is_named_and_the_file_stays():
    context, _ = shops('logit', people=30)
    Path(context.biogeme_file_name).write_text('earlier')
    context.individuals.loc[4, 'choice'] = -3
    with pytest.raises(DataError, match=r'choice is -3 in 1 row \(label 4\)'):
        merged(context)
    assert Path(context.biogeme_file_name).read_text() == 'earlier'
