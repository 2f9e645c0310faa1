"""Time one step of a script other than its estimation, and print the outcome as JSON.

Usage: python steps.py STEP stock|star
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from biogeme import models
from biogeme import results_processing as reports
from biogeme.database import Database
from biogeme.expressions import Derive, MonteCarlo, MultipleSum, Numeric, Variable
from biogeme.mdcev import Generalized
from biogeme.sampling_of_alternatives import ChoiceSetsGeneration
from cases import CASES, large, london, mnl_l, swissmetro
from cases.base import beta, normal, quiet_model
from cases.shops import shops
from measure import peak_memory
from runner import HERE

import biogeme_star

#: Prepares a step, and returns what is timed. That gives a number to compare.
Step = Callable[[bool], Callable[[], Any]]


def report(parameters: int, is_ours: bool) -> Callable[[], Any]:
    """The HTML page, the YAML file and the table of estimates."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5 * parameters, parameters))).add_prefix('x')
    utility = MultipleSum([beta(f'b_{name}') * Variable(name) for name in frame])
    database = Database('wide', frame.assign(choice=rng.integers(2, size=len(frame))))
    model = quiet_model(database, models.loglogit({0: 0, 1: utility}, None, Variable('choice')))
    results = model.estimate(algorithm=biogeme_star.star_newton)
    if not is_ours:
        results = reports.EstimationResults(results.raw_estimation_results)

    def write() -> Any:
        reports.generate_html_file(results, 'model.html')
        results.dump_yaml_file('model.yaml')
        table = reports.get_pandas_estimated_parameters(results)['Estimated parameters']
        return table['Robust std err.'].sum()

    return write


def london_forecast(elasticities: bool, _: bool) -> Callable[[], Any]:
    """The four shares, or their elasticities to four durations."""
    values = pd.read_csv(HERE / 'reference' / 'mnl_l_estimates.csv', index_col=0)['value']
    database, utilities = london.london(), mnl_l.utilities()
    formulas = {f'share {mode}': models.logit(utilities, None, mode) for mode in london.MODES}
    if elasticities:
        formulas = {
            f'{name} to {time}': Derive(share, time) * Variable(time) / share
            for name, share in formulas.items()
            for time in ('dur_walking', 'dur_cycling', 'dur_pt_bus', 'dur_driving')
        }
    return lambda: (quiet_model(database, formulas).simulate(dict(values)) ** 2).sum().sum()


def london_aggregate(is_ours: bool) -> Callable[[], Any]:
    """The four mean shares with their errors. Biogeme has only the shares."""
    case, utilities = CASES['mnl_l'](), mnl_l.utilities()
    results = case.model().estimate(algorithm=biogeme_star.star_newton)
    formulas = {f'share {mode}': models.logit(utilities, None, mode) for mode in london.MODES}

    def shares() -> Any:
        if is_ours:
            return biogeme_star.aggregate(results, case.database, formulas)['estimate']
        return quiet_model(case.database, formulas).simulate(results.get_beta_values()).mean()

    return lambda: (shares() ** 2).sum()


def repeated_simulation(is_ours: bool) -> Callable[[], Any]:
    """Three Swissmetro shares for 200 vectors, one call each, after a first call."""
    utilities, available, _ = swissmetro.swissmetro_choice(beta('b_time'), beta('b_cost'))
    formulas = {str(mode): models.logit(utilities, available, mode) for mode in utilities}
    model, names = (
        quiet_model(swissmetro.logit().database, formulas),
        ('asc_train', 'asc_car', 'b_time', 'b_cost'),
    )
    vectors = [dict(zip(names, x, strict=True)) for x in -np.random.default_rng(0).random((200, 4))]
    model.simulate(vectors[0], algorithm=biogeme_star.star_newton if is_ours else None)
    return lambda: sum(model.simulate(values)['1'].to_numpy().sum() for values in vectors)


def mdcev(rows: int, draws: int, _: bool) -> Callable[[], Any]:
    """Six goods of the generalised profile, one of them an outside good."""
    rng, goods = np.random.default_rng(0), range(6)
    database = Database('people', pd.DataFrame({'z': rng.normal(size=rows)}))
    model = Generalized(
        'time_use',
        {k: 0.2 * k * Variable('z') - 0.5 * k for k in goods},
        {k: Numeric(30 * k) if k else None for k in goods},
        {k: Numeric(0.1 + 0.1 * k) for k in goods},
    )
    epsilons = list(rng.gumbel(size=(rows, draws, len(goods))))
    return lambda: sum(x.to_numpy()[:, 1].sum() for x in model.forecast(database, 1440, epsilons))


def intervals(_: bool) -> Callable[[], Any]:
    """Three shares of a Swissmetro mixture with 500 draws, for 100 vectors."""
    utilities, available, _ = swissmetro.swissmetro_choice(normal('time', 2), beta('b_cost'))
    formulas = {
        str(mode): MonteCarlo(models.logit(utilities, available, mode)) for mode in utilities
    }
    means = {'asc_train': -0.4, 'asc_car': 0.1, 'b_time': -2.2, 's_time': 1.6, 'b_cost': -1.3}
    rng, database = np.random.default_rng(0), swissmetro.logit().database
    vectors = [{name: rng.normal(mean, 0.1) for name, mean in means.items()} for _ in range(100)]

    def width() -> Any:
        model = quiet_model(database, formulas, number_of_draws=500)
        left, right = model.confidence_intervals(vectors)
        return (right - left).sum().sum()

    return width


def stability(_: bool) -> Callable[[], Any]:
    results = CASES['swissmetro_panel']().model().estimate(algorithm=biogeme_star.star_newton)
    case = CASES['swissmetro_panel']()

    def check() -> Any:
        found = case.model().check_monte_carlo_stability(results)
        return sum(each['objective'] for each in found.data['completed_evaluations'])

    return check


def initial_likelihood(_: bool) -> Callable[[], Any]:
    case = CASES['swissmetro_panel']()

    def value() -> Any:
        model = case.model(calculating_second_derivatives='never')
        model.use_flatten_database = True
        return model.calculate_init_likelihood()

    return value


def choice_sets(_: bool) -> Callable[[], Any]:
    context, _ = shops('logit', people=10_000, count=100)
    return lambda: ChoiceSetsGeneration(context).sample_and_merge().dataframe['distance_0'].sum()


def all_shares(alternatives: int, _: bool) -> Callable[[], Any]:
    case, values = large.all_shares(alternatives), {f'b{k}': 0.5 for k in range(3)}
    return lambda: case.model().simulate(values)['share 0'].sum()


STEPS: dict[str, Step] = {
    **{f'all_shares_{count}': partial(all_shares, count) for count in (30, 300)},
    'report_200': partial(report, 200),
    'report_1000': partial(report, 1000),
    'shares': partial(london_forecast, False),
    'elasticities': partial(london_forecast, True),
    'aggregate': london_aggregate,
    'repeated': repeated_simulation,
    'mdcev': partial(mdcev, 50, 200),
    'mdcev_large': partial(mdcev, 5000, 1000),
    'intervals': intervals,
    'stability': stability,
    'initial_likelihood': initial_likelihood,
    'choice_sets': choice_sets,
}

if __name__ == '__main__':
    is_ours = sys.argv[2] == 'star'
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        step = STEPS[sys.argv[1]](is_ours)
        if is_ours:
            biogeme_star.enable()
        began, figure = time.perf_counter(), float(step())
        seconds = time.perf_counter() - began
    print(json.dumps({'seconds': seconds, 'peak_gb': peak_memory(), 'figure': figure}))
