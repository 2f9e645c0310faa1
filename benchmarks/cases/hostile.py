"""Models on hostile data, each with a clean twin that has the same likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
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
    trajectory_of,
    trips,
    utilities,
)

MIDDLE_YEAR = 2013.5


@dataclass(frozen=True)
class Terms:
    #: Builds utilities with these coefficients of time and cost, and the terms under test.
    utilities: Callable[..., Utilities]
    available: Utilities

    def logit(self, *coefficients: Any) -> Expression:
        return models.logit(self.utilities(*coefficients), self.available, CHOICE)

    def trajectory(self, *coefficients: Any) -> Expression:
        return trajectory_of(self.logit(*coefficients))


def nested(chosen: Utilities, available: Utilities | None = None) -> Expression:
    nests = (OneNestForNestedLogit(beta('mu', 1, 1, 10), [2, 3]), OneNestForNestedLogit(1.0, [1]))
    return models.lognested(
        chosen, available or availabilities(), NestsForNestedLogit(list(MODES), nests), CHOICE
    )


def _scaled(terms: Terms) -> Expression:
    scale = 1 + (beta('scale', 1, 0.05, 20) - 1) * SENIOR
    scaled = {mode: scale * value for mode, value in terms.utilities().items()}
    return models.loglogit(scaled, terms.available, CHOICE)


def _hand_written(terms: Terms) -> Expression:
    linear, available = terms.utilities(), terms.available
    return Elem(linear, CHOICE) - log(MultipleSum([available[m] * exp(linear[m]) for m in MODES]))


def _classes(terms: Terms) -> Expression:
    share = 1 / (1 + exp(beta('class_asc')))
    first, second = (terms.trajectory(None, beta(f'b_cost{c}', -c)) for c in (1, 3))
    return log(share * first + (1 - share) * second)


def _nested_panel(terms: Terms) -> Expression:
    kernel = exp(nested(terms.utilities(normal('time', 2)), terms.available))
    return log(MonteCarlo(trajectory_of(kernel)))


def _attendance(terms: Terms) -> Expression:
    """Persons may ignore time or cost, or choose at random. None do, so shares end on bounds."""
    heeds = [beta(f'heeds_{name}', 1, 0, 1) for name in ('time', 'cost', 'any')]
    total = (1 - heeds[2]) * trajectory_of(
        models.logit(dict.fromkeys(MODES, 0), terms.available, CHOICE)
    )
    for on in product((True, False), repeat=2):
        time, cost = (
            share if is_on else 1 - share for share, is_on in zip(heeds, on, strict=False)
        )
        coefficients = (
            beta(f'b_{x}', -1) * is_on for x, is_on in zip(('time', 'cost'), on, strict=True)
        )
        total += heeds[2] * time * cost * terms.trajectory(*coefficients)
    return log(total)


@dataclass(frozen=True)
class Structure:
    formula: Callable[[Terms], Expression]
    truth: dict[str, Any] = field(default_factory=dict)
    panel: bool = False


_SPREAD = {'spread': 0.9}
STRUCTURES = {
    'logit': Structure(lambda terms: log(terms.logit())),
    'nested': Structure(lambda terms: nested(terms.utilities(), terms.available), {'nest': 1.5}),
    'scaled': Structure(_scaled),
    'hand_written': Structure(_hand_written),
    'mixed': Structure(lambda terms: log(MonteCarlo(terms.logit(normal('time', 2)))), _SPREAD),
    'panel': Structure(
        lambda terms: log(MonteCarlo(terms.trajectory(normal('time', 2)))), _SPREAD, True
    ),
    'nested_panel': Structure(_nested_panel, _SPREAD | {'nest': 1.5}, True),
    'latent_class_panel': Structure(_classes, {'classes': True}, True),
    'shares_on_bounds': Structure(_attendance, {}, True),
}
HOSTILITIES = (
    'units',
    'offset',
    'no_path',
    'same_in_all',
    'collinear',
    'calendar',
    'joint_conditions',
    'two_codes',
    'masked_terms',
)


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
        return self._with_codes(frame, rng, hostile)

    def _with_codes(
        self, frame: pd.DataFrame, rng: np.random.Generator, hostile: bool
    ) -> pd.DataFrame:
        pay, wealth = np.round(rng.lognormal([[11], [12]], 0.8, (2, self.rows))) + 0.5
        frame['poor'] = (pay < 60_000) & (wealth < 200_000)
        frame['log_pay'] = np.log(pay) * (works := rng.random(self.rows) < 0.7)
        frame['told'] = wealth / 1e6 * (tells := rng.random(self.rows) < 0.8)
        frame['pay'], frame['wealth'] = pay, wealth
        if self.hostility == 'masked_terms':
            frame['pay'], frame['wealth'] = pay * works, np.where(tells, wealth, 99999)
        for mode in MODES if hostile and self.hostility == 'two_codes' else ():
            codes = (9999, 999_999, 1e20)[self.seed // 2 % 3]
            frame.loc[frame.pop(f'av{mode}') == 0, [f'time{mode}', f'cost{mode}']] = codes
        return frame.astype(float)

    def _added_term(self, hostile: bool) -> Any:
        year, pay, wealth = map(Variable, ('year', 'pay', 'wealth'))
        if self.hostility == 'calendar':
            return beta('b_year') * year + beta('b_square') * year**2
        if self.hostility == 'joint_conditions':
            first, second = pay < 60_000, wealth < 200_000
            both = first & second if self.seed % 2 else first * second
            return beta('b_poor') * (both if hostile else Variable('poor'))
        if self.hostility == 'masked_terms' and hostile:
            told = beta('b_told') * wealth * (wealth != 99999) / 1e6
            return beta('b_pay') * (pay > 0) * log(pay) + told
        if self.hostility == 'masked_terms':
            return beta('b_pay') * Variable('log_pay') + beta('b_told') * Variable('told')
        return 0

    def model(self, hostile: bool = True, **options: Any) -> BIOGEME:
        def build(time: Any = None, cost: Any = None) -> Utilities:
            result = utilities(time, cost)
            for mode in MODES:
                result[mode] += beta('b_wait') * Variable(f'wait{mode}')
                if hostile and self.hostility == 'same_in_all':
                    result[mode] += beta('b_age') * Variable('age')
                if hostile and self.hostility == 'collinear':
                    result[mode] += beta('b_twin') * Variable(f'wait{mode}') / 60
            result[1] += self._added_term(hostile)
            return result

        structure, available = STRUCTURES[self.structure], availabilities()
        if hostile and self.hostility == 'two_codes':
            available = {
                m: (Variable(f'time{m}') < 9000) & (Variable(f'cost{m}') < 9000) for m in MODES
            }
        formulas = {'log_like': structure.formula(Terms(build, available))}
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
