"""Models of the Swissmetro data that ships with Biogeme."""

import math
from typing import Any

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.data import swissmetro
from biogeme.database import Database
from biogeme.expressions import (
    Draws,
    Elem,
    Expression,
    MonteCarlo,
    MultipleSum,
    NormalCdf,
    PanelLikelihoodTrajectory,
    Variable,
    exp,
    log,
)
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit

from cases.base import Case, beta, normal, panel_of

TASKS = 9


def swissmetro_choice(time: Any, cost: Any, suffix: str = '', car: Any = 0) -> tuple[Any, ...]:
    """The utilities, the availabilities and the choice, from the columns with this suffix."""

    def x(name: str) -> Variable:
        return Variable(name + suffix)

    utilities = {
        1: beta('asc_train') + time * x('TRAIN_TT_SCALED') + cost * x('TRAIN_COST_SCALED'),
        2: time * x('SM_TT_SCALED') + cost * x('SM_COST_SCALED'),
        3: beta('asc_car') + car + time * x('CAR_TT_SCALED') + cost * x('CAR_CO_SCALED'),
    }
    return utilities, {1: x('TRAIN_AV_SP'), 2: x('SM_AV'), 3: x('CAR_AV_SP')}, x('CHOICE')


def _frame() -> pd.DataFrame:
    return swissmetro.read_data().dataframe


def _mixed_panel(frame: pd.DataFrame, probability: Expression, draws: int) -> Case:
    likelihood = MonteCarlo(PanelLikelihoodTrajectory(probability))
    return Case(panel_of(frame), log(likelihood), {'number_of_draws': draws})


def logit() -> Case:
    choice = swissmetro_choice(beta('b_time'), beta('b_cost'))
    return Case(swissmetro.read_data(), models.loglogit(*choice))


def panel() -> Case:
    choice = swissmetro_choice(normal('time', 2), -exp(normal('cost', 3)))
    return _mixed_panel(_frame(), models.logit(*choice), 1000)


def one_variable_panel() -> Case:
    """Nine choices say much about a person's value of time, so the integrand is sharp."""
    choice = swissmetro_choice(normal('time', 2), beta('b_cost'))
    return _mixed_panel(_frame(), models.logit(*choice), 10_000)


def nested_panel() -> Case:
    utilities, available, choice = swissmetro_choice(normal('time', 2), normal('cost', 3))
    nests = NestsForNestedLogit([1, 2, 3], (OneNestForNestedLogit(beta('mu', 1, 1, 10), [1, 3]),))
    return _mixed_panel(_frame(), models.nested(utilities, available, nests, choice), 500)


def wide_panel(tasks: int = TASKS) -> Case:
    """One row for each person, and a product over the tasks. Beyond nine, they repeat."""
    frame = _frame()
    by_task = [frame.groupby('ID').nth(task).set_index('ID') for task in range(TASKS)]
    frame = pd.concat([by_task[t % TASKS].add_suffix(f'_{t}') for t in range(tasks)], axis=1)
    time, cost = normal('time', 2), normal('cost', 3)
    factors = [models.logit(*swissmetro_choice(time, cost, f'_{t}')) for t in range(tasks)]
    likelihood = MonteCarlo(math.prod(factors[1:], start=factors[0]))
    database = Database('wide', frame.reset_index(drop=True))
    return Case(database, log(likelihood), {'number_of_draws': 500})


def hybrid_panel(indicators: int = 3) -> Case:
    """A liking for cars enters nine choices, and simulated five-point answers, counted once."""
    frame, rng = _frame(), np.random.default_rng(0)
    share = (frame['CHOICE'] == 3).groupby(frame['ID']).mean()
    frame['first'] = frame.groupby('ID').cumcount() == 0
    liking = beta('b_male') * Variable('MALE') + beta('b_pass') * Variable('GA')
    liking += Draws('liking', 'NORMAL_HALTON2')
    car = beta('effect', 1) * liking
    probability = models.logit(*swissmetro_choice(beta('b_time'), beta('b_cost'), car=car))
    for k in range(indicators):
        score = 3 * (share - share.mean()) + rng.normal(size=len(share))
        answers = pd.Series(np.digitize(score, [-1.5, -0.5, 0.5, 1.5]), share.index)
        frame[f'answer{k}'] = frame['ID'].map(answers)
        cuts = (beta(f'cut{k}_{i}', i - 1.5) - beta(f'loading{k}', 1) * liking for i in range(4))
        below = [0, *map(NormalCdf, cuts), 1]
        answer = Elem({i: below[i + 1] - below[i] for i in range(5)}, Variable(f'answer{k}'))
        probability *= Elem({0: 1, 1: answer}, Variable('first'))
    return _mixed_panel(frame, probability, 200)


def three_classes() -> Case:
    """It has many optima, and starts at 0 as most scripts do."""
    male = Variable('MALE')
    member = {0: 0} | {c: beta(f'class{c}') + beta(f'male{c}') * male for c in (1, 2)}
    classes = []
    for c in member:
        car = beta(f'car{c}') if c else 0
        choice = models.logit(*swissmetro_choice(beta(f'time{c}'), beta(f'cost{c}'), car=car))
        classes.append(models.logit(member, None, c) * PanelLikelihoodTrajectory(choice))
    return Case(panel_of(_frame()), log(MultipleSum(classes)))
