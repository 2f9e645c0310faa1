"""Errors clustered by a column, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from biogeme import models
from biogeme.expressions import PanelLikelihoodTrajectory, Variable, log
from biogeme.results_processing import EstimationResults
from builders import catalog_model, logit_model
from cases.families import beta, trips
from helpers import errors, star
from numpy.testing import assert_allclose

import biogeme_star
from biogeme_star import DataError, StarNewton
from biogeme_star.solver.fit import Estimator


def households():
    """A household's members share a taste, so that clustering matters."""
    frame, rng = trips(1500), np.random.default_rng(0)
    frame['home'] = (frame['person'] % 60) * 1.5 - 7
    taste = rng.normal(0, 1.5, 60)[frame['person'].astype(int) % 60]
    frame['y'] = 1.0 * (taste - frame['time1'] + rng.logistic(size=len(frame)) > -1)
    return frame.assign(count=frame['person'] % 3)


def binary(frame, panel=False, **options):
    utilities = {0: 0, 1: beta('constant') + beta('b_time') * Variable('time1')}
    formula = models.loglogit(utilities, None, Variable('y'))
    if panel:
        formula = log(PanelLikelihoodTrajectory(models.logit(utilities, None, Variable('y'))))
    return logit_model(frame, formula, panel=panel, **options)


def by_statsmodels(frame, weights=None):
    design = sm.add_constant(frame['time1'])
    options = {'groups': frame['home'].factorize()[0], 'use_correction': False}
    model = sm.GLM(frame['y'], design, sm.families.Binomial(), var_weights=weights)
    return model.fit(cov_type='cluster', cov_kwds=options).bse * np.sqrt(60 / 59)


@pytest.mark.filterwarnings('ignore:cov_type not fully supported')
@pytest.mark.parametrize('panel', [False, True])
@pytest.mark.parametrize('weight', [None, 'w', 'count'])
def test_errors_are_those_of_statsmodels(panel, weight):
    frame = households()
    model = binary(frame, panel, weight=weight, generate_yaml=True, tolerance=1e-9)
    results = star(model, cluster='home')
    if weight == 'count':
        frame = frame[frame['count'] > 0]
        expected = by_statsmodels(frame.loc[frame.index.repeat(frame['count'])])
        expected *= np.sqrt(40 / 39 * 59 / 60)
    else:
        expected = by_statsmodels(frame, weight and frame[weight])
    assert results.optimization_messages['Clusters'].endswith('0, by home')
    for found in (results, EstimationResults.from_yaml_file(filename=model.yaml_filename)):
        assert_allclose(errors(found), expected, rtol=1e-5)
        assert_allclose(errors(found, 'bhhh'), expected, rtol=1e-5)


def test_the_bootstrap_resamples_clusters():
    model = binary(households(), bootstrap_samples=150)
    results = model.estimate(algorithm=StarNewton(cluster='home'), run_bootstrap=True)
    assert errors(results)[0] > 1.5 * errors(results, 'rao_cramer')[0]
    assert_allclose(errors(results, 'bootstrap'), errors(results), rtol=0.2)


def test_catalog_entries_are_clustered():
    entries = catalog_model().estimate_catalog(algorithm=StarNewton(cluster='person'))
    assert all('by person' in each.optimization_messages['Clusters'] for each in entries.values())


@pytest.mark.parametrize(
    ('column', 'message'),
    [
        ('nowhere', 'not a column'),
        ('time2', 'varies within'),
        ('av1', 'one value'),
        ('gap', 'is NaN'),
    ],
)
def test_senseless_clusters_are_named(column, message):
    with pytest.raises(DataError, match=message):
        star(binary(households().assign(gap=np.nan), panel=True), cluster=column)


def test_the_missing_code_is_no_cluster_and_no_group():
    frame = households()
    frame.loc[frame.index[:40], 'home'] = 99999
    with pytest.raises(DataError, match=r"cluster 'home' .* code 99999 in 40 rows"):
        star(binary(frame), cluster='home')
    model = binary(frame)
    with pytest.raises(DataError, match=r"group 'home' .* code 99999 in 40 rows"):
        model.validate(star(model), 3, groups='home')


@pytest.mark.parametrize('how', ['same object', 'enabled', 'reloaded'])
def test_validation_follows_the_estimation_and_keeps_its_clusters_together(how, calls):
    model, fits = binary(households(), generate_yaml=True), calls(Estimator, 'fit')
    results, algorithm = star(model, cluster='home'), {}
    if how == 'reloaded':
        results = EstimationResults.from_yaml_file(model.yaml_filename)
        model, algorithm = binary(households()), {'algorithm': StarNewton()}
    if how == 'enabled':
        biogeme_star.enable()
    try:
        folds = model.validate(results, 4, **algorithm)
    finally:
        biogeme_star.disable()
    homes = [set(fold.validation_modeling_elements.database.dataframe['home']) for fold in folds]
    assert sum(map(len, homes)) == households()['home'].nunique()
    assert len(fits) == 5
