"""The bounded trust-region step. Everything here maximises."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve

from biogeme_star.arrays import Floats, Mask
from biogeme_star.cholesky import exceeds, sound_factor

# Curvature below this share of the largest is rounding error.
_FLAT = 1e-13
# Scaled curvatures are about 1, and a sample's noise is far below this.
_CLEARLY_UPWARDS = 0.1
# Ruiz's (2001) equilibration halves the exponent of the imbalance in each sweep.
_SWEEPS, _BALANCED = 8, 0.1
# The step's length meets the radius within this share, which takes a few of these iterations.
_SLACK, _MOST_ITERATIONS = 1e-3, 100
# A bound lets go if the slope away from it is this share of the largest.
_RELEASING = 1e-10


def parameter_scales(curvature: Floats, least: Floats | float = 0.0) -> Floats:
    """Scales that give the matrix entries of about 1 at most, whatever the variables' units."""
    magnitudes = np.abs(curvature)
    scales = np.sqrt(magnitudes.diagonal())
    # The diagonal is enough for a definite matrix, but may be mere rounding at a saddle.
    faint = scales <= least
    crossed = (magnitudes[np.ix_(faint, ~faint)] / scales[~faint]).max(axis=1, initial=0)
    scales[faint] = np.maximum(crossed, np.broadcast_to(least, len(scales))[faint])
    scales[scales == 0] = 1.0
    for _ in range(_SWEEPS):
        largest = (magnitudes / scales).max(axis=1) / scales
        largest[largest == 0] = 1.0
        if np.abs(np.log(largest)).max() < _BALANCED:
            break
        scales *= np.sqrt(largest)
    return np.maximum(scales, least)


def _within_ball(gradient: Floats, eigen: tuple[Floats, Floats], radius: float) -> Floats:
    """The maximum of g·s - s·A·s/2 for |s| ≤ radius, where A is positive definite."""
    values, vectors = eigen
    rotated = vectors.T @ gradient
    shift = 0.0
    for _ in range(_MOST_ITERATIONS):
        step = rotated / (values + shift)
        length = float(np.linalg.norm(step))
        if length <= radius * (1 + _SLACK):
            break
        # Newton's method on 1/length, which is almost linear in the shift (Moré and Sorensen).
        shift += (length / radius - 1) / np.sum((step / length) ** 2 / (values + shift))
    return vectors @ step


def definite(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues, with wrong signs reversed and zeros raised, and eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    magnitudes = np.abs(values)
    return np.maximum(magnitudes, _FLAT * (magnitudes.max(initial=0) or 1.0)), vectors


@dataclass(frozen=True)
class Step:
    theta: Floats
    #: The increase that the model predicts.
    gain: float
    #: In the model's scaled norm.
    length: float


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """A concave model of the objective around ``theta``.

    ``curvature`` is minus the Hessian or a stand-in for it. Where the objective curves
    upwards, the model curves down by as much, so a step always climbs. Along a flat direction
    without slope it does not move.
    """

    theta: Floats
    gradient: Floats
    curvature: Floats
    lower: Floats
    upper: Floats
    scales: Floats

    @cached_property
    def free(self) -> Mask:
        """The parameters that the gradient does not press against a bound."""
        held_below = (self.theta <= self.lower) & (self.gradient <= 0)
        held_above = (self.theta >= self.upper) & (self.gradient >= 0)
        return ~(held_below | held_above)

    @cached_property
    def _scaled(self) -> Floats:
        free, scales = self.free, self.scales[self.free]
        own = self.curvature if free.all() else self.curvature[np.ix_(free, free)]
        return own / scales / scales[:, None]

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        return definite(self._scaled)

    @cached_property
    def _plain_step(self) -> Floats | None:
        """Newton's, in the scaled free parameters, where the curvature needs no repair."""
        factor, gradient = sound_factor(self._scaled), (self.gradient / self.scales)[self.free]
        return None if factor is None else cho_solve((factor, False), gradient, check_finite=False)

    @cached_property
    def is_near_saddle(self) -> bool:
        """Whether the objective clearly curves upwards. A small gain then says nothing."""
        return not exceeds(self._scaled, -_CLEARLY_UPWARDS)

    @cached_property
    def newton(self) -> Step:
        """The step without a trust region. Its gain estimates the distance to the optimum."""
        return self.step(np.inf)

    def step(self, radius: float) -> Step:
        scales, here = self.scales[self.free], self.theta[self.free]
        lower, upper = self.lower[self.free], self.upper[self.free]
        low, high = (lower - here) * scales, (upper - here) * scales
        gradient = self.gradient[self.free] / scales
        step = self._plain_step
        if step is not None and step @ step <= radius**2 and ((low <= step) & (step <= high)).all():
            gain = gradient @ step / 2
        else:
            values, vectors = self._eigen
            step = _within_ball(gradient, self._eigen, radius)
            if ((step < low) | (step > high)).any():
                step = _within_box(gradient, (vectors * values) @ vectors.T, low, high, radius)
            gain = gradient @ step - values @ (vectors.T @ step) ** 2 / 2
        theta = self.theta.copy()
        # A bound that is reached must be met exactly, or the next model would not see it.
        theta[self.free] = np.select(
            [step <= low, step >= high], [lower, upper], (here + step / scales).clip(lower, upper)
        )
        return Step(theta, float(gain), float(np.linalg.norm(step)))


def _within_box(
    gradient: Floats, matrix: Floats, low: Floats, high: Floats, radius: float
) -> Floats:
    """The maximum within the ball and the box, by an active-set method that only ever climbs."""
    step = np.zeros(len(gradient))
    held = np.zeros(len(gradient), dtype=bool)
    for _ in range(3 * len(gradient) + 10):
        free = ~held
        target = step.copy()
        room = radius**2 - step[held] @ step[held]
        if free.any() and room > 0:
            slope = gradient[free] - matrix[np.ix_(free, held)] @ step[held]
            eigen = definite(matrix[np.ix_(free, free)])
            target[free] = _within_ball(slope, eigen, float(np.sqrt(room)))
        outside = (target < low) | (target > high)
        if outside.any():
            wall = np.where(target < low, low, high)[outside]
            fractions = (wall - step[outside]) / (target - step)[outside]
            first = np.flatnonzero(outside)[fractions.argmin()]
            step = np.clip(step + fractions.min() * (target - step), low, high)
            step[first], held[first] = wall[fractions.argmin()], True
            continue
        step = target
        slope = gradient - matrix @ step
        # On the edge of the ball, part of the slope is balanced by the ball itself.
        pressure = max(0.0, float(slope[free] @ step[free] / (step[free] @ step[free] + 1e-300)))
        inwards = np.where(step <= low, 1, -1) * (slope - pressure * step) * held
        if inwards.max() <= _RELEASING * np.abs(gradient).max():
            break
        held[inwards.argmax()] = False
    return step
