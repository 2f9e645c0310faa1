"""Simulated latent-class panels: 200 persons make 8 choices among three products."""

from itertools import product

import numpy as np
import pandas as pd
from biogeme import models
from biogeme.expressions import MultipleSum, PanelLikelihoodTrajectory, Variable, log

from cases.base import Case, beta, panel_of

PERSONS, TASKS, PRODUCTS, ATTRIBUTES = 200, 8, 3, 3


def simulated(seed: int) -> tuple[int, np.ndarray, np.ndarray]:
    """From 2 to 5 classes, attributes by row, product and kind, and each row's choice."""
    rng, classes = np.random.default_rng([seed, 2]), 2 + seed % 4
    tastes = rng.normal(-0.5, 1, (classes, ATTRIBUTES))
    members = rng.choice(classes, PERSONS, p=rng.dirichlet([4] * classes))
    x = rng.normal(size=(PERSONS * TASKS, PRODUCTS, ATTRIBUTES))
    truth = np.einsum('njk,nk->nj', x, np.repeat(tastes[members], TASKS, axis=0))
    return classes, x, (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)


def latent_class_panel(seed: int) -> Case:
    """Every parameter starts at 0."""
    classes, x, choices = simulated(seed)
    names = [f'x{j}_{k}' for j, k in product(range(PRODUCTS), range(ATTRIBUTES))]
    frame = pd.DataFrame(x.reshape(len(x), -1), columns=names)
    frame['ID'], frame['choice'] = frame.index // TASKS, choices
    membership = {c: beta(f'share{c}') if c else 0 for c in range(classes)}
    terms = []
    for c in membership:
        utilities = {
            j: MultipleSum([beta(f'b{k}_{c}') * Variable(f'x{j}_{k}') for k in range(ATTRIBUTES)])
            for j in range(PRODUCTS)
        }
        history = PanelLikelihoodTrajectory(models.logit(utilities, None, Variable('choice')))
        terms.append(models.logit(membership, None, c) * history)
    return Case(panel_of(frame), log(MultipleSum(terms)))
