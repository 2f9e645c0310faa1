"""Estimate many seeded random models with STAR, and let an independent oracle judge them.

Usage: python agreement.py [--count N] [--first N] [--stock whole|optimiser]

Every other model has hostile data: odd units, Unix times, "no path" codes, joint conditions on
large values, masked logarithms, redundant variables or calendar years. The oracle sees its clean
twin. Each result that STAR calls converged must be a maximum with the reported log likelihood, on
its bounds too, and its errors must be right within 0.5%. The oracle also judges each unit's value
from ``simulate`` and from ``validate``, and the first fold's estimates.
--stock also estimates with Biogeme: whole, or with its optimiser alone on STAR's derivatives.
"""

import argparse
import logging
import multiprocessing
import os
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.function_output import FunctionOutput
from biogeme.results_processing import EstimationResults
from cases.families import FAMILIES, random_model
from cases.hostile import HOSTILITIES, STRUCTURES, Twins
from oracle import Oracle

from biogeme_star import StarNewton, optima
from biogeme_star.data.blocks import Sample
from biogeme_star.host import validation
from biogeme_star.host.read.specification import free_betas, prepare
from biogeme_star.likelihood.engine import EngineObjective
from biogeme_star.likelihood.objective import Need
from biogeme_star.solver.fit import Fit
from biogeme_star.studies import resampling

_TIE = 1e-3
# The oracle uses Biogeme's draws. integrals.py judges adaptive integration.
ON_DRAWS = StarNewton(integration='draws')
# Seven, so that every family and hostility meets each.
ALGORITHMS = [
    *[ON_DRAWS] * 4,
    replace(ON_DRAWS, schedule='published'),
    replace(ON_DRAWS, curvature='bfgs'),
    replace(ON_DRAWS, evaluator='biogeme'),
]
PAIRS = [pair for pair in product(STRUCTURES, HOSTILITIES) if Twins(*pair, 0).is_possible]


def named(results: EstimationResults, key: str) -> set[str]:
    return set(filter(None, results.optimization_messages.get(key, '').split(', ')))


def _sides(model: BIOGEME, values: dict[str, float]) -> dict[str, int]:
    betas = free_betas(model)
    at = {k: (values[k] == x.upper_bound) - (values[k] == x.lower_bound) for k, x in betas.items()}
    return {name: side for name, side in at.items() if side}


def _clean(values: dict[str, float], twins: Twins | None) -> dict[str, float]:
    return twins.clean_estimates(values) if twins else values


def faults(results: EstimationResults, clean: BIOGEME, twins: Twins | None = None) -> list[str]:
    """The oracle's findings. The parameters that the results call irregular must have no error."""
    values, errors, found = _clean(results.get_beta_values(), twins), {}, []
    irregular = named(results, 'Parameters not identified') | named(results, 'Diverging parameters')
    for kind in ('rao_cramer', 'robust'):
        variances = getattr(results, f'{kind}_variance_covariance_matrix').diagonal()
        own = dict(
            zip(
                results.beta_names, np.sqrt(np.where(variances > 0, variances, np.nan)), strict=True
            )
        )
        found += [f'{kind} error of {name} given' for name in irregular if not np.isnan(own[name])]
        own = twins.clean_errors(own) if twins else own
        unknown = named(results, 'Parameters without a robust error') if kind == 'robust' else set()
        errors[kind] = {name: own[name] for name in own.keys() - irregular - unknown}
    held, value = irregular - (twins.unidentified if twins else set()), results.final_log_likelihood
    return found + Oracle(clean).faults(values, held, value, errors, _sides(clean, values))


def forecast_faults(
    model: BIOGEME, results: EstimationResults, clean: BIOGEME, twins: Twins | None
) -> list[str]:
    """What is wrong with ``simulate`` and ``validate``, both of which follow the estimation."""
    oracle, values, found = Oracle(clean), results.get_beta_values(), []

    def differ(frame: pd.DataFrame, values: dict[str, float], units: Any) -> bool:
        expected = oracle.by_unit(_clean(values, twins))[units]
        # The oracle's probabilities underflow near exp(-700).
        return not np.allclose(*np.maximum([frame.iloc[:, 0], expected], -700), 1e-5, 1e-5)

    if differ(model.simulate(values), values, slice(None)):
        found.append('simulate')
    calls = []

    def fit_folds(*arguments: Any) -> list[Fit]:
        calls.append((arguments[-1], resampling.fit_folds(*arguments)))
        return calls[-1][1]

    with patch.object(validation, 'fit_folds', fit_folds):
        folds = model.validate(results, slices=3)
    ((held_out, fits),) = calls
    estimates = [dict(zip(values, fit.solution.theta.tolist(), strict=True)) for fit in fits]
    if any(map(differ, (fold.simulated_values for fold in folds), estimates, held_out)):
        found.append('validate')
    if fits[0].converged:
        oracle.weights[held_out[0]] = 0
        own = _clean(estimates[0], twins)
        held = set(fits[0].unidentified) - (twins.unidentified if twins else set())
        found += [
            f'fold: {x}' for x in oracle.faults(own, held, fits[0].value, {}, _sides(clean, own))
        ]
    return found


class _Derivatives:
    """Stands in for Biogeme's evaluator, which takes up to a minute to compile a panel."""

    def __init__(self, model: BIOGEME) -> None:
        problem, self.model_elements = prepare(model, ON_DRAWS).problem, model.model_elements
        self._objective = EngineObjective(problem, 1)
        self._names, self._full = problem.model.names, Sample.from_weights(problem.weights)

    def evaluate(self, the_betas: dict[str, float], **_: bool) -> FunctionOutput:
        assert tuple(the_betas) == self._names
        point, need = np.array(list(the_betas.values())), Need.HESSIAN | Need.BHHH
        found = self._objective.evaluate(point, self._full, need)
        return FunctionOutput(found.value, found.gradient, found.hessian, found.bhhh)


def _with_signs_of(reference: EstimationResults, values: dict[str, float], model: BIOGEME) -> float:
    """The log likelihood of the mirror image whose standard deviations have those signs."""
    estimator, theirs = prepare(model, ON_DRAWS), np.array(reference.beta_values)
    ours = np.array([values[name] for name in reference.beta_names])
    mirrored = estimator.labels.with_signs_of(theirs, ours, np.ones(len(ours)))
    return -np.inf if mirrored is ours else estimator.fit(mirrored, is_refit=True).value


def beside_stock(results: EstimationResults, clean: BIOGEME, twins: Twins | None, kind: str) -> str:
    """Nothing, unless STAR ends lower."""
    clean.use_flatten_database = clean.database.is_panel()
    if kind == 'optimiser':
        clean._function_evaluator = _Derivatives(clean)
    stock, values = clean.quick_estimate(), results.get_beta_values()
    least = stock.final_log_likelihood - _TIE
    if results.final_log_likelihood > least:
        return ''
    if (optima(results)['log_likelihood'] > least).any():
        return ', below stock and the run-away optimum that it mentions'
    if _with_signs_of(stock, _clean(values, twins), clean) > least:
        return ', below stock by the signs of standard deviations'
    return ', BELOW STOCK'


def compare(number: int, stock: str | None) -> tuple[str, str]:
    """The verdict on one model, and a line that describes it."""
    logging.getLogger('biogeme').setLevel(logging.ERROR)
    seed, is_hostile = divmod(number, 2)
    rows, twins, redundant = (400, 700, 1200, 400, 700)[seed % 5], None, set()
    if is_hostile:
        twins = Twins(*PAIRS[seed % len(PAIRS)], seed, rows)
        name, redundant = f'{twins.structure}, {twins.hostility}', twins.unidentified
        model, clean = twins.model(), twins.model(hostile=False)
    else:
        name = list(FAMILIES)[seed % len(FAMILIES)]
        model, clean = (random_model(name, seed, rows) for _ in range(2))
    results = model.estimate(algorithm=ALGORITHMS[seed % len(ALGORITHMS)])
    unidentified, found = named(results, 'Parameters not identified'), faults(results, clean, twins)
    found += forecast_faults(model, results, clean, twins)
    verdict, details = 'right', set()
    if not results.algorithm_has_converged:
        details = named(results, 'Diverging parameters')
        verdict = 'named as diverging' if details else 'NOT CONVERGED'
    elif unidentified > redundant:
        verdict, details = 'named as not identified', unidentified
    elif unidentified != redundant:
        found.append('names')
    if found:
        verdict = 'WRONG' if verdict == 'right' else f'{verdict}, WRONG'
    if stock:
        verdict += beside_stock(results, clean, twins, stock)
    return verdict, f'{number} {name}: {verdict}. {", ".join([*sorted(details), *found])}'


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--count', type=int, default=2000)
    parser.add_argument('--first', type=int, default=0)
    parser.add_argument('--stock', choices=['whole', 'optimiser'])
    options = parser.parse_args()
    verdicts: Counter[str] = Counter()
    # These models are small, so compiling them is most of the work.
    os.environ['XLA_FLAGS'] = '--xla_backend_optimization_level=0'
    numbers = range(options.first, options.first + options.count)
    # Workers are replaced now and then, because JAX keeps all that it compiles.
    with multiprocessing.get_context('spawn').Pool(maxtasksperchild=250) as pool:
        for outcome, line in pool.imap(partial(compare, stock=options.stock), numbers):
            verdicts[outcome] += 1
            if outcome != 'right':
                print(line, flush=True)
    print(dict(verdicts))
