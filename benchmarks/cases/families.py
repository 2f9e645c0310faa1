"""Seeded random models of many families, with data simulated to suit each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import (
    Beta,
    Draws,
    Elem,
    Expression,
    IntegrateNormal,
    LinearTermTuple,
    LinearUtility,
    MonteCarlo,
    MultipleSum,
    NormalCdf,
    OrderedLogLogit,
    OrderedLogProbit,
    PanelLikelihoodTrajectory,
    RandomVariable,
    Variable,
    exp,
    log,
)
from biogeme.nests import (
    NestsForCrossNestedLogit,
    NestsForNestedLogit,
    OneNestForCrossNestedLogit,
    OneNestForNestedLogit,
)

from cases.base import beta, quiet_model

MODES = (1, 2, 3)
CHOICE, SENIOR, INCOME = Variable('choice'), Variable('senior'), Variable('income')
Utilities = dict[int, Expression]


def trips(
    rows: int = 1000, seed: int = 0, spread: float = 0, nest: float = 0, classes: bool = False
) -> pd.DataFrame:
    """Choices among three modes, by persons with 1 to about 8 trips.

    ``spread`` varies the value of time by person, ``nest`` correlates modes 2 and 3, and
    ``classes`` makes some persons far more sensitive to cost.
    """
    rng = np.random.default_rng(seed)
    person = np.cumsum(rng.random(rows) < 0.3).clip(max=rows - 1)
    frame = pd.DataFrame({'person': person})
    frame['senior'] = (rng.random(rows) < 0.3)[person].astype(float)
    frame['income'] = rng.lognormal(0, 0.4, rows)[person]
    frame['w'] = rng.uniform(0.5, 2, rows)[person]
    b_time = -1.2 + spread * rng.standard_normal(rows)[person]
    b_cost = -0.8 - 2.2 * classes * (rng.random(rows) < 0.4)[person]
    shared = nest * rng.standard_normal(rows)
    utilities = []
    for mode in MODES:
        time = frame[f'time{mode}'] = rng.lognormal(0, 0.6, rows)
        cost = frame[f'cost{mode}'] = rng.lognormal(0, 0.6, rows)
        available = frame[f'av{mode}'] = (rng.random(rows) < 0.85) | (mode == 1)
        taste = (mode > 1) * (0.2 * mode + 0.5 * frame['senior'] + shared)
        utility = taste + b_time * time + b_cost * cost + rng.gumbel(size=rows)
        utilities.append(np.where(available, utility, -np.inf))
    frame['choice'] = np.argmax(utilities, axis=0) + 1
    opinion = 0.8 * frame['time1'] - 0.5 * frame['senior'] + rng.logistic(size=rows)
    frame['rating'] = np.digitize(opinion, [0, 1.5]) + 1
    return frame.astype(float)


def availabilities() -> Utilities:
    return {mode: Variable(f'av{mode}') for mode in MODES}


def utilities(time: Any = None, cost: Any = None, tag: str = '') -> Utilities:
    time = beta(f'b_time{tag}') if time is None else time
    cost = beta(f'b_cost{tag}') if cost is None else cost
    result = {m: time * Variable(f'time{m}') + cost * Variable(f'cost{m}') for m in MODES}
    for mode in MODES[1:]:
        result[mode] = beta(f'asc{mode}') + result[mode]
    return result


def loglogit(chosen: Utilities) -> Expression:
    return models.loglogit(chosen, availabilities(), CHOICE)


def logit(chosen: Utilities) -> Expression:
    return models.logit(chosen, availabilities(), CHOICE)


def varied_utilities(rng: np.random.Generator) -> Utilities:
    """Linear utilities, written in one of the many ways that Biogeme allows."""
    time, cost = beta('b_time'), beta('b_cost', 0, None, rng.choice([None, 0, -0.9]))
    cost.init_value = cost.upper_bound or 0
    result = {}
    for mode in MODES:
        t, c = Variable(f'time{mode}'), Variable(f'cost{mode}')
        own = beta(f'b_time{mode}')
        result[mode] = [
            time * t + cost * c,
            LinearUtility([LinearTermTuple(time, t), LinearTermTuple(cost, c)]),
            MultipleSum([t * own, c * cost / INCOME]),
            (time + beta('b_time_senior') * SENIOR) * t - (-cost) * c,
            Elem({0: time * t, 1: own * t}, SENIOR) + cost * log(c),
            (time * t * 60 + cost * (c * 60)) / 60 + Beta('fixed', 0.3, None, None, 1) * (t > 1),
        ][rng.integers(6)]
        if mode > 1:
            result[mode] += beta(f'asc{mode}') + int(rng.integers(2)) * 0.1
    return result


def _nested(rng: np.random.Generator) -> Expression:
    nest = OneNestForNestedLogit(beta('mu', 1, 1, 10), [2, 3])
    nests = NestsForNestedLogit(list(MODES), (nest, OneNestForNestedLogit(1.0, [1])))
    # Up to 3.3.4, an empty nest makes Biogeme's own likelihood NaN.
    available = availabilities() | {2: 1}
    return models.lognested(varied_utilities(rng), available, nests, CHOICE)


def _cross_nested(rng: np.random.Generator) -> Expression:
    alpha = beta('alpha', 0.5, 0.05, 0.95) if rng.integers(2) else 0.5
    first = OneNestForCrossNestedLogit(beta('mu_a', 1.2, 1, 5), {1: 1, 2: alpha})
    second = OneNestForCrossNestedLogit(beta('mu_b', 1.2, 1, 5), {2: 1 - alpha, 3: 1})
    nests = NestsForCrossNestedLogit(list(MODES), (first, second))
    # All available: up to 3.3.4, an empty nest makes Biogeme's own likelihood NaN.
    return models.logcnl(utilities(), None, nests, CHOICE)


def _with_time_as(transform: Callable[[Variable], Expression]) -> Expression:
    plain = utilities(time=0)
    return loglogit({mode: plain[mode] + transform(Variable(f'time{mode}')) for mode in MODES})


def _box_cox(rng: np.random.Generator) -> Expression:
    power = beta('lambda', float(rng.choice([0.5, 1.0])), -3, 3)
    return _with_time_as(lambda time: beta('b_time') * models.boxcox(time, power))


def _piecewise(_: np.random.Generator) -> Expression:
    slopes = [beta(f'b_time_{piece}') for piece in range(3)]
    return _with_time_as(lambda time: models.piecewise_formula(time, [0, 0.7, 1.5, None], slopes))


def _scaled(rng: np.random.Generator) -> Expression:
    scale = 1 + (beta('scale', 1, 0.05, 20) - 1) * SENIOR
    return loglogit({mode: scale * value for mode, value in varied_utilities(rng).items()})


def _willingness_to_pay(_: np.random.Generator) -> Expression:
    scale = beta('scale', 1)
    return loglogit({mode: scale * value for mode, value in utilities(cost=-1).items()})


def _classes(kernel: Callable[[Utilities], Expression], time: Any = None) -> Expression:
    membership = {0: beta('class_asc') + beta('class_senior') * SENIOR, 1: 0}
    costs = beta('b_cost_a', -0.5), beta('b_cost_b', -2)
    parts = [models.logit(membership, None, c) * kernel(utilities(time, costs[c])) for c in (0, 1)]
    return parts[0] + parts[1]


def _ordered(rng: np.random.Generator) -> Expression:
    index = beta('b_time') * Variable('time1') + beta('b_senior') * SENIOR
    kind = OrderedLogLogit if rng.integers(2) else OrderedLogProbit
    return kind(index, [beta('tau1', -1), beta('tau2', 1)], Variable('rating'), [1, 2, 3])


def _probit(_: np.random.Generator) -> Expression:
    linear = utilities()
    return log(NormalCdf((2 * (CHOICE == 1) - 1) * (linear[1] - linear[2])))


def _hand_written(rng: np.random.Generator) -> Expression:
    linear, available = varied_utilities(rng), availabilities()
    return Elem(linear, CHOICE) - log(MultipleSum([available[m] * exp(linear[m]) for m in MODES]))


def _normal(name: str, kind: str = 'NORMAL_HALTON2') -> Expression:
    return beta(f'b_{name}') + beta(f's_{name}', 1) * Draws(f'xi_{name}', kind)


def random_utilities(rng: np.random.Generator, style: int | None = None) -> Utilities:
    """Utilities with one of the usual kinds of random coefficient."""
    style = int(rng.integers(RANDOM_STYLES)) if style is None else style
    time, other = _normal('time'), Draws('xi_other', 'NORMAL_HALTON3')
    if style == 1:  # Lognormal, shifted by a covariate.
        return utilities(-exp(time + beta('b_time_senior') * SENIOR))
    if style == 2:  # Uniform.
        return utilities(_normal('time', 'UNIFORMSYM_HALTON2'))
    if style == 3:  # Triangular.
        triangular = Draws('u1', 'UNIFORM_HALTON2') + Draws('u2', 'UNIFORM_HALTON3') - 1
        return utilities(beta('b_time') + beta('s_time', 1) * triangular)
    if style == 4:  # An error component.
        shared = beta('s_shared', 1) * other
        return {m: value + shared if m > 1 else value for m, value in utilities(time).items()}
    if style == 5:  # Correlated.
        cost = beta('s_both') * Draws('xi_time', 'NORMAL_HALTON2') + beta('s_cost', 1) * other
        return utilities(time, beta('b_cost') + cost)
    if style == 6:  # Willingness-to-pay space.
        scale = exp(beta('scale') + beta('s_scale', 0.5) * other)
        return {mode: scale * value for mode, value in utilities(time, -1).items()}
    return utilities(time + beta('b_time_income') * INCOME)


RANDOM_STYLES = 7


def trajectory_of(kernel: Expression) -> Expression:
    # Biogeme 3.3.2 renames a Variable object once for each use of it, and so loses its column.
    return PanelLikelihoodTrajectory(kernel.deep_flat_copy())


def trajectory(chosen: Utilities) -> Expression:
    return trajectory_of(logit(chosen))


def _integrated(_: np.random.Generator) -> Expression:
    time = beta('b_time') + beta('s_time', 1) * RandomVariable('omega')
    return log(IntegrateNormal(logit(utilities(time)), 'omega'))


def _hybrid(_: np.random.Generator) -> Expression:
    attitude = beta('b_attitude') * SENIOR + Draws('xi_attitude', 'NORMAL_HALTON2')
    answer = NormalCdf((2 * (Variable('rating') > 1) - 1) * (beta('tau') + 0.5 * attitude))
    return log(MonteCarlo(answer * logit(utilities(beta('b_time') + beta('s_time', 1) * attitude))))


@dataclass(frozen=True)
class Family:
    formula: Callable[[np.random.Generator], Expression]
    #: The evaluation path that should run.
    path: str
    truth: dict[str, Any] = field(default_factory=dict)
    panel: bool = False


_LOGIT, _ENGINE = 'logit kernel', 'vector engine'
_SPREAD = {'spread': 0.9}
FAMILIES = {
    'logit': Family(lambda rng: loglogit(varied_utilities(rng)), _LOGIT),
    'piecewise': Family(_piecewise, _LOGIT),
    'nested': Family(_nested, _ENGINE, {'nest': 1.5}),
    'cross_nested': Family(_cross_nested, _ENGINE, {'nest': 1.5}),
    'box_cox': Family(_box_cox, _ENGINE),
    'scaled': Family(_scaled, _ENGINE),
    'willingness_to_pay': Family(_willingness_to_pay, _ENGINE),
    'latent_class': Family(lambda _: log(_classes(logit)), _ENGINE, {'classes': True}),
    'ordered': Family(_ordered, _ENGINE),
    'probit': Family(_probit, _ENGINE),
    'hand_written': Family(_hand_written, _ENGINE),
    'integrated': Family(_integrated, _ENGINE, _SPREAD),
    'hybrid': Family(_hybrid, _ENGINE, _SPREAD),
    'mixed': Family(lambda rng: log(MonteCarlo(logit(random_utilities(rng)))), _ENGINE, _SPREAD),
    'panel': Family(
        lambda rng: log(MonteCarlo(trajectory(random_utilities(rng)))), _ENGINE, _SPREAD, True
    ),
    'latent_class_panel': Family(
        lambda _: log(_classes(trajectory)), _ENGINE, {'classes': True}, True
    ),
    'mixed_latent_class_panel': Family(
        lambda _: log(MonteCarlo(_classes(trajectory, _normal('time')))),
        _ENGINE,
        _SPREAD | {'classes': True},
        True,
    ),
}


def database_of(frame: pd.DataFrame, panel: bool = False) -> Database:
    database = Database('trips', frame)
    if panel:
        database.panel('person')
    return database


def random_model(family: str, seed: int, rows: int = 1000, **options: Any) -> BIOGEME:
    """The same arguments give an equal model, made of new objects. Odd seeds have weights."""
    chosen = FAMILIES[family]
    frame = trips(rows, seed, **chosen.truth)
    if chosen.panel:
        # Biogeme copies the formula for each period of the longest history.
        frame = frame.groupby('person').head(4)
    formulas = {'log_like': chosen.formula(np.random.default_rng(seed))}
    if seed % 2:
        formulas['weight'] = Variable('w')
    options = {'number_of_draws': 30} | options
    return quiet_model(database_of(frame, chosen.panel), formulas, **options)
