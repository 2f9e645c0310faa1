"""HAMABS (Lederrey et al., 2021), as a baseline on the same evaluator as STAR.

A line search on uniform batches that start at 1,000 rows. The batch doubles when a weighted
moving average of the objective has stalled twice running. Steps are Newton's until the batch
holds 30% of the data, and inverse BFGS after that.
"""

from collections.abc import Iterator

import numpy as np

from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.objective import Evaluation, Need
from biogeme_star.solver.evaluator import Evaluator

FIRST_BATCH, WINDOW, THRESHOLD, STALLS, NEWTON_SHARE = 1000, 10, 0.01, 2, 0.3
LONGEST_MOVE, MOST_STEPS = 2.0, 1000


def moving_average(values: list[float]) -> float:
    recent = values[-WINDOW:]
    return float(np.average(recent, weights=np.arange(1, len(recent) + 1)))


class Hamabs:
    """For models without weights or bounds."""

    def __init__(self, evaluator: Evaluator, seed: int) -> None:
        self.evaluate, self.rng = evaluator, np.random.default_rng(seed)
        self.rows = len(evaluator.full)

    def batch(self, size: int) -> Sample:
        if size == self.rows:
            return self.evaluate.full
        units = np.sort(self.rng.choice(self.rows, size, replace=False))
        return Sample(units, np.full(size, self.rows / size))

    def line_search(
        self, point: np.ndarray, direction: np.ndarray, here: Evaluation, batch: Sample
    ) -> tuple[np.ndarray, Evaluation]:
        """Halve the step until it climbs enough (Armijo's rule)."""
        # A rare dummy can predict a small batch perfectly, and Newton's step then has no bound.
        direction = direction * min(1.0, LONGEST_MOVE / np.abs(direction).max())
        for length in 0.5 ** np.arange(40):
            there = self.evaluate(point + length * direction, batch)
            if there.value >= here.value + 1e-4 * length * (here.gradient @ direction):
                break
        return length * direction, there

    def steps(self, point: np.ndarray, tolerance: float) -> Iterator[tuple[np.ndarray, int]]:
        """Each new point and the size of its batch, until Biogeme's relative gradient is small."""
        size, stalls, values = min(FIRST_BATCH, self.rows), 0, []
        last_batch = there = None
        while len(values) < MOST_STEPS:
            batch = self.batch(size)
            newton = size < NEWTON_SHARE * self.rows or not values
            need = Need.HESSIAN if newton else Need.GRADIENT
            here = there if batch is last_batch else self.evaluate(point, batch, need)
            if newton:
                inverse = np.linalg.pinv(-here.hessian, 1e-10, hermitian=True)
            step, there = self.line_search(point, inverse @ here.gradient, here, batch)
            point, fall, last_batch = point + step, here.gradient - there.gradient, batch
            if not newton and step @ fall > 0:
                left = np.eye(len(point)) - np.outer(step, fall) / (step @ fall)
                inverse = left @ inverse @ left.T + np.outer(step, step) / (step @ fall)
            yield point, size
            slopes = np.abs(there.gradient) * np.maximum(np.abs(point), 1)
            if size == self.rows and slopes.max() <= tolerance * abs(there.value):
                return
            before = moving_average(values) if values else np.inf
            values.append(there.value)
            stalls = stalls + 1 if abs(moving_average(values) / before - 1) < THRESHOLD else 0
            if stalls == STALLS:
                size, stalls = min(2 * size, self.rows), 0
        raise RuntimeError(f'HAMABS did not converge in {MOST_STEPS} steps.')
