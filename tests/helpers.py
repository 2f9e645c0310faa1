from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_allclose
from packaging.version import Version

from biogeme_star import StarNewton
from biogeme_star.data.blocks import Sample
from biogeme_star.host.read.specification import prepare
from biogeme_star.likelihood.objective import Need
from biogeme_star.likelihood.simulation import Simulator

ROOT = Path(__file__).parents[1]
BIOGEME_VERSION = Version(version('biogeme'))
LOGIT, ENGINE, GENERAL = 'logit kernel', 'vector engine', "Biogeme's evaluator"
# Before that, Biogeme's safe power calls JAX with a keyword that JAX no longer has.
SAFE_POWER_WORKS = Version('3.3.4') <= BIOGEME_VERSION
#: For comparisons with Biogeme, number for number.
ON_DRAWS = StarNewton(integration='draws')
EVERYTHING = Need.HESSIAN | Need.BHHH


def star(model, **options):
    return model.estimate(algorithm=StarNewton(**options))


def on_draws(model, **options):
    return star(model, integration='draws', **options)


def stock_simulate(model, values):
    """Biogeme's own simulation, on an object that would otherwise follow its STAR estimation."""
    with (
        patch.object(model, 'star_algorithm', None, create=True),
        patch.object(Simulator, '__init__', side_effect=AssertionError('STAR simulated')),
    ):
        return model.simulate(values)


def path_of(results):
    return results.optimization_messages.get('Evaluation path')


def ran_star(results):
    return results.optimization_messages['Algorithm'].startswith('STAR')


def errors(results, kind='robust'):
    return np.sqrt(getattr(results, f'{kind}_variance_covariance_matrix').diagonal())


def assert_same_optimum(found, expected, errors_within=2e-3, estimates_within=0.01):
    """Equal log likelihoods, and estimates within a small part of a standard error."""
    assert found.algorithm_has_converged
    assert found.beta_names == expected.beta_names
    assert_allclose(found.final_log_likelihood, expected.final_log_likelihood, atol=1e-4, rtol=0)
    gaps = np.abs(np.array(found.beta_values) - expected.beta_values)
    assert (gaps <= estimates_within * errors(expected, 'rao_cramer')).all()
    if errors_within:
        for kind in ('rao_cramer', 'robust'):
            assert_allclose(errors(found, kind), errors(expected, kind), rtol=errors_within)


def objective_of(model, algorithm=ON_DRAWS):
    estimator = prepare(model, algorithm)
    return estimator.selection.objective, estimator.problem


def some_point(problem, seed):
    model = problem.model
    shift = np.random.default_rng(seed).uniform(-0.4, 0.4, len(model.names))
    return np.clip(model.initial + shift, model.lower + 0.1, model.upper - 0.1)


def evaluate(objective, problem, point):
    return objective.evaluate(point, Sample.from_weights(problem.weights), EVERYTHING)


def assert_matches_biogeme(build, path, seed=0, evaluators=('auto', 'biogeme')):
    """Our value and derivatives equal those of stock Biogeme's evaluator, on the named path."""
    stock, expected = build(), None
    stock.use_flatten_database = stock.database.is_panel()
    reference = stock.function_evaluator
    # Asked for the BHHH matrix, Biogeme 3.3.2 leaves the weights out of its derivatives.
    with_bhhh = stock.weight is None or Version('3.3.3') <= BIOGEME_VERSION
    for evaluator in evaluators:
        objective, problem = objective_of(build(), replace(ON_DRAWS, evaluator=evaluator))
        assert objective.path == (path if evaluator == 'auto' else GENERAL)
        assert list(problem.model.names) == stock.free_betas_names
        point = some_point(problem, seed)
        if expected is None:
            values = dict(zip(problem.model.names, point, strict=True))
            expected = reference.evaluate(values, gradient=True, hessian=True, bhhh=with_bhhh)
        found = evaluate(objective, problem, point)
        assert_allclose(found.value, expected.function, rtol=1e-11, atol=1e-9)
        pairs = [(found.gradient, expected.gradient), (found.hessian, expected.hessian)]
        if with_bhhh:
            pairs.append((found.bhhh, expected.bhhh))
        for ours, theirs in pairs:
            assert np.isfinite(ours).all()
            assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9 * np.abs(theirs).max())
