"""Models on hostile data, each with a clean twin that has the same likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.biogeme import BIOGEME
from biogeme.expressions import (
    Elem,
    Expression,
    MonteCarlo,
    MultipleSum,
    PanelLikelihoodTrajectory,
    Variable,
    exp,
    log,
)
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit

from cases.base import beta, normal, quiet_model
from cases.families import (
    CHOICE,
    MODES,
    SENIOR,
    Utilities,
    availabilities,
    database_of,
    logit,
    loglogit,
    trajectory,
    trips,
    utilities,
)

#: Builds utilities with these coefficients of time and cost, and the terms under test.
Build = Callable[..., Utilities]
MIDDLE_YEAR = 2013.5


def nested(chosen: Utilities) -> Expression:
    nests = (OneNestForNestedLogit(beta('mu', 1, 1, 10), [2, 3]), OneNestForNestedLogit(1.0, [1]))
    return models.lognested(
        chosen, availabilities(), NestsForNestedLogit(list(MODES), nests), CHOICE
    )


def _scaled(build: Build) -> Expression:
    scale = 1 + (beta('scale', 1, 0.05, 20) - 1) * SENIOR
    return loglogit({mode: scale * value for mode, value in build().items()})


def _hand_written(build: Build) -> Expression:
    linear, available = build(), availabilities()
    return Elem(linear, CHOICE) - log(MultipleSum([available[m] * exp(linear[m]) for m in MODES]))


def _classes(build: Build) -> Expression:
    share = 1 / (1 + exp(beta('class_asc')))
    first, second = (trajectory(build(cost=beta(f'b_cost{c}', -c))) for c in (1, 3))
    return log(share * first + (1 - share) * second)


def _nested_panel(build: Build) -> Expression:
    kernel = exp(nested(build(normal('time', 2)))).deep_flat_copy()
    return log(MonteCarlo(PanelLikelihoodTrajectory(kernel)))


@dataclass(frozen=True)
class Structure:
    formula: Callable[[Build], Expression]
    truth: dict[str, Any] = field(default_factory=dict)
    panel: bool = False


_SPREAD = {'spread': 0.9}
STRUCTURES = {
    'logit': Structure(lambda build: loglogit(build())),
    'nested': Structure(lambda build: nested(build()), {'nest': 1.5}),
    'scaled': Structure(_scaled),
    'hand_written': Structure(_hand_written),
    'mixed': Structure(lambda build: log(MonteCarlo(logit(build(normal('time', 2))))), _SPREAD),
    'panel': Structure(lambda b: log(MonteCarlo(trajectory(b(normal('time', 2))))), _SPREAD, True),
    'nested_panel': Structure(_nested_panel, _SPREAD | {'nest': 1.5}, True),
    'latent_class_panel': Structure(_classes, {'classes': True}, True),
}
HOSTILITIES = ('units', 'offset', 'no_path', 'same_in_all', 'collinear', 'calendar')


@dataclass(frozen=True)
class Twins:
    """``hostility`` changes the waiting times, or adds terms. A seed of 1 mod 3 has weights."""

    structure: str
    hostility: str
    seed: int
    rows: int = 1000

    @property
    def is_possible(self) -> bool:
        # A formula that takes no differences overflows at the estimates.
        return self.structure != 'hand_written' or self.hostility not in ('offset', 'calendar')

    @property
    def unidentified(self) -> set[str]:
        names = {'same_in_all': {'b_age'}, 'collinear': {'b_wait', 'b_twin'}}
        return names.get(self.hostility, set())

    @property
    def _unit(self) -> float:
        return 10.0 ** (-9, -4, 5, 9)[self.seed % 4] if self.hostility == 'units' else 1.0

    def _frame(self, hostile: bool) -> pd.DataFrame:
        rng = np.random.default_rng([self.seed, 1])
        frame = trips(self.rows, self.seed, **STRUCTURES[self.structure].truth)
        frame['age'] = rng.integers(18, 80, self.rows)
        frame['year'] = rng.integers(2012, 2016, self.rows) - (0 if hostile else MIDDLE_YEAR)
        frame['w'] = (10.0 ** (self.seed % 4) * rng.lognormal(0, 0.7, self.rows))[
            frame['person'].astype(int)
        ]
        departure = 1.7e9 + rng.integers(10**6, size=self.rows)
        for mode in MODES:
            wait = np.round(60 * rng.lognormal(0, 0.6, self.rows))
            if hostile and self.hostility == 'no_path':
                wait = np.where(frame[f'av{mode}'], wait, (1e10, 1e20, -3.4e38)[self.seed % 3])
            if hostile:
                wait = wait * self._unit + departure * (self.hostility == 'offset')
            frame[f'wait{mode}'] = wait
        return frame

    def model(self, hostile: bool = True, **options: Any) -> BIOGEME:
        def build(time: Any = None, cost: Any = None) -> Utilities:
            result = utilities(time, cost)
            for mode in MODES:
                result[mode] += beta('b_wait') * Variable(f'wait{mode}')
                if hostile and self.hostility == 'same_in_all':
                    result[mode] += beta('b_age') * Variable('age')
                if hostile and self.hostility == 'collinear':
                    result[mode] += beta('b_twin') * Variable(f'wait{mode}') / 60
            if self.hostility == 'calendar':
                year = Variable('year')
                result[1] += beta('b_year') * year + beta('b_square') * year**2
            return result

        structure = STRUCTURES[self.structure]
        formulas = {'log_like': structure.formula(build)}
        if self.seed % 3 == 1:
            formulas['weight'] = Variable('w')
        database = database_of(self._frame(hostile), structure.panel)
        return quiet_model(database, formulas, **({'number_of_draws': 30} | options))

    def clean_estimates(self, hostile: dict[str, float]) -> dict[str, float]:
        clean = {name: value for name, value in hostile.items() if name not in ('b_age', 'b_twin')}
        clean['b_wait'] = hostile['b_wait'] * self._unit + hostile.get('b_twin', 0) / 60
        if self.hostility == 'calendar':
            constant = (hostile['b_year'] + hostile['b_square'] * MIDDLE_YEAR) * MIDDLE_YEAR
            clean['b_year'] += 2 * MIDDLE_YEAR * hostile['b_square']
            clean |= {name: hostile[name] - constant for name in ('asc2', 'asc3')}
        return clean

    def clean_errors(self, hostile: dict[str, float]) -> dict[str, float]:
        """Those that carry over."""
        moved = {'asc2', 'asc3', 'b_year'} if self.hostility == 'calendar' else self.unidentified
        errors = hostile | {'b_wait': hostile['b_wait'] * self._unit}
        return {name: error for name, error in errors.items() if name not in moved}
