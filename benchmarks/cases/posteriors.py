"""Models for Bayesian estimation. Their formulas are log probabilities of one row."""

from collections.abc import Callable
from typing import Any

from biogeme import models
from biogeme.data import swissmetro
from biogeme.database import Database
from biogeme.expressions import DistributedParameter, Draws, Expression
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit

from cases import CASES
from cases.base import Case, beta

AVAILABLE = {1: swissmetro.TRAIN_AV_SP, 2: swissmetro.SM_AV, 3: swissmetro.CAR_AV_SP}


def commuters() -> Database:
    database = swissmetro.read_data()
    database.remove((swissmetro.PURPOSE != 1) * (swissmetro.PURPOSE != 3))
    return database


def normal(name: str) -> Expression:
    spread = beta(f'{name}_sd', 1, 1e-5) * Draws(f'{name}_draw', 'NORMAL')
    return DistributedParameter(f'{name}_own', beta(name) + spread)


def _utilities(time: Any, train: Any, car: Any) -> dict[int, Expression]:
    cost, data = beta('cost'), swissmetro
    return {
        1: train + time * data.TRAIN_TT_SCALED + cost * data.TRAIN_COST_SCALED,
        2: time * data.SM_TT_SCALED + cost * data.SM_COST_SCALED,
        3: car + time * data.CAR_TT_SCALED + cost * data.CAR_CO_SCALED,
    }


def logit() -> Case:
    utilities = _utilities(*map(beta, ('time', 'train', 'car')))
    return Case(commuters(), models.loglogit(utilities, AVAILABLE, swissmetro.CHOICE))


def nested() -> Case:
    utilities = _utilities(*map(beta, ('time', 'train', 'car')))
    nests = NestsForNestedLogit([1, 2, 3], (OneNestForNestedLogit(beta('mu', 1, 1, 3), [1, 3]),))
    return Case(commuters(), models.lognested(utilities, AVAILABLE, nests, swissmetro.CHOICE))


def panel() -> Case:
    database, utilities = commuters(), _utilities(*map(normal, ('time', 'train', 'car')))
    database.panel('ID')
    formula = models.loglogit(utilities, AVAILABLE, swissmetro.CHOICE)
    return Case(database, formula, {'warmup': 500, 'bayesian_draws': 500})


POSTERIORS: dict[str, Callable[[], Case]] = {
    'logit': logit,
    'nested': nested,
    'panel': panel,
    'mnl_m': CASES['mnl_m'],
}
