"""MDCEV forecasts, judged by the conditions for an optimum."""

import numpy as np
import pandas as pd
import pytest
from biogeme.database import Database
from biogeme.expressions import Beta, Numeric, Variable
from biogeme.mdcev import GammaProfile, Generalized, NonMonotonic, Translated
from numpy.testing import assert_allclose

from biogeme_star import DataError, OptionError, star_newton
from biogeme_star.host import mdcev

KEYS, BUDGET, SCALE = (30, 2, 17, 5), 500.0, 1.5
GAMMA, ALPHA = np.array([9.0, 150, 40, 1]), np.array([0.1, 0.5, 0.95, 0.3])
PROFILES = [GammaProfile, Generalized, Translated, NonMonotonic]


def study(profile, has_outside=False, level=0, priced=False, rows=7, alpha=ALPHA):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0.5, 2, (rows, 4)), columns=[f'p{k}' for k in KEYS])
    frame['z'] = rng.normal(size=rows)

    def by_good(values):
        return dict(zip(KEYS, values, strict=True))

    gammas = by_good(map(Numeric, GAMMA)) | ({KEYS[1]: None} if has_outside else {})
    slope = Beta('slope', 0.3, None, None, 0)
    parts = {'alpha_parameters': by_good(map(Numeric, alpha)), 'scale_parameter': Numeric(SCALE)}
    if profile is NonMonotonic:
        parts['mu_utilities'] = by_good(-0.2 * k * Variable('z') for k in range(4))
    if priced:
        parts['prices'] = {k: Variable(f'p{k}') for k in KEYS}
    utilities = by_good(level + k * slope * Variable('z') for k in range(4))
    model = profile('goods', utilities, gammas, **parts)
    return model, Database('people', frame), list(rng.gumbel(size=(rows, 20, 4)))


def marginal_utilities(profile, x, noise, frame, has_outside, level, priced):
    z = frame['z'].to_numpy()[:, None, None] * np.arange(4)
    v, price = level + 0.3 * z, frame.iloc[:, :4].to_numpy()[:, None] if priced else 1
    is_outside, alpha = has_outside & (np.arange(4) == 1), ALPHA * (profile is not GammaProfile)
    base = np.where(is_outside, x / price, 1 + x / (price * GAMMA)) ** (alpha - 1)
    if profile is Translated:
        return np.exp(v + noise) * alpha * (x + GAMMA * ~is_outside) ** (alpha - 1)
    return (
        np.exp(v) * base - 0.2 * z + noise
        if profile is NonMonotonic
        else np.exp(v + noise) * base / price
    )


@pytest.mark.parametrize('level', [0, -20, 20])
@pytest.mark.parametrize('has_outside', [False, True])
@pytest.mark.parametrize(
    ('profile', 'priced'),
    [*((x, False) for x in PROFILES), (GammaProfile, True), (Generalized, True)],
)
def test_the_budget_is_spent_optimally(profile, priced, has_outside, level):
    model, database, epsilons = study(profile, has_outside, level, priced)
    tables = model.forecast(database, BUDGET, epsilons, algorithm=star_newton)
    assert list(tables[0]) == sorted(KEYS)
    x = np.array([table[list(KEYS)] for table in tables])
    noise = np.array(epsilons)[..., [model.key_to_index[key] for key in KEYS]] / SCALE
    slopes = marginal_utilities(profile, x, noise, database.dataframe, has_outside, level, priced)
    assert x.min() >= 0
    assert_allclose(x.sum(axis=2), BUDGET, rtol=1e-12)
    highest = np.broadcast_to(slopes.max(axis=2, keepdims=True), x.shape)
    assert_allclose(slopes[x > 0], highest[x > 0], rtol=1e-8)


@pytest.mark.parametrize('profile', PROFILES)
def test_it_gives_biogemes_tables_block_by_block(profile, calls, monkeypatch):
    model, database, epsilons = study(profile, has_outside=True, rows=2)
    blocks, expected = calls(mdcev, 'allocate'), model.forecast(database, BUDGET, epsilons)
    assert not blocks
    monkeypatch.setattr(mdcev, 'rows_in_block', lambda _: 1)
    found = model.forecast(database, BUDGET, epsilons, algorithm=star_newton)
    assert len(blocks) == 2
    for ours, theirs in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, atol=1e-3)


def test_a_utility_of_the_users_own_stays_with_biogeme(calls):
    class Own(GammaProfile):
        def optimal_consumption_one_alternative(self, *args, **kwargs):
            return super().optimal_consumption_one_alternative(*args, **kwargs)

    (model, database, epsilons), blocks = study(Own, rows=1), calls(mdcev, 'allocate')
    (table,) = model.forecast(database, BUDGET, epsilons, algorithm=star_newton)
    assert not blocks
    assert_allclose(table.sum(axis=1), BUDGET, rtol=1e-4)


def test_bad_input_is_named():
    model, database, epsilons = study(Generalized)
    for budget, noise, text in (
        (0, epsilons, 'total_budget'),
        (1, epsilons[1:], 'needs 7 arrays'),
        (1, [x[:, :3] for x in epsilons], 'draws, 4'),
        (1, [x * np.nan for x in epsilons], 'finite'),
    ):
        with pytest.raises(OptionError, match=text):
            model.forecast(database, budget, noise, algorithm=star_newton)
    with pytest.raises(DataError, match=r'alpha_parameters\[2\] must be'):
        study(Generalized, alpha=[0, 1, 0, 0])[0].forecast(
            database, 1, epsilons, algorithm=star_newton
        )
