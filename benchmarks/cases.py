"""The benchmark models. Each builder returns fresh expressions and a fresh database."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.catalog import Catalog
from biogeme.data import swissmetro
from biogeme.database import Database
from biogeme.expressions import (
    Beta,
    Draws,
    Expression,
    MonteCarlo,
    PanelLikelihoodTrajectory,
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

sys.path.insert(0, str(Path(__file__).parents[1] / 'examples'))
import lpmc
import mnl_l
import mnl_m
import mnl_s
from lpmc import beta

MODES = [1, 2, 3, 4]


@dataclass(frozen=True)
class Case:
    database: Database
    log_likelihood: Expression
    #: Keywords for ``BIOGEME``, the same for every algorithm.
    options: dict[str, Any] = field(default_factory=dict)


def london() -> Database:
    return Database('lpmc', lpmc.load())


def london_times_ten() -> Database:
    rng = np.random.default_rng(0)
    trips = lpmc.load()
    frame = trips.iloc[rng.integers(len(trips), size=10 * len(trips))].reset_index(drop=True)
    for name in [name for name in frame if name.startswith('dur_') or name == 'distance']:
        frame[name] = frame[name] * np.exp(0.03 * rng.standard_normal(len(frame)))
    return Database('lpmc x10', frame)


def logit(module: Any, data: Callable[[], Database] = london) -> Case:
    return Case(data(), models.loglogit(module.utilities(), None, lpmc.travel_mode))


def nested() -> Case:
    motorised = OneNestForNestedLogit(Beta('mu', 1, 1, 10, 0), [3, 4], 'motorised')
    nests = NestsForNestedLogit(MODES, (motorised,))
    return Case(london(), models.lognested(mnl_m.utilities(), None, nests, lpmc.travel_mode))


def cross_nested() -> Case:
    motorised = OneNestForCrossNestedLogit(Beta('mu_motorised', 1, 1, 10, 0), {3: 1, 4: 0.5})
    private = OneNestForCrossNestedLogit(Beta('mu_private', 1, 1, 10, 0), {1: 1, 2: 1, 4: 0.5})
    nests = NestsForCrossNestedLogit(MODES, (motorised, private))
    return Case(london(), models.logcnl(mnl_m.utilities(), None, nests, lpmc.travel_mode))


def box_cox() -> Case:
    utilities = mnl_m.utilities()
    transformed = models.boxcox(lpmc.distance_km, Beta('lambda', 0.5, -2, 2, 0))
    utilities[lpmc.WALK] += beta('b_box_cox') * transformed
    return Case(london(), models.loglogit(utilities, None, lpmc.travel_mode))


def mixed(panel: bool = False) -> Case:
    utilities = mnl_s.utilities()
    for mode, time, base in ((1, 'dur_walking', 2), (3, 'dur_pt_bus', 3), (4, 'dur_driving', 5)):
        spread = Beta(f's_{time}', 1, None, None, 0)
        utilities[mode] += spread * Draws(f'xi_{time}', f'NORMAL_HALTON{base}') * Variable(time)
    probability = models.logit(utilities, None, lpmc.travel_mode)
    frame = lpmc.load()
    frame['person'] = frame['household_id'] * 100 + frame['person_n']
    database = Database('lpmc', frame.sort_values('person', kind='stable') if panel else frame)
    if panel:
        database.panel('person')
        probability = PanelLikelihoodTrajectory(probability)
    return Case(database, log(MonteCarlo(probability)), {'number_of_draws': 100})


def swissmetro_choice(time: Expression, cost: Expression) -> tuple[Any, ...]:
    data = swissmetro
    utilities = {
        1: beta('asc_train') + time * data.TRAIN_TT_SCALED + cost * data.TRAIN_COST_SCALED,
        2: time * data.SM_TT_SCALED + cost * data.SM_COST_SCALED,
        3: beta('asc_car') + time * data.CAR_TT_SCALED + cost * data.CAR_CO_SCALED,
    }
    return utilities, {1: data.TRAIN_AV_SP, 2: data.SM_AV, 3: data.CAR_AV_SP}, data.CHOICE


def swissmetro_logit() -> Case:
    choice = swissmetro_choice(beta('b_time'), beta('b_cost'))
    return Case(swissmetro.read_data(), models.loglogit(*choice))


def swissmetro_panel() -> Case:
    time = beta('b_time') + Beta('s_time', 1, None, None, 0) * Draws('xi_time', 'NORMAL_HALTON2')
    log_cost = beta('b_cost') + Beta('s_cost', 1, None, None, 0) * Draws(
        'xi_cost', 'NORMAL_HALTON3'
    )
    trajectory = PanelLikelihoodTrajectory(models.logit(*swissmetro_choice(time, -exp(log_cost))))
    database = swissmetro.read_data()
    database.panel('ID')
    return Case(database, log(MonteCarlo(trajectory)), {'number_of_draws': 1000})


def destinations(rows: int = 20_000, zones: int = 200, attributes: int = 10) -> Case:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, zones, attributes))
    chosen = (x @ np.linspace(-1, 1, attributes) + rng.gumbel(size=(rows, zones))).argmax(axis=1)
    names = [f'x_{zone}_{k}' for zone, k in product(range(zones), range(attributes))]
    frame = pd.DataFrame(x.reshape(rows, -1), columns=names).assign(choice=chosen)
    betas = [beta(f'b_{k}') for k in range(attributes)]
    utilities = {
        zone: sum(b * Variable(f'x_{zone}_{k}') for k, b in enumerate(betas))
        for zone in range(zones)
    }
    return Case(
        Database('destinations', frame), models.loglogit(utilities, None, Variable('choice'))
    )


def catalog() -> Case:
    """MNL-M with 4 × 3 × 2 ways to extend its utilities."""

    def extra(name: str, **terms: Expression) -> Catalog:
        options = {key: beta(f'b_{key}_{name}') * term for key, term in terms.items()}
        return Catalog.from_dict(name, {'none': 0} | options)

    utilities = mnl_m.utilities()
    km = lpmc.distance_km
    utilities[1] += extra('walk', log=lpmc.log_distance, root=km**0.5, child=lpmc.under_12)
    utilities[2] += extra('cycle', young=lpmc.under_32, log=lpmc.log_distance)
    utilities[4] += extra('drive', saturday=lpmc.saturday)
    return Case(london(), models.loglogit(utilities, None, lpmc.travel_mode))


CASES: dict[str, Callable[[], Case]] = {
    'mnl_s': partial(logit, mnl_s),
    'mnl_m': partial(logit, mnl_m),
    'mnl_l': partial(logit, mnl_l),
    'mnl_l_x10': partial(logit, mnl_l, london_times_ten),
    'nested': nested,
    'cross_nested': cross_nested,
    'box_cox': box_cox,
    'destinations': destinations,
    'mixed': mixed,
    'panel': partial(mixed, panel=True),
    'swissmetro': swissmetro_logit,
    'swissmetro_panel': swissmetro_panel,
    'bootstrap': partial(logit, mnl_s),
    'catalog': catalog,
}
