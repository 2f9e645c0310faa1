"""Unusual models that are valid all the same."""

import numpy as np
import pytest
from biogeme import models
from biogeme.assisted import AssistedSpecification
from biogeme.catalog import Catalog
from biogeme.catalog.specification import Specification
from biogeme.expressions import (
    Beta,
    Derive,
    MonteCarlo,
    PanelLikelihoodTrajectory,
    Variable,
    exp,
    log,
)
from biogeme.multiobjectives import loglikelihood_dimension
from builders import estimate_on, logit_model, on_every_path
from cases.base import normal
from cases.families import CHOICE, MODES, SENIOR, beta, logit, loglogit, trips, utilities
from cases.hostile import nested
from helpers import BIOGEME_VERSION, GENERAL, assert_same_optimum, path_of, star, stock_simulate
from packaging.version import Version

from biogeme_star import DataError, star_newton

EVALUATORS = pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])


@EVALUATORS
@pytest.mark.parametrize('panel', [False, True])
@pytest.mark.versions
def test_a_class_may_lack_an_alternative(evaluator, panel):
    frame = trips(600).assign(av2=1, av3=1)
    frame.loc[(frame['person'] % 3 == 0) & (frame['choice'] == 3), 'choice'] = 1
    wrap = (lambda p: PanelLikelihoodTrajectory(p.deep_flat_copy())) if panel else lambda p: p

    def fit(frame, codes, available):
        share, linear = beta('share', 0.3, 0.2, 1), utilities()
        fewer = models.logit({code: linear[code] for code in codes}, available, CHOICE)
        formula = log(share * wrap(fewer) + (1 - share) * wrap(logit(linear)))
        return star(logit_model(frame, formula, panel=panel), evaluator=evaluator)

    found = fit(frame, (1, 2), None)
    assert (path_of(found) == GENERAL) == (evaluator == 'biogeme')
    assert found.final_log_likelihood == pytest.approx(
        fit(frame, MODES, {1: 1, 2: 1, 3: 0}).final_log_likelihood
    )
    frame.loc[5, 'choice'] = 7
    with pytest.raises(DataError, match=r'choice is 7 in 1 row \(label 5\)'):
        fit(frame, (1, 2), None)


@EVALUATORS
@pytest.mark.parametrize('mixed', [False, True])
def test_a_captive_class(evaluator, mixed):
    frame, share = trips(600).assign(av2=1), 1 / (1 + exp(-beta('captive')))
    linear = utilities(normal('time', 2) if mixed else None) | {3: 0}
    others = models.logit(linear, {1: 1, 2: 1, 3: 0}, CHOICE)
    formula = log(share * (CHOICE == 3) + (1 - share) * (MonteCarlo(others) if mixed else others))
    results = star(logit_model(frame, formula, number_of_draws=10), evaluator=evaluator)
    captives = (frame['choice'] == 3).mean()
    assert results.get_beta_values()['captive'] == pytest.approx(
        np.log(captives / (1 - captives)), abs=1e-3
    )


@on_every_path
def test_the_log_of_a_size_of_0_makes_an_alternative_unavailable(path):
    frame = trips(400).eval('size = income * av3')
    expected = estimate_on(path, frame, log(Variable('income')))
    assert_same_optimum(
        estimate_on(path, frame.assign(av3=1), log(Variable('size'))), expected, 1e-6, 1e-6
    )


def test_a_size_of_0_in_a_nest_and_with_parameters_inside():
    def fit(frame):
        linear = utilities()
        linear[3] += log(Variable('shops') + exp(beta('b_jobs')) * Variable('jobs'))
        return star(logit_model(frame, nested(linear)))

    frame = (
        trips(1000, nest=1.5)
        .eval('shops = av3 * (1.1 - senior)')
        .eval('jobs = av3 * (senior + 0.1)')
    )
    assert_same_optimum(fit(frame.assign(av3=1)), fit(frame), 1e-6, 1e-6)


@on_every_path
def test_a_division_by_0_counts_only_in_an_available_alternative(path):
    frame, ratio = trips(400), beta('b_ratio') * Variable('time1') / Variable('size')
    expected = estimate_on(path, frame.eval('size = income'), ratio)
    assert_same_optimum(estimate_on(path, frame.eval('size = income * av3'), ratio), expected)
    with pytest.raises(DataError, match=r'\(time1 / size\) is not a finite number'):
        estimate_on(path, frame.eval('size = senior'), ratio)


@on_every_path
def test_safe_division_by_0_gives_0(path):
    frame = trips(400).eval('product = time2 * senior')
    found = estimate_on(path, frame, beta('b') * Variable('time2') / SENIOR, numerically_safe=True)
    assert_same_optimum(
        found, estimate_on(path, frame, beta('b') * Variable('product')), 1e-6, 1e-6
    )


@pytest.mark.parametrize('path', ['nonlinear', 'mixed', GENERAL])
def test_derive_by_a_fixed_beta_is_the_derivative(path):
    fixed, frame = Beta('fixed', 2, None, None, 1), trips(400)
    slope = Derive(beta('b') * fixed**2 * Variable('income') * 2, 'fixed')
    expected = estimate_on(path, frame, beta('b') * Variable('income') * 8)
    assert_same_optimum(estimate_on(path, frame, slope), expected, 1e-6, 1e-6)


def catalog_model(**options):
    terms = {
        'linear': beta('b_linear') * SENIOR,
        'log': beta('b_log') * log(SENIOR),
        'typo': beta('b_typo') * Variable('senoir'),
        'square': beta('b_linear') * SENIOR + beta('b_square') * Variable('income') ** 2,
    }
    linear = utilities()
    linear[2] += Catalog.from_dict('form', {k: terms[k] for k in options.pop('entries', terms)})
    return logit_model(trips(400), loglogit(linear), **options)


@pytest.mark.versions
def test_a_bad_entry_of_a_catalog_is_named_and_the_rest_go_on(caplog):
    assert set(catalog_model().estimate_catalog(algorithm=star_newton)) == {
        'form:linear',
        'form:square',
    }
    assert 'form:log: left out. log(senior) is not a finite number' in caplog.text
    assert "form:typo: left out. The variable 'senoir' is not a column" in caplog.text
    with pytest.raises(DataError):
        catalog_model(entries=['log', 'typo']).estimate_catalog(algorithm=star_newton)


@pytest.mark.versions
@pytest.mark.parametrize('entries', [['linear', 'log', 'square'], ['log', 'square']])
def test_a_bad_entry_of_a_search_is_named_and_the_rest_go_on(entries, monkeypatch, caplog):
    monkeypatch.setattr(Specification, 'all_results', {})
    search = AssistedSpecification(
        catalog_model(entries=entries), loglikelihood_dimension, 's.pareto'
    )
    assert set(search.run(algorithm=star_newton)) == {
        f'form:{key}' for key in entries if key != 'log'
    }
    assert 'form:log: left out' in caplog.text


@pytest.mark.versions
def test_the_results_of_an_entry_can_be_simulated_and_reloaded():
    def build():
        return catalog_model(entries=['linear', 'square'], generate_yaml=True)

    model = build()
    results = star(model)
    assert stock_simulate(model, results.get_beta_values()).sum().item() == pytest.approx(
        results.final_log_likelihood
    )
    assert_same_optimum(build().estimate_or_load('model.yaml', algorithm=star_newton), results)


@pytest.mark.skipif(Version('3.3.4') > BIOGEME_VERSION, reason='new in Biogeme 3.3.4')
def test_a_catalog_runs_biogemes_check_of_the_draws_for_each_entry(monkeypatch):
    linear = utilities(normal('time', 2))
    linear[2] += Catalog.from_dict('form', {'none': 0, 'senior': beta('b_senior') * SENIOR})
    options = {'number_of_draws': 10, 'monte_carlo_diagnostic_auto': True}
    model, checked = logit_model(trips(200), log(MonteCarlo(logit(linear))), **options), []

    def check(entry, estimation_results, algorithm):
        entry._validate_loaded_estimation_results(results=estimation_results)
        checked.append(entry.model_name)

    monkeypatch.setattr(type(model), 'check_monte_carlo_stability', check)
    found = model.estimate_catalog(algorithm=star_newton)
    assert sorted(checked) == sorted(results.model_name for results in found.values())
