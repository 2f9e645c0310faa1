"""The optimum of a mixed logit's exact likelihood, by NumPy and SciPy alone.

Each person and class gets many scrambled Sobol points. An eighth come from the prior, and the rest
from logistics around the posterior. The derivatives are written out by hand.
"""

from dataclasses import dataclass

import numpy as np
from cases.mixtures import Mixture
from scipy.special import expit, logit, logsumexp, ndtr, ndtri
from scipy.stats import qmc

_PRIOR_SHARE, _LOGISTIC_SCALE = 8, 0.65


@dataclass(frozen=True)
class Exact:
    value: float
    estimates: np.ndarray
    errors: np.ndarray
    #: The oracle's own standard deviations, in the value and in the worst estimate's errors.
    noise: tuple[float, float]


class IntegralOracle:
    def __init__(self, mixture: Mixture, points: int | None = None) -> None:
        self.mixture, self.size = mixture, len(mixture.is_uniform)
        points = points or 2 ** min(10 + (self.size + 1) // 2, 13)
        self._cube = qmc.Sobol(self.size, seed=1).random(points).T
        self._rng = np.random.default_rng(1)
        self._owners = np.array([term.coefficient for term in mixture.terms])
        self._variables = [self.size if x.variable is None else x.variable for x in mixture.terms]

    def _points(self, mean: np.ndarray, root: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
        """The points, and the logarithms of their weights."""
        digits = self._rng.integers(2**30, size=(self.size, 1))
        u = (((self._cube[:, :count] * 2**30).astype(int) ^ digits) + 0.5) / 2**30
        root, few = _LOGISTIC_SCALE * root, count // _PRIOR_SHARE
        z = np.hstack([ndtri(u[:, :few]), mean[:, None] + root @ logit(u[:, few:])])
        y = np.abs(np.linalg.inv(root) @ (z - mean[:, None]))
        own = -(y + 2 * np.log1p(np.exp(-y))).sum(axis=0) - np.log(root.diagonal()).sum()
        prior = -0.5 * (z * z + np.log(2 * np.pi)).sum(axis=0)
        return z, -np.logaddexp(np.log(few), np.log(count - few) + own - prior)

    def _kernel(self, theta: np.ndarray, person: int, z: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log likelihood at each point, and what its derivatives are made of."""
        m = self.mixture
        x, rows = m.attributes[person], np.arange(m.choices.shape[1])
        x = x - x[rows, m.choices[person]][:, None]
        u = np.vstack([z, np.ones(z.shape[1])])
        u[:-1][m.is_uniform] = 2 * ndtr(z[m.is_uniform]) - 1
        loadings = np.zeros((x.shape[2], len(u)))
        np.add.at(loadings, (self._owners, self._variables), theta)
        b = loadings @ u
        b[m.is_lognormal] = np.exp(b[m.is_lognormal].clip(max=15))
        # Single precision is far finer than the integration, and three times as fast.
        x, b, u = (each.astype(np.float32) for each in (x, b, u))
        odds = np.exp((x @ b).clip(-60, 60)) * m.available[person][..., None]
        totals = odds.sum(axis=1)
        values = -np.log(totals).sum(axis=0, dtype=float)
        return values, x, u[self._variables], b, odds / totals[:, None]

    def _in_class(self, theta: np.ndarray, person: int) -> tuple[np.ndarray, ...]:
        """The integral's log and its gradient, its Hessian, and a rough error of the former."""
        mean, covariance = np.zeros(self.size), np.eye(self.size)
        for _ in range(5):
            z, weights = self._points(
                mean, np.linalg.cholesky(covariance), self._cube.shape[1] // 8
            )
            weights += self._kernel(theta, person, z)[0]
            w = np.exp(weights - logsumexp(weights))
            mean, effective = z @ w, 1 / (w @ w)
            found = (z - mean[:, None]) * w @ (z - mean[:, None]).T
            covariance = found + covariance * min(0.5, self.size / effective)
            if effective > 30 * self.size:
                break
        root, halves, hessians = np.linalg.cholesky(covariance), [], []
        for _ in range(2):
            z, weights = self._points(mean, root, self._cube.shape[1])
            values, x, factors, b, p = self._kernel(theta, person, z)
            value = logsumexp(values + weights)
            w, own = np.exp(values + weights - value).clip(1e-15).astype(np.float32), self._owners
            curved = self.mixture.is_lognormal[own]
            slopes = factors * np.where(curved[:, None], b[own], 1) * np.sqrt(w)
            x, (left, right) = x[..., own], np.triu_indices(len(own))
            averages = x.transpose(0, 2, 1) @ p * slopes
            scores, hessian = -averages.sum(axis=0), np.zeros((len(own), len(own)))
            x, products = x.reshape(-1, len(own)), slopes[left] * slopes[right]
            squares = (p.reshape(len(x), -1) @ products.T * x[:, left] * x[:, right]).sum(axis=0)
            hessian[left, right] = hessian[right, left] = -squares
            hessian += (averages @ averages.transpose(0, 2, 1)).sum(axis=0) + scores @ scores.T
            hessian += scores * np.sqrt(w) @ factors.T * (np.equal.outer(own, own) & curved)
            gradient = scores @ np.sqrt(w)
            halves.append(np.append(value, gradient))
            hessians.append(hessian - np.outer(gradient, gradient))
        return np.mean(halves, axis=0), np.mean(hessians, axis=0), (halves[0] - halves[1]) / 2

    def person(self, theta: np.ndarray, person: int) -> tuple[np.ndarray, ...]:
        if not self.mixture.has_classes:
            return self._in_class(theta, person)
        share, parts = expit(theta[-1]), []
        for group in (0, 1):
            used = np.array([term.group in (None, group) for term in self.mixture.terms])
            first, hessian, error = self._in_class(theta[:-1] * used, person)
            first, error = (x * np.append(1, used) for x in (first, error))
            first[0] += np.log(share if group else 1 - share)
            hessian = np.pad(hessian * np.outer(used, used), (0, 1))
            hessian[-1, -1] = -share * (1 - share)
            first = np.append(first, group - share)
            parts.append((first, hessian + np.outer(first[1:], first[1:]), np.append(error, 0)))
        value = logsumexp(values := [part[0][0] for part in parts])
        first, second, error = (
            np.average(x, axis=0, weights=np.exp(values - value)) for x in zip(*parts, strict=True)
        )
        return np.append(value, first[1:]), second - np.outer(first[1:], first[1:]), error

    def optimum(self, near: dict[str, float]) -> Exact:
        """By Newton's steps, until one is under a twentieth of a standard error."""
        theta = np.array([near[name] for name in self.mixture.names])
        for _ in range(4):
            persons = (self.person(theta, n) for n in range(len(self.mixture.choices)))
            first, hessians, noise = map(np.array, zip(*persons, strict=True))
            inverse, scores = np.linalg.inv(-hessians.sum(axis=0)), first[:, 1:]
            step, errors = inverse @ scores.sum(axis=0), np.linalg.norm(scores @ inverse, axis=0)
            # At a deviation of 0 the scores vanish, and only the classical error means anything.
            classical = np.sqrt(np.abs(inverse.diagonal()))
            errors = np.where(errors**2 < 0.1 * classical**2, classical, errors)
            theta = theta + step
            if np.abs(step / errors).max() < 0.05:
                break
        worst = (np.linalg.norm(noise[:, 1:] @ inverse, axis=0) / errors).max()
        value = first[:, 0].sum() + step @ scores.sum(axis=0) / 2
        return Exact(value, theta, errors, (np.linalg.norm(noise[:, 0]), worst))
