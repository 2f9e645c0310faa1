"""Models of simulated choices among products and zones."""

from itertools import product

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.database import Database
from biogeme.expressions import (
    Draws,
    MonteCarlo,
    MultipleSum,
    PanelLikelihoodTrajectory,
    Variable,
    exp,
    log,
)

from cases.base import Case, beta, normal, panel_of

PRODUCTS, ATTRIBUTES = 4, 6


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


def size_terms(zones: int = 100, rows: int = 10_000) -> Case:
    rng = np.random.default_rng(1)
    minutes = rng.gamma(4, 5, (rows, zones))
    offices, schools = rng.lognormal(3, 1, zones), rng.lognormal(1, 1, zones)
    truth = -0.1 * minutes + 0.7 * np.log(offices + 3 * schools) + rng.gumbel(size=minutes.shape)
    frame = pd.DataFrame(minutes).add_prefix('minutes').assign(zone=truth.argmax(axis=1))
    utilities = {
        zone: beta('minutes') * Variable(f'minutes{zone}')
        + beta('size', 1) * log(float(offices[zone]) + exp(beta('schools')) * float(schools[zone]))
        for zone in range(zones)
    }
    return Case(Database('zones', frame), models.loglogit(utilities, None, Variable('zone')))


def rankings(persons: int = 1000, tasks: int = 8) -> pd.DataFrame:
    """The best and the worst of four products. Tastes for two attributes vary by person."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(persons * tasks, PRODUCTS, ATTRIBUTES))
    tastes = np.linspace(-1, 1, ATTRIBUTES)
    tastes = tastes + rng.normal(size=(persons, ATTRIBUTES)) * (np.arange(ATTRIBUTES) < 2)
    truth = np.einsum('njk,nk->nj', x, np.repeat(tastes, tasks, axis=0))
    order = np.argsort(-(truth + rng.gumbel(size=truth.shape)), axis=1)
    names = [f'x{j}_{k}' for j, k in product(range(PRODUCTS), range(ATTRIBUTES))]
    frame = pd.DataFrame(x.reshape(len(x), -1), columns=names)
    return frame.assign(ID=np.arange(len(x)) // tasks, best=order[:, 0], worst=order[:, -1])


def best_worst() -> Case:
    tastes = [normal('0', 2), normal('1', 3), *(beta(f'b_{k}') for k in range(2, ATTRIBUTES))]
    utilities = {
        j: MultipleSum([taste * Variable(f'x{j}_{k}') for k, taste in enumerate(tastes)])
        for j in range(PRODUCTS)
    }
    best, worst = Variable('best'), Variable('worst')
    reverse = {j: -beta('scale', 1) * utility for j, utility in utilities.items()}
    probability = models.logit(utilities, None, best)
    probability *= models.logit(reverse, {j: best != j for j in utilities}, worst)
    likelihood = MonteCarlo(PanelLikelihoodTrajectory(probability))
    return Case(panel_of(rankings()), log(likelihood), {'number_of_draws': 500})


def tastes_panel(random: int, draws: int, correlated: bool = False) -> Case:
    """500 persons make 8 choices each. The first ``random`` of 12 tastes are normal."""
    rng, (persons, tasks, attributes) = np.random.default_rng(2), (500, 8, 6 if correlated else 12)
    x = rng.normal(size=(persons * tasks, PRODUCTS, attributes))
    noise = 0.4 * rng.normal(size=(persons, attributes)) + 0.2 * correlated * rng.normal(
        size=(persons, 1)
    )
    truth = np.linspace(-1, 1, attributes) + noise * (np.arange(attributes) < random)
    truth = np.einsum('njk,nk->nj', x, np.repeat(truth, tasks, axis=0))
    names = [f'x{j}_{k}' for j, k in product(range(PRODUCTS), range(attributes))]
    frame = pd.DataFrame(x.reshape(len(x), -1), columns=names)
    frame['ID'], frame['best'] = (
        frame.index // tasks,
        (truth + rng.gumbel(size=truth.shape)).argmax(1),
    )
    kind = 'NORMAL' if correlated else 'NORMAL_SOBOL'
    tastes = [beta(f'b_{k}') for k in range(attributes)]
    for k in range(random):
        for other in range(0 if correlated else k, k + 1):
            tastes[k] += beta(f's_{k}_{other}', 0.5 * (k == other)) * Draws(f'xi_{other}', kind)
    utilities = {
        j: MultipleSum([taste * Variable(f'x{j}_{k}') for k, taste in enumerate(tastes)])
        for j in range(PRODUCTS)
    }
    likelihood = MonteCarlo(
        PanelLikelihoodTrajectory(models.logit(utilities, None, Variable('best')))
    )
    return Case(panel_of(frame), log(likelihood), {'number_of_draws': draws})


def regret() -> Case:
    utilities = {
        i: -MultipleSum(
            [
                log(1 + exp(beta(f'b_{k}') * (Variable(f'x{j}_{k}') - Variable(f'x{i}_{k}'))))
                for j, k in product(range(PRODUCTS), range(ATTRIBUTES))
                if j != i
            ]
        )
        for i in range(PRODUCTS)
    }
    database = Database('products', rankings().astype(float))
    return Case(database, models.loglogit(utilities, None, Variable('best')))


def willingness_to_pay() -> Case:
    """Its optimum is the plain logit's, in other units, at a negative ``price``."""
    frame, rng = rankings(persons=300), np.random.default_rng(1)
    for j in range(PRODUCTS):
        frame[f'price{j}'] = 5 + j + 0.5 * rng.normal(size=len(frame))
    truth = [
        1.2 * j - 0.5 * frame[f'price{j}'] + rng.gumbel(size=len(frame)) for j in range(PRODUCTS)
    ]
    frame['best'] = np.argmax(truth, axis=0)
    utilities = {
        j: beta('price') * (Variable(f'price{j}') - (beta(f'brand{j}') if j else 0))
        for j in range(PRODUCTS)
    }
    database = Database('brands', frame.astype(float))
    return Case(database, models.loglogit(utilities, None, Variable('best')))
