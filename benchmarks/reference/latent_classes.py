"""Write latent_classes.csv: the best of 200 random starts on each simulated panel.

Usage, in benchmarks/: python -m reference.latent_classes
It uses NumPy and SciPy's L-BFGS-B, and nothing of the package.
"""

from pathlib import Path

import numpy as np
from cases.classes import ATTRIBUTES, PERSONS, TASKS, simulated
from scipy.optimize import minimize

PANELS, STARTS = 200, 200
# The true tastes are below 4. A search that gets near the bound has run away.
BOUND, RUN_AWAY = 20, 15


def best_of_random_starts(seed: int) -> tuple[float, int]:
    """The highest log likelihood at finite values, and how many starts came within 0.01 of it."""
    classes, x, choices = simulated(seed)
    rows = np.arange(len(x))
    others = np.array([x[rows, (choices + j) % 3] - x[rows, choices] for j in (1, 2)])
    others = others.reshape(2, PERSONS, TASKS, -1).transpose(3, 0, 2, 1).reshape(ATTRIBUTES, -1)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        shares = np.exp([0, *theta[: classes - 1]])
        shares /= shares.sum()
        odds = np.exp(theta[classes - 1 :].reshape(classes, -1) @ others)
        odds = odds.reshape(classes, 2, TASKS, PERSONS)
        chosen = 1 / (1 + odds[:, 0] + odds[:, 1])
        joint = shares[:, None] * chosen.prod(axis=1) + 1e-300
        total = joint.sum(axis=0)
        posterior = joint / total
        odds *= (chosen * posterior[:, None])[:, None]
        for_shares = (PERSONS * shares - posterior.sum(axis=1))[1:]
        return -np.log(total).sum(), np.append(for_shares, odds.reshape(classes, -1) @ others.T)

    rng, values = np.random.default_rng(seed), []
    for _ in range(STARTS):
        start = np.append(np.zeros(classes - 1), rng.normal(0, 1.5, classes * ATTRIBUTES))
        bounds, options = [(-BOUND, BOUND)] * len(start), {'maxcor': 20}
        found = minimize(loss, start, jac=True, method='L-BFGS-B', bounds=bounds, options=options)
        if np.abs(found.x).max() < RUN_AWAY:
            values.append(-found.fun)
    best = max(values, default=-np.inf)
    return best, sum(value > best - 0.01 for value in values)


if __name__ == '__main__':
    with Path(__file__).with_suffix('.csv').open('w') as file:
        print('seed,log_likelihood,starts', file=file)
        for seed in range(PANELS):
            print('{},{:.4f},{}'.format(seed, *best_of_random_starts(seed)), file=file, flush=True)
