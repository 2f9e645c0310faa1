"""The models that tests share. They build on the random families of ``benchmarks/cases``."""

import math

import numpy as np
import pytest
from biogeme import expressions as ex
from biogeme import models
from biogeme.catalog import Catalog
from biogeme.expressions import (
    Beta,
    Derive,
    Draws,
    MonteCarlo,
    Variable,
    exp,
    log,
)
from biogeme.expressions.ordered import OrderedBase
from biogeme.nests import NestsForCrossNestedLogit, OneNestForCrossNestedLogit
from biogeme.sampling_of_alternatives import ChoiceSetsGeneration
from cases.families import (
    CHOICE,
    INCOME,
    MODES,
    SENIOR,
    availabilities,
    beta,
    database_of,
    logit,
    loglogit,
    quiet_model,
    trajectory,
    trips,
    utilities,
)
from cases.hostile import nested
from helpers import BIOGEME_VERSION, ENGINE, GENERAL, LOGIT, path_of, star
from packaging.version import Version

from biogeme_star import StarNewton
from biogeme_star.solver.state import States


def logit_model(frame=None, formula=None, weight=None, panel=False, **options):
    formulas = {'log_like': loglogit(utilities()) if formula is None else formula}
    if weight is not None:
        formulas['weight'] = Variable(weight)
    return quiet_model(database_of(trips() if frame is None else frame, panel), formulas, **options)


PATHS = {LOGIT: LOGIT, 'nonlinear': ENGINE, 'mixed': ENGINE, GENERAL: GENERAL}


on_every_path = pytest.mark.parametrize('path', PATHS)


def estimate_on(
    path, frame, extra=None, weight=None, weight_key='weight', meaning='auto', **options
):
    """Estimate a model that takes the path. ``extra`` is added to the third utility."""
    time = beta('b_time')
    if path == 'nonlinear':
        time = -exp(time)
    if path == 'mixed':
        # A fixed spread keeps the draws out of comparisons between different tables.
        time += Beta('s_time', 1e-9, None, None, 1) * Draws('xi', 'NORMAL_HALTON2')
    linear = utilities(time)
    linear[3] += 0 if extra is None else extra
    formula = log(MonteCarlo(logit(linear))) if path == 'mixed' else loglogit(linear)
    formulas = {'log_like': formula} | ({} if weight is None else {weight_key: Variable(weight)})
    model = quiet_model(database_of(frame), formulas, number_of_draws=3, **options)
    results = star(model, evaluator='biogeme' if path == GENERAL else 'auto', weights=meaning)
    assert path_of(results) == PATHS[path]
    return results


def merged(context, seed=1, **options):
    generation = ChoiceSetsGeneration(context)
    return generation.sample_and_merge(algorithm=StarNewton(seed=seed), **options)


# Up to 3.3.4, an empty nest makes Biogeme's gradient NaN. The oracle judges those in
# test_conditioning.py.
NO_EMPTY_NEST = {1: 1, 2: 1, 3: Variable('av3')} if Version('3.3.4') >= BIOGEME_VERSION else None


def random_likelihood(rng, panel):
    """A product of factors under draws, classes or quadrature, in a random arrangement."""
    mixing = rng.choice(['draws', 'quadrature', 'both', 'none'])
    first, second = {
        'draws': (ex.Draws('xi', 'NORMAL_HALTON2'), ex.Draws('eta', 'UNIFORMSYM_HALTON3')),
        'quadrature': (ex.RandomVariable('omega'), 1),
        'both': (ex.Draws('xi', 'NORMAL_HALTON2'), ex.RandomVariable('omega')),
        'none': (INCOME, 1),
    }[mixing]
    latent = beta('g_senior') * SENIOR + beta('g_income') * INCOME + beta('sigma', 0.5) * first

    def factor(tag):
        time = rng.choice([beta(f't{tag}') + beta('s', 0.5) * second, -ex.exp(0.3 * latent)])
        linear = utilities(time, beta(f'c{tag}') + 0.2 * latent)
        rating, loaded = Variable('rating'), beta(f'loading{tag}', 0.5) * latent
        cuts = [beta('low', -1), beta('high', 1)]
        below = [0, *(ex.NormalCdf(cut - 0.3 * loaded) for cut in cuts), 1]
        alpha = beta('alpha', 0.5, 0, 1)
        nests = (
            OneNestForCrossNestedLogit(beta('mu_a', 1.7), {1: 1, 2: alpha}),
            OneNestForCrossNestedLogit(beta('mu_b', 1.5), {2: 1 - alpha, 3: 1}),
        )
        reverse = {m: -beta('scale', 1) * v for m, v in linear.items()}
        regret = {
            m: -ex.log(1 + ex.exp(loaded * (Variable(f'time{m % 3 + 1}') - Variable(f'time{m}'))))
            for m in MODES
        }
        sized = {m: v + ex.log(m + ex.exp(beta('size')) * INCOME) for m, v in linear.items()}
        residual = (Variable('time1') - loaded) / beta('noise', 2)
        built = [
            lambda: logit(linear),
            lambda: ex.exp(nested(linear, NO_EMPTY_NEST)),
            lambda: models.cnl(linear, None, NestsForCrossNestedLogit(list(MODES), nests), CHOICE),
            lambda: ex.OrderedLogit(loaded.deep_flat_copy(), cuts, rating, [1, 2, 3]),
            lambda: ex.OrderedProbit(
                0.3 * loaded.deep_flat_copy(), cuts[:1], rating, [1, 2], [3], enforce_order=False
            ),
            lambda: ex.Elem({k + 1: below[k + 1] - below[k] for k in range(3)}, rating),
            lambda: ex.Elem({0: 1, 1: ex.NormalCdf(0.3 * loaded)}, Variable('av2')),
            lambda: models.logit(reverse, {m: m != CHOICE for m in MODES}, 1 + (CHOICE == 1)),
            lambda: logit(regret),
            lambda: logit(sized),
            lambda: ex.exp(-(residual**2) / 2) / beta('noise', 2),
        ][rng.integers(11)]()
        # Biogeme 3.3.2 renames a Variable in a trajectory once for each use of the object. It then
        # fails, or reads another period's column. No Biogeme can copy an ordered model.
        return built if isinstance(built, OrderedBase) else built.deep_flat_copy()

    def kernel(tag):
        factors = [factor(tag) for _ in range(rng.integers(1, 3))]
        product = (
            ex.MultipleProduct(factors)
            if rng.integers(2)
            else math.prod(factors[1:], start=factors[0])
        )
        return ex.PanelLikelihoodTrajectory(product) if panel else product

    def integrated(inner):
        if mixing in ('quadrature', 'both'):
            # The factor makes sure that the variable occurs.
            inner = inner * (1 + 0.01 * ex.sin(ex.RandomVariable('omega')))
            inner = ex.IntegrateNormal(inner, 'omega', 5)
        return (
            ex.MonteCarlo(inner * (1 + 0.01 * ex.sin(first)))
            if mixing in ('draws', 'both')
            else inner
        )

    share = rng.choice(
        [beta('share', 0.5, 0, 1), models.logit({0: beta('m') * INCOME, 1: 0}, None, 0)]
    )
    return ex.log(
        [
            lambda: integrated(kernel('')),
            lambda: integrated(share * kernel('a') + (1 - share) * kernel('b')),
            lambda: share * integrated(kernel('a')) + (1 - share) * integrated(kernel('b')),
        ][rng.choice([0, 0, 1, 2])]()
    )


def normal_time(start=1.0, lower=None, kind='NORMAL_HALTON2'):
    return utilities(beta('b_time') + beta('s_time', start, lower) * Draws('xi', kind))


def panel_model(frame, linear=None, draws=50, **options):
    formula = log(MonteCarlo(trajectory(linear or normal_time())))
    model = logit_model(frame, formula, number_of_draws=draws, **options)
    model.database.panel_column = 'person'
    return model


def short_panel(rows=120):
    return trips(rows, spread=1).groupby('person').head(3)


VALUES = {'b_time': -1.1, 'b_cost': -0.7, 'asc2': 0.3, 'asc3': 0.6, 's_time': 0.8}


def forecast(frame=None, mixed=False, **options):
    time = beta('b_time') + beta('s_time', 1) * Draws('xi', 'NORMAL') if mixed else None
    linear, mean = utilities(time), MonteCarlo if mixed else (lambda x: x)
    formulas = {'person': Variable('person'), 'one': ex.Numeric(1)}
    for mode in MODES:
        share = formulas[f'share {mode}'] = mean(models.logit(linear, availabilities(), mode))
        formulas[f'elasticity {mode}'] = Derive(share, 'time2') / share * Variable('time2')
    formulas['value of time'] = mean(Derive(linear[1], 'time1') / Derive(linear[1], 'cost1'))
    formulas['curvature'] = Derive(Derive(formulas['share 1'], 'cost1'), 'cost1')
    frame = trips(300).drop(columns='choice') if frame is None else frame
    return quiet_model(database_of(frame), formulas, number_of_draws=20, **options)


def bootstrapped(model, **options):
    return model.estimate(run_bootstrap=True, algorithm=StarNewton(**options))


def catalog_model(weight=None, **options):
    linear = utilities()
    linear[2] += Catalog.from_dict(
        'senior', {'no': 0, 'yes': beta('b_senior') * Variable('senior')}
    )
    income = {
        'plain': beta('b_income') * Variable('income'),
        'log': beta('b_log') * log(Variable('income')),
    }
    linear[3] += Catalog.from_dict('income', income)
    return logit_model(formula=loglogit(linear), weight=weight, **options)


def interrupt_at(monkeypatch, iteration):
    step, taken = States.trial, []

    def stepped(self, state, *rest):
        taken.append(state)
        if len(taken) == iteration:
            raise KeyboardInterrupt
        return step(self, state, *rest)

    monkeypatch.setattr(States, 'trial', stepped)


def sharp_panel(kind, extra=0, **options):
    """Forty persons with 30 choices each, and two random tastes."""
    rng, person = np.random.default_rng(0), np.arange(1200) // 30
    frame, tastes = trips(1200), -1 + 1.5 * rng.standard_normal((2, 40))[:, person, None]
    times, costs = (frame[[f'{x}{j}' for j in (1, 2, 3)]].to_numpy() for x in ('time', 'cost'))
    truth = times * tastes[0] + costs * tastes[1] + rng.gumbel(size=times.shape)
    frame = frame.assign(person=person, av2=1, av3=1, choice=truth.argmax(axis=1) + 1)
    frame['year'] = rng.integers(2005, 2020, 1200)
    time = beta('b_time') + beta('s_time', 1) * Draws('xi', 'NORMAL_HALTON2')
    cost = beta('b_cost', -1) + beta('s_cost', 1) * Draws('eta', 'NORMAL_HALTON3')
    cost = {'heavy tail': -exp(cost), 'kink': ex.BinaryMin(0, cost)}.get(kind, cost)
    linear = utilities(time, cost)
    likelihood = MonteCarlo(trajectory(linear | {1: linear[1] + extra}))
    if kind == 'classes':
        likelihood = 0.9 * likelihood + 0.1 * MonteCarlo(trajectory(utilities(time, 0)))
    options = {'number_of_draws': 4000} | options
    return logit_model(frame, log(likelihood), panel=True, **options)


def bayesian(frame=None, formula=None, **options):
    sizes = {'chains': 2, 'warmup': 100, 'bayesian_draws': 300, 'generate_netcdf': False}
    # ArviZ has no LOO if some row has only one alternative.
    frame = trips(300).assign(av2=1) if frame is None else frame
    return logit_model(frame, formula, **(sizes | options))


def bayesian_panel(**options):
    time = beta('b_time') + beta('s_time', 1, 0) * Draws('xi', 'NORMAL')
    cost = beta('b_cost') + beta('s_cost', 1, 0) * Draws('eta', 'NORMAL')
    linear = utilities(*map(ex.DistributedParameter, ('time', 'cost'), (time, cost)))
    return bayesian(trips(150, spread=1), loglogit(linear), panel=True, **options)
