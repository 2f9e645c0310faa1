"""Models of the London trips."""

from collections.abc import Callable
from typing import Any

import lpmc
import mnl_m
import mnl_s
import numpy as np
import pandas as pd
from biogeme import models
from biogeme.catalog import Catalog
from biogeme.database import Database
from biogeme.expressions import (
    Beta,
    Draws,
    Expression,
    MonteCarlo,
    PanelLikelihoodTrajectory,
    Variable,
    log,
)
from biogeme.nests import (
    NestsForCrossNestedLogit,
    NestsForNestedLogit,
    OneNestForCrossNestedLogit,
    OneNestForNestedLogit,
)

from cases.base import Case, beta

MODES = [1, 2, 3, 4]


def london() -> Database:
    return Database('lpmc', lpmc.load())


def london_times(factor: int) -> Database:
    rng, trips = np.random.default_rng(0), lpmc.load()[lpmc.COLUMNS].astype(float)
    frame = trips.take(rng.integers(len(trips), size=factor * len(trips)))
    frame.index = pd.RangeIndex(len(frame))
    for name in [name for name in frame if name.startswith('dur_') or name == 'distance']:
        frame.loc[:, name] *= np.exp(0.03 * rng.standard_normal(len(frame)))
    return Database(f'lpmc x{factor}', frame)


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


def mixed(panel: bool = False, draws: int = 100, random: int = 3) -> Case:
    utilities = mnl_s.utilities()
    times = (1, 'dur_walking', 2), (3, 'dur_pt_bus', 3), (4, 'dur_driving', 5)
    for mode, time, base in times[:random]:
        spread = Beta(f's_{time}', 1, None, None, 0)
        utilities[mode] += spread * Draws(f'xi_{time}', f'NORMAL_HALTON{base}') * Variable(time)
    probability = models.logit(utilities, None, lpmc.travel_mode)
    frame = lpmc.load()
    frame['person'] = frame['household_id'] * 100 + frame['person_n']
    database = Database('lpmc', frame.sort_values('person', kind='stable') if panel else frame)
    if panel:
        database.panel('person')
        probability = PanelLikelihoodTrajectory(probability)
    return Case(database, log(MonteCarlo(probability)), {'number_of_draws': draws})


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


def wide_catalog(diverging: bool) -> Case:
    """96 models. Half have a dummy of a few rows, in which nobody cycles if it is ``diverging``."""
    case, frame = catalog(), lpmc.load()
    is_marked = np.arange(len(frame)) % 200 == 0
    frame['marked'] = 1.0 * (is_marked & ((frame['travel_mode'] != lpmc.CYCLE) | (not diverging)))
    utilities = dict(case.log_likelihood.util)
    marked = {'none': 0, 'marked': beta('b_marked') * Variable('marked')}
    utilities[lpmc.CYCLE] += Catalog.from_dict('dummy', marked)
    utilities[3] += Catalog.from_dict(
        'transit', {'none': 0, 'root': beta('b_root') * lpmc.distance_km**0.5}
    )
    return Case(Database('lpmc', frame), models.loglogit(utilities, None, lpmc.travel_mode))
