"""Solve the London logits exactly, with NumPy alone, and rewrite their reference estimates.

Usage: python solve.py path/to/lpmc.dat

Each line of ``mnl_*.csv`` adds parameter × variable to an alternative's utility, for the trips
with one of the given values of ``car_ownership`` and ``driving_license``, if any are given.
"""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

HERE = Path(__file__).parent
DERIVED = {
    'work': 'purpose == 1',
    'education': 'purpose == 2',
    'other_home': 'purpose == 3',
    'business': 'purpose == 4',
    'one_car_shared': 'car_ownership == 1',
    'one_car_each': 'car_ownership == 2',
    'weekday': 'day_of_week < 6',
    'saturday': 'day_of_week == 6',
    'winter': 'travel_month in (12, 1, 2)',
    'jan_feb': 'travel_month in (1, 2)',
    **{f'under_{years}': f'age < {years}' for years in (12, 18, 32, 67)},
    'over_64': 'age > 64',
    'inter_peak': '9.5 <= start_time < 16.5',
    'pm_peak': '16.5 <= start_time < 19.5',
    'from_0930': 'start_time >= 9.5',
    'from_1630': 'start_time >= 16.5',
    'distance_km': 'distance / 1000',
    'log_distance': 'log(distance)',
    'cost_own_car': '(cost_driving_fuel + cost_driving_ccharge) * (car_ownership > 0)',
}


def design(trips: pd.DataFrame, terms: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Of shape (trips, alternatives, parameters)."""
    x = np.zeros((len(trips), 4, len(names)))
    for term in terms.itertuples():
        values = trips.eval(DERIVED.get(term.variable, term.variable)) * 1.0
        for column in ('car_ownership', 'driving_license'):
            if codes := re.findall(r'\d', getattr(term, column)):
                values = values * trips[column].isin(map(int, codes))
        x[:, int(term.alternative) - 1, names.index(term.parameter)] += values
    return x


def solve(trips: pd.DataFrame, model: str) -> pd.DataFrame:
    terms = pd.read_csv(HERE / f'{model}.csv', dtype=str, keep_default_na=False)
    names = sorted(set(terms['parameter']))
    x, chosen = design(trips, terms, names), trips['travel_mode'].to_numpy(int) - 1
    estimates, step = np.zeros(len(names)), np.ones(len(names))
    while np.abs(step).max() > 1e-10:
        probabilities = softmax(x @ estimates, axis=1)
        centred = x - np.einsum('nj,njk->nk', probabilities, x)[:, None]
        scores = centred[np.arange(len(x)), chosen]
        weighted = (centred * np.sqrt(probabilities)[..., None]).reshape(-1, len(names))
        covariance = np.linalg.inv(weighted.T @ weighted)
        step = covariance @ scores.sum(axis=0)
        estimates += step
    robust = covariance @ (scores.T @ scores) @ covariance
    errors = {'std_err': covariance.diagonal() ** 0.5, 'robust_std_err': robust.diagonal() ** 0.5}
    return pd.DataFrame({'value': estimates} | errors, pd.Index(names, name='parameter'))


if __name__ == '__main__':
    london = pd.read_csv(sys.argv[1], sep='\t')
    for name in ('mnl_s', 'mnl_m', 'mnl_l'):
        solve(london, name).to_csv(HERE / f'{name}_estimates.csv', float_format='%.10g')
