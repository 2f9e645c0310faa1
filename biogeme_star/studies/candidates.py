"""Propose starting points: at random, and by splitting and moving the classes of an optimum."""

from collections import defaultdict

import numpy as np
from scipy.special import expit

from biogeme_star.arrays import Floats, any_of
from biogeme_star.graph.landscape import Landscape
from biogeme_star.solver.fit import Estimator

# Ranges of random changes, as multiples of a typical one. Tuned by benchmarks/starts.py.
_SPREAD, _SPLIT = (0.5, 2.0), (0.2, 0.8)
# A random point in a bounded range keeps this share of it clear at both ends.
_CLEAR = 0.1
# The log odds against a small class: it has a share of 2%.
_SMALL_ODDS = 4.0


class Candidates:
    """``typical`` changes move a row's log likelihood by about 1. They are 0 where unknown."""

    def __init__(
        self, estimator: Estimator, form: Landscape, start: Floats, typical: Floats
    ) -> None:
        model = self._model = estimator.problem.model
        self._start, self._rng = start, np.random.default_rng([estimator.options.seed or 0, 1])
        self._shares, self._factors = estimator.among(form.shares), estimator.among(form.factors)
        roles = estimator.roles
        loadings, signless = any_of(roles.loadings, len(start)), estimator.labels.signless
        # The sign of a latent variable's effect, unlike that of a deviation, is for the data.
        self._loadings = loadings & (signless | ~self._factors)
        self._magnitudes = estimator.problem.magnitudes
        self._factors &= ~(self._loadings | roles.shapes)
        self._mixtures = [
            [{role: model.names.index(name) for role, name in own.items()} for own in classes]
            for classes in form.mixtures
            if sum(map(bool, classes)) > 1
        ]
        self._peers = defaultdict(list)
        for number, classes in enumerate(self._mixtures):
            for own in classes:
                for role, position in own.items():
                    self._peers[number, role].append(position)
        self._typical = np.where(self._shares, 0.0, typical)
        for peers in self._peers.values():
            # Each class has only its share of the scores.
            known = typical[peers][typical[peers] > 0]
            self._typical[peers] = 1 / (1 / known).sum() if known.size else 0
        self._count, self._signs = 0, np.ones(len(start))

    def next(self, best: Floats) -> Floats:
        """The kinds take turns. ``best`` is the optimum to improve on."""
        moves = [self._random, *([self._split, self._random, self._moved] * bool(self._mixtures))]
        theta = moves[self._count % len(moves)](best)
        self._count += 1
        # A standard deviation's sign is the user's to choose.
        sizes = np.where(self._start == 0, np.abs(theta), np.abs(self._start))
        theta = np.where(self._loadings, np.where(self._start < 0, -sizes, sizes), theta)
        return self._within_bounds(theta)

    def with_small_class(self, best: Floats) -> Floats:
        """A class that starts small finds a few outliers, which equal classes seldom do."""
        model, theta = self._model, self.next(best)
        is_bounded = np.isfinite(model.upper - model.lower)
        movable = np.flatnonzero(self._shares & (is_bounded | (self._magnitudes > 0)))
        if not movable.size:
            return theta
        k, sign = self._rng.choice(movable), (-1) ** self._count
        if self._magnitudes[k] > 0 and not is_bounded[k]:
            theta[k] += sign * _SMALL_ODDS / self._magnitudes[k]
        else:
            theta[k] = model.lower[k] + (model.upper - model.lower)[k] * expit(sign * _SMALL_ODDS)
        return theta.clip(model.lower, model.upper)

    def _within_bounds(self, theta: Floats) -> Floats:
        lower, upper = self._model.lower, self._model.upper
        theta = np.where(theta < lower, 2 * lower - theta, theta)
        theta = np.where(theta > upper, 2 * upper - theta, theta)
        is_blind = (self._typical == 0) & ~self._shares & np.isfinite(upper - lower)
        anywhere = theta.copy()
        shares = self._rng.uniform(_CLEAR, 1 - _CLEAR, len(theta))
        np.add(lower, (upper - lower) * shares, out=anywhere, where=np.isfinite(upper - lower))
        return np.where(is_blind | (theta < lower), anywhere, theta).clip(lower, upper)

    def _pooled(self, best: Floats) -> Floats:
        """The user's start, with each role of the classes at its median in ``best``."""
        theta = self._start.copy()
        for peers in self._peers.values():
            theta[peers] = np.median(best[peers])
        return theta

    def _noise(self, around: Floats, sizes: tuple[float, float]) -> Floats:
        scales = np.where(self._typical > 0, np.hypot(self._typical, around / 2), 0)
        return self._rng.uniform(*sizes) * scales * self._rng.standard_normal(len(around))

    def _random(self, best: Floats) -> Floats:
        centre = self._pooled(best)
        noise = self._noise(centre, _SPREAD)
        # Without classes, only the factors have far to go. They try both signs in turn.
        theta = centre + noise * (1 if self._mixtures else _SPLIT[0])
        self._signs = -self._signs if self._count % 2 else np.sign(noise + (noise == 0))
        sizes = np.where(self._start != 0, np.abs(self._start), self._typical)
        return np.where(self._factors, self._signs * np.where(sizes > 0, sizes, 1), theta)

    def _two_classes(self) -> tuple[dict[object, int], dict[object, int]]:
        classes = [own for own in self._mixtures[self._rng.integers(len(self._mixtures))] if own]
        first, second = self._rng.choice(len(classes), 2, replace=False)
        return classes[first], classes[second]

    def _split(self, best: Floats) -> Floats:
        """One class is given up, and another is split in two."""
        (given_up, kept), theta = self._two_classes(), np.where(self._shares, self._start, best)
        noise = self._noise(self._pooled(best), _SPLIT)
        for role, position in given_up.items():
            if role in kept:
                theta[position] = best[kept[role]] - noise[kept[role]]
                theta[kept[role]] += noise[kept[role]]
        return theta

    def _moved(self, best: Floats) -> Floats:
        """One class starts anew, at random."""
        theta = np.where(self._shares, self._start, best)
        own = list(self._two_classes()[0].values())
        theta[own] = self._random(best)[own]
        return theta
