"""Counts and sampling weights."""

import numpy as np
import pytest
from agreement import faults
from biogeme.expressions import Variable
from biogeme.results_processing import EstimationResults
from cases.families import database_of, loglogit, quiet_model, random_model, trips, utilities
from helpers import assert_same_optimum, errors, logit_model, star
from numpy.testing import assert_allclose

from biogeme_star import DatabaseReducer, OptionError, StarNewton


def surveyed(scale=1, rows=1500):
    return trips(rows).assign(w=scale * np.random.default_rng(0).lognormal(0, 1, rows))


def meaning(results):
    return results.optimization_messages.get('Weights')


@pytest.mark.parametrize('family', ['logit', 'nested', 'mixed', 'panel', 'latent_class_panel'])
def test_survey_weights_give_the_oracles_sandwich(family):
    results = star(random_model(family, 5))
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
    assert [meaning(automatic), meaning(sampling)] == ['counts', 'sampling weights']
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
    results = model.estimate(run_bootstrap=True, algorithm=StarNewton())
    assert_allclose(errors(results, 'bootstrap'), errors(results), rtol=0.2)
