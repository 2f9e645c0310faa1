"""Ordinary models that are large in one respect each, on simulated data."""

from typing import Any

import numpy as np
import pandas as pd
from biogeme import expressions, models
from biogeme.database import Database
from biogeme.expressions import (
    Draws,
    Expression,
    MonteCarlo,
    MultipleSum,
    PanelLikelihoodTrajectory,
    Variable,
    exp,
    log,
)
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
from scipy.stats import norm

from cases.base import Case, beta

CHOICE = Variable('y')


def shoppers(tastes: np.ndarray, tasks: int, alternatives: int = 3) -> Database:
    """One person for each line of tastes."""
    rng, person = np.random.default_rng(0), np.repeat(np.arange(len(tastes)), tasks)
    x = rng.normal(size=(len(person), alternatives, tastes.shape[1]))
    utility = np.einsum('njk,nk->nj', x, tastes[person]) + rng.gumbel(size=x.shape[:2])
    columns = {f'x{j}_{k}': x[:, j, k] for j, k in np.ndindex(x.shape[1:])}
    database = Database('shoppers', pd.DataFrame(columns | {'ID': person, 'y': utility.argmax(1)}))
    if tasks > 1:
        database.panel('ID')
    return database


def normal_tastes(persons: int, attributes: int, random: int) -> np.ndarray:
    noise = np.random.default_rng(1).normal(size=(persons, attributes))
    return np.linspace(-1, 1, attributes) + 0.8 * noise * (np.arange(attributes) < random)


def utilities(tastes: list[Any], alternatives: int = 3) -> dict[int, Expression]:
    return {
        j: MultipleSum([taste * Variable(f'x{j}_{k}') for k, taste in enumerate(tastes)])
        for j in range(alternatives)
    }


def _history(tastes: list[Any]) -> Expression:
    return PanelLikelihoodTrajectory(models.logit(utilities(tastes), None, CHOICE))


def small_nested(rows: int = 1000) -> Case:
    """Nearly all of its time is the fixed cost of a first estimation."""
    nests = NestsForNestedLogit([0, 1, 2], (OneNestForNestedLogit(beta('mu', 1, 1), [1, 2]),))
    formula = models.lognested(utilities([beta(f'b{k}') for k in range(4)]), None, nests, CHOICE)
    return Case(shoppers(normal_tastes(rows, 4, 0), 1), formula)


def written_out_draws(draws: int = 64) -> Case:
    """A mixture as a sum over fixed nodes, as scripts write it to give packages the same draws."""
    nodes = norm.ppf((np.arange(draws) + 0.5) / draws).tolist()
    tastes = ([beta('b0') + beta('b0_sd', 0.5, 1e-5) * z, beta('b1'), beta('b2')] for z in nodes)
    formula = log(MultipleSum(list(map(_history, tastes))) / draws)
    return Case(shoppers(normal_tastes(500, 3, 1), 8), formula)


def many_classes(classes: int = 10) -> Case:
    rng = np.random.default_rng(1)
    tastes = 1.5 * rng.normal(size=(classes, 5))[rng.integers(classes, size=1500)]
    odds = [exp(beta(f'class{c}')) if c else 1 for c in range(classes)]
    terms = [odds[c] * _history([beta(f'b{k}_{c}') for k in range(5)]) for c in range(classes)]
    return Case(shoppers(tastes, 10), log(MultipleSum(terms) / MultipleSum(odds)))


def _normal_panel(tastes: np.ndarray, tasks: int) -> Case:
    coefficients = [
        beta(f'b{k}') + beta(f'b{k}_sd', 0.5) * Draws(f'z{k}', 'NORMAL_SOBOL')
        for k in range(tastes.shape[1])
    ]
    formula = log(MonteCarlo(_history(coefficients)))
    return Case(shoppers(tastes, tasks), formula, {'number_of_draws': 1024})


def many_tastes(random: int = 30) -> Case:
    return _normal_panel(0.5 * normal_tastes(500, random, random), 12)


def long_history(tasks: int = 20) -> Case:
    return _normal_panel(normal_tastes(500, 3, 3), tasks)


def many_dummies(zones: int = 1500) -> Case:
    """A constant for each zone, so that nearly all the terms of a row are 0."""
    rng, rows = np.random.default_rng(0), 40 * zones
    zone, x = rng.integers(zones, size=rows), rng.normal(size=rows)
    gain = 0.3 * rng.normal(size=zones)[zone] - 0.5 * x + rng.logistic(size=rows)
    constants = MultipleSum([beta(f'zone{k}') * (Variable('zone') == k) for k in range(zones)])
    formula = models.loglogit({0: 0, 1: beta('x') * Variable('x') + constants}, None, CHOICE)
    return Case(
        Database('zones', pd.DataFrame({'zone': zone, 'x': x, 'y': 1 * (gain > 0)})), formula
    )


def locations(places: int = 1000, rows: int = 3000) -> Case:
    """A full choice set with size terms, written with a log sum. The chosen place comes last."""
    rng = np.random.default_rng(0)
    x, size = rng.normal(size=(rows, places, 4)), rng.gamma(1, 100, (rows, places, 2))
    truth = x @ [-1, 0.5, -0.3, 0.8] + 0.6 * np.log(size @ [1, 3])
    cells, chosen = np.concatenate([x, size], -1), (truth + rng.gumbel(size=truth.shape)).argmax(1)
    cells = np.concatenate([cells, cells[np.arange(rows), chosen][:, None]], 1)
    names = [f'x{j}_{k}' for j, k in np.ndindex(cells.shape[1:])]
    *every, own = (
        linear
        + beta('size', 1) * log(Variable(f'x{j}_4') + exp(beta('second')) * Variable(f'x{j}_5'))
        for j, linear in utilities([beta(f'b{k}') for k in range(4)], places + 1).items()
    )
    database = Database('places', pd.DataFrame(cells.reshape(rows, -1), columns=names))
    return Case(database, own - expressions.WeightedLogSumExp(every, [1] * places))


def all_shares(alternatives: int) -> Case:
    """For a simulation."""
    linear = utilities([beta(f'b{k}', 0.5) for k in range(3)], alternatives)
    shares: Any = {f'share {j}': models.logit(linear, None, j) for j in linear}
    return Case(shoppers(normal_tastes(10_000, 3, 0), 1, alternatives), shares)
