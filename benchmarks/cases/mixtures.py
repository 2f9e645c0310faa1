"""Seeded random mixed logits, each as a Biogeme model and as plain arrays for an oracle."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.biogeme import BIOGEME
from biogeme.data.swissmetro import read_data
from biogeme.database import Database
from biogeme.expressions import Beta, Draws, MonteCarlo, MultipleSum, Variable, exp, log
from biogeme.expressions import PanelLikelihoodTrajectory as Trajectory
from scipy.special import expit, ndtr

from cases.base import quiet_model

KINDS = ('normal', 'lognormal', 'uniform', 'correlated', 'classes', 'never_switching')


@dataclass(frozen=True)
class Term:
    """A parameter, times a random variable or 1, in a coefficient of one class or of all."""

    name: str
    true: float
    coefficient: int
    variable: int | None = None
    group: int | None = None


@dataclass(frozen=True, eq=False)
class Mixture:
    """A coefficient is the sum of its terms or, if lognormal, the exponential of that sum."""

    #: By person, row, alternative and coefficient.
    attributes: np.ndarray
    available: np.ndarray
    choices: np.ndarray
    terms: list[Term]
    is_lognormal: np.ndarray
    #: For each variable. A uniform one lies between -1 and 1.
    is_uniform: np.ndarray

    @property
    def has_classes(self) -> bool:
        return any(term.group is not None for term in self.terms)

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.terms] + ['share'] * self.has_classes

    def model(self, **settings: object) -> BIOGEME:
        persons, rows, alternatives, size = self.attributes.shape
        names = [f'x{j}_{k}' for j in range(alternatives) for k in range(size)]
        table = pd.DataFrame(self.attributes.reshape(persons * rows, -1), columns=names)
        table[[f'av{j}' for j in range(alternatives)]] = self.available.reshape(len(table), -1) * 1
        table['choice'], table['id'] = self.choices.ravel(), np.arange(len(table)) // rows
        database = Database('mixture', table)
        if rows > 1:
            database.panel('id')
        kinds = np.where(self.is_uniform, 'UNIFORMSYM', 'NORMAL')
        draws = {None: 1} | {k: Draws(f'xi{k}', str(kind)) for k, kind in enumerate(kinds)}

        def kernel(group: int) -> object:
            parts = [[] for _ in range(size)]
            for term in self.terms:
                if term.group in (None, group):
                    is_deviation = term.variable == term.coefficient
                    start = 1 if is_deviation else 0.5 * (term.group or 0)
                    beta = Beta(term.name, start, None, None, 0)
                    parts[term.coefficient].append(beta * draws[term.variable])
            sums = map(MultipleSum, parts)
            b = [exp(x) if flag else x for x, flag in zip(sums, self.is_lognormal, strict=True)]
            v = {
                j: MultipleSum([b[k] * Variable(f'x{j}_{k}') for k in range(size)])
                for j in range(alternatives)
            }
            chosen = models.logit(v, {j: Variable(f'av{j}') for j in v}, Variable('choice'))
            return Trajectory(chosen) if rows > 1 else chosen

        likelihood = kernel(0)
        if self.has_classes:
            share = 1 / (1 + exp(-Beta('share', 0, None, None, 0)))
            likelihood = (1 - share) * likelihood + share * kernel(1)
        return quiet_model(database, log(MonteCarlo(likelihood)), **settings)


def random_mixture(number: int, persons: int | None = None) -> Mixture:
    """With 1 to 12 variables and 1 to 30 rows a person, and data enough to identify it."""
    rng, kind = np.random.default_rng(number), KINDS[number % len(KINDS)]
    variables = int(rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 10, 12]))
    fewest = 8 if kind in ('classes', 'never_switching') or variables > 6 else 1
    rows = int(rng.choice([n for n in (1, 3, 5, 8, 12, 20, 30) if n >= fewest]))
    persons, size = persons or max(150, 2400 // rows), variables + 1
    is_lognormal = (rng.random(size) < 0.7) & (kind == 'lognormal')
    is_uniform = (rng.random(variables) < 0.7) & (kind == 'uniform')
    attributes = rng.normal(size=(persons, rows, 3, size)) * min(1, (4 / size) ** 0.5)
    means, deviations = rng.uniform(-1, 1, size), rng.uniform(0.6, 1.5, variables)
    deviations *= np.where(is_uniform, 1.7, np.where(is_lognormal[:-1], 0.6, 1))
    if kind == 'never_switching':
        attributes[..., 0], deviations[0] = [1, 0, 0], rng.uniform(3, 6)
    terms = [Term(f'sd{k}', x, k, k) for k, x in enumerate(deviations)]
    terms += [Term(f'b{k}', means[k], k) for k in range(kind == 'classes', size)]
    if kind == 'classes':
        terms += [Term(f'b0_{c}', 5 * c - 2.5, 0, None, c) for c in (0, 1)]
    if kind == 'correlated':
        pairs = [(k, j) for k in range(min(variables, 5)) for j in range(k)]
        terms += [Term(f'l{k}{j}', rng.uniform(-0.7, 0.7), k, j) for k, j in pairs]
    z, groups = rng.normal(size=(variables, persons)), rng.random(persons) < expit(0.4)
    z[is_uniform] = 2 * ndtr(z[is_uniform]) - 1
    b = np.zeros((size, persons))
    for term in terms:
        factor = 1 if term.variable is None else z[term.variable]
        b[term.coefficient] += term.true * factor * (term.group is None or groups == term.group)
    b[is_lognormal] = np.exp(b[is_lognormal])
    utilities = np.einsum('ntjk,kn->ntj', attributes, b) + rng.gumbel(size=(persons, rows, 3))
    available = np.ones(utilities.shape, dtype=bool)
    return Mixture(attributes, available, utilities.argmax(axis=2), terms, is_lognormal, is_uniform)


def swissmetro() -> Mixture:
    """The textbook panel, with normal time and constants. Many persons never change mode."""
    table = read_data().dataframe.query('PURPOSE in (1, 3)')
    attributes = np.zeros((len(table), 3, 4))
    attributes[..., 0] = table[['TRAIN_TT_SCALED', 'SM_TT_SCALED', 'CAR_TT_SCALED']]
    attributes[..., 3] = table[['TRAIN_COST_SCALED', 'SM_COST_SCALED', 'CAR_CO_SCALED']]
    attributes[:, 0, 1] = attributes[:, 2, 2] = 1
    available = table[['TRAIN_AV_SP', 'SM_AV', 'CAR_AV_SP']].to_numpy(bool)
    arrays = attributes, available, table['CHOICE'].to_numpy(int) - 1
    terms = [Term(name, np.nan, k) for k, name in enumerate(('time', 'train', 'car', 'cost'))]
    terms += [Term(f'{x.name}_sd', np.nan, k, k) for k, x in enumerate(terms[:3])]
    by_person = (x.reshape(-1, 9, *x.shape[1:]) for x in arrays)
    return Mixture(*by_person, terms, np.zeros(4, bool), np.zeros(3, bool))
