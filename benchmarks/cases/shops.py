"""Simulated choices among many shops along a road, for the sampling of alternatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from biogeme import nests as host
from biogeme.expressions import Variable
from biogeme.partition import Partition
from biogeme.sampling_of_alternatives import CrossVariableTuple, SamplingContext

from cases.base import beta

TRUTH = {'b_price': -1.0, 'b_distance': -0.5, 'mu_cheap': 1.6, 'mu_other': 1.3}


def _choices(
    utilities: np.ndarray, alphas: np.ndarray, mus: list[float], rng: np.random.Generator
) -> np.ndarray:
    terms = [(alpha * np.exp(utilities)) ** mu for alpha, mu in zip(alphas, mus, strict=True)]
    odds = sum(
        y * y.sum(axis=1, keepdims=True) ** (1 / mu - 1) for y, mu in zip(terms, mus, strict=True)
    )
    return (np.log(odds) + rng.gumbel(size=odds.shape)).argmax(axis=1)


def shops(
    kind: str,
    people: int,
    count: int = 40,
    sizes: Sequence[int] = (5, 5),
    mev_sizes: Sequence[int] = (5, 5),
) -> tuple[SamplingContext, Any]:
    """The context and the nests of a logit, a nested or a cross-nested logit.

    The cheapest quarter of the shops is one stratum, so that the corrections matter.
    """
    rng, ids = np.random.default_rng(0), 100 + 3 * np.arange(count)
    prices, places = np.sort(rng.uniform(0, 2, count)), rng.uniform(0, 4, count)
    homes, is_cheap = rng.uniform(0, 4, people), np.arange(count) < count // 4
    alpha = np.where((np.arange(count) % 3 == 0) & (kind == 'cross_nested'), 0.5, is_cheap)
    mus = [1.0, 1.0] if kind == 'logit' else [TRUTH['mu_cheap'], TRUTH['mu_other']]
    truth = TRUTH['b_price'] * prices + TRUTH['b_distance'] * (homes[:, None] - places) ** 2
    chosen = ids[_choices(truth, np.array([alpha, 1 - alpha]), mus, rng)]
    members = {
        name: {int(i): float(share) for i, share in zip(ids, shares, strict=True) if share}
        for name, shares in (('cheap', alpha), ('other', 1 - alpha))
    }
    one, many = host.OneNestForCrossNestedLogit, host.NestsForCrossNestedLogit
    if kind != 'cross_nested':
        one, many = host.OneNestForNestedLogit, host.NestsForNestedLogit
        members = {name: list(own) for name, own in members.items()}
    nests = many(
        ids.tolist(), tuple(one(beta(f'mu_{n}', 1, 1, 10), own, n) for n, own in members.items())
    )
    partition = Partition([set(ids[side].tolist()) for side in (is_cheap, ~is_cheap)])
    context = SamplingContext(
        the_partition=partition,
        sample_sizes=sizes,
        individuals=pd.DataFrame({'home': homes, 'choice': chosen}),
        choice_column='choice',
        alternatives=pd.DataFrame({'shop': ids, 'price': prices, 'place': places}),
        id_column='shop',
        biogeme_file_name='choice_sets.csv',
        utility_function=beta('b_price') * Variable('price')
        + beta('b_distance') * Variable('distance'),
        combined_variables=[
            CrossVariableTuple('distance', (Variable('home') - Variable('place')) ** 2)
        ],
        mev_partition=None if kind == 'logit' else partition,
        mev_sample_sizes=None if kind == 'logit' else mev_sizes,
        cnl_nests=nests if kind == 'cross_nested' else None,
    )
    return context, nests
