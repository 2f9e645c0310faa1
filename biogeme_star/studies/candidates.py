"""Propose starting points: at random, and by splitting and moving the classes of an optimum."""

from collections import defaultdict

import numpy as np
from scipy.special import expit

from biogeme_star.arrays import Floats, any_of
from biogeme_star.graph.landscape import Landscape
from biogeme_star.studies.fit import Estimator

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
        point = moves[self._count % len(moves)](best)
        self._count += 1
        # A standard deviation's sign is the user's to choose.
        sizes = np.where(self._start == 0, np.abs(point), np.abs(self._start))
        point = np.where(self._loadings, np.where(self._start < 0, -sizes, sizes), point)
        return self._within_bounds(point)

    def lopsided(self, best: Floats) -> Floats:
        """A class that starts small finds a few outliers, which equal classes seldom do."""
        model, point = self._model, self.next(best)
        is_bounded = np.isfinite(model.upper - model.lower)
        movable = np.flatnonzero(self._shares & (is_bounded | (self._magnitudes > 0)))
        if not movable.size:
            return point
        k, sign = self._rng.choice(movable), (-1) ** self._count
        if self._magnitudes[k] > 0 and not is_bounded[k]:
            point[k] += sign * _SMALL_ODDS / self._magnitudes[k]
        else:
            point[k] = model.lower[k] + (model.upper - model.lower)[k] * expit(sign * _SMALL_ODDS)
        return point.clip(model.lower, model.upper)

    def _within_bounds(self, point: Floats) -> Floats:
        lower, upper = self._model.lower, self._model.upper
        point = np.where(point < lower, 2 * lower - point, point)
        point = np.where(point > upper, 2 * upper - point, point)
        is_blind = (self._typical == 0) & ~self._shares & np.isfinite(upper - lower)
        anywhere = point.copy()
        shares = self._rng.uniform(_CLEAR, 1 - _CLEAR, len(point))
        np.add(lower, (upper - lower) * shares, out=anywhere, where=np.isfinite(upper - lower))
        return np.where(is_blind | (point < lower), anywhere, point).clip(lower, upper)

    def _pooled(self, best: Floats) -> Floats:
        """The user's start, with each role of the classes at its median in ``best``."""
        point = self._start.copy()
        for peers in self._peers.values():
            point[peers] = np.median(best[peers])
        return point

    def _noise(self, around: Floats, sizes: tuple[float, float]) -> Floats:
        scales = np.where(self._typical > 0, np.hypot(self._typical, around / 2), 0)
        return self._rng.uniform(*sizes) * scales * self._rng.standard_normal(len(around))

    def _random(self, best: Floats) -> Floats:
        centre = self._pooled(best)
        noise = self._noise(centre, _SPREAD)
        # Without classes, only the factors have far to go. They try both signs in turn.
        point = centre + noise * (1 if self._mixtures else _SPLIT[0])
        self._signs = -self._signs if self._count % 2 else np.sign(noise + (noise == 0))
        sizes = np.where(self._start != 0, np.abs(self._start), self._typical)
        return np.where(self._factors, self._signs * np.where(sizes > 0, sizes, 1), point)

    def _two_classes(self) -> tuple[dict[object, int], dict[object, int]]:
        classes = [own for own in self._mixtures[self._rng.integers(len(self._mixtures))] if own]
        first, second = self._rng.choice(len(classes), 2, replace=False)
        return classes[first], classes[second]

    def _split(self, best: Floats) -> Floats:
        """One class is given up, and another is split in two."""
        (given_up, kept), point = self._two_classes(), np.where(self._shares, self._start, best)
        noise = self._noise(self._pooled(best), _SPLIT)
        for role, position in given_up.items():
            if role in kept:
                point[position] = best[kept[role]] - noise[kept[role]]
                point[kept[role]] += noise[kept[role]]
        return point

    def _moved(self, best: Floats) -> Floats:
        """One class starts anew, at random."""
        point, own = (
            np.where(self._shares, self._start, best),
            list(self._two_classes()[0].values()),
        )
        point[own] = self._random(best)[own]
        return point
