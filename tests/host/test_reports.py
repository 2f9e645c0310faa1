"""Our reports have Biogeme's content, from one pass over each matrix."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from biogeme import results_processing as host
from biogeme.results_processing import EstimateVarianceCovariance, EstimationResults
from builders import logit_model
from cases.base import beta
from cases.families import loglogit, utilities
from helpers import star

from biogeme_star import star_newton
from biogeme_star.host.star_results import StarResults

pytestmark = pytest.mark.versions


def bounded_and_bootstrapped():
    formula = loglogit(utilities(cost=beta('b_cost', -1, None, -1)))
    model = logit_model(formula=formula, bootstrap_samples=5)
    results = model.estimate(algorithm=star_newton, run_bootstrap=True)
    return results, EstimationResults(results.raw_estimation_results)


@pytest.mark.parametrize('kind', [k for k in EstimateVarianceCovariance if k.name != 'BOOTSTRAP'])
def test_pages_and_tables_are_biogemes(kind, calls):
    ours, theirs = bounded_and_bootstrapped()
    matrices = calls(StarResults, 'get_variance_covariance_matrix')
    for results, name in ((ours, 'ours'), (theirs, 'theirs')):
        host.generate_html_file(results, name, variance_covariance_type=kind)
    pages = [Path(name).read_text().partition('Database name')[2] for name in ('ours', 'theirs')]
    assert 'Active bound' in pages[0]
    assert pages[0] == pages[1]
    pd.testing.assert_frame_equal(
        *(host.get_pandas_correlation_results(r, kind) for r in (ours, theirs))
    )
    tables = [
        host.get_pandas_estimated_parameters(r, variance_covariance_type=kind)
        for r in (ours, theirs)
    ]
    pd.testing.assert_frame_equal(*(pd.concat(t) if isinstance(t, dict) else t for t in tables))
    assert len(matrices) == 1


def test_a_variance_of_0_gives_no_test_and_spares_the_other_correlations():
    ours, _ = bounded_and_bootstrapped()
    ours.raw_estimation_results.bootstrap = [[k, -1.0, k * k, k] for k in (0.5, 1.0, 3.0)]
    table = host.get_pandas_correlation_results(ours)
    with_cost = (table.iloc[:, :2] == 'b_cost').any(axis=1)
    assert (table['Bootstrap correlation'].isna() == with_cost).all()
    assert np.isnan(ours.get_parameter_t_test('b_cost'))


@pytest.mark.parametrize('notes', ['plain', 'a: b\nhessian: null\n- - "é"'])
def test_the_yaml_file_holds_what_biogemes_would(notes):
    odd = [[1e-5, 1e22, -np.inf, 0.1], [None, 5e-324, 2.0, -0.0]] * 2
    results = star(logit_model()).changed(hessian=odd, user_notes=notes)
    results.dump_yaml_file('ours.yaml')
    EstimationResults(results.raw_estimation_results).dump_yaml_file('theirs.yaml')
    ours, theirs = (yaml.safe_load(Path(f'{name}.yaml').read_text()) for name in ('ours', 'theirs'))
    assert ours == theirs
    assert ours.keys() == asdict(results.raw_estimation_results).keys()
    assert ours['hessian'] == odd
