"""Rough estimates, and their errors."""

from pathlib import Path

import numpy as np
import pytest
from biogeme.expressions import PanelLikelihoodTrajectory, log
from builders import logit_model
from cases.families import logit, trips, utilities
from helpers import errors, star
from numpy.testing import assert_allclose

from biogeme_star import rough_estimate


def test_a_rough_estimate_is_marked_and_leaves_no_trace():
    model = logit_model(trips(5000), generate_html=True, generate_yaml=True, save_iterations=True)
    results = rough_estimate(model, size=500, seed=0)
    assert 'approximate' in results.short_summary()
    assert 'APPROXIMATE: estimated on 500 of 5000' in results.optimization_messages['Algorithm']
    assert not list(Path().iterdir())
    assert set(model.expressions_registry.free_betas_init_values.values()) == {0}
    assert_allclose(errors(results, 'rao_cramer'), errors(results))
    assert (errors(results) > 2 * errors(star(model))).all()


def test_a_rough_estimate_on_everything_is_exact():
    found, expected = rough_estimate(logit_model(), size=1000), star(logit_model())
    assert_allclose(errors(found), errors(expected), rtol=1e-3)


@pytest.mark.parametrize('panel', [False, True])
def test_rough_errors_cover_the_full_data_estimates(panel):
    def build():
        formula = log(PanelLikelihoodTrajectory(logit(utilities()))) if panel else None
        return logit_model(trips(12_000), formula, weight='w', panel=panel)

    exact, model = np.array(star(build()).beta_values), build()
    every = [rough_estimate(model, size=600, seed=seed) for seed in range(25)]
    gaps = np.array([(results.beta_values - exact) / errors(results) for results in every])
    assert (np.abs(gaps) < 1.96).mean() >= 0.92
    assert gaps.std() > 0.4
