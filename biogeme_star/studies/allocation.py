"""Spend a budget on goods so that all that are bought have the same marginal utility λ."""

from typing import NamedTuple

import numpy as np

from biogeme_star.arrays import Floats

# The budget is met to this share of the sums that it is the difference of.
_TOLERANCE, _MOST_STEPS = 1e-14, 200


class Demand(NamedTuple):
    """A good takes exp(log_scale)·(λ - floor)^-power - translation, if that is positive.

    The first axis is the goods.
    """

    log_scale: Floats
    power: Floats
    translation: Floats
    floor: Floats | None = None


def allocate(demand: Demand, budget: Floats) -> Floats:
    """Newton's method in λ. The demand is convex, so steps from below never overshoot.

    It holds the logarithm of λ less the highest floor, so the utilities may be of any size.
    """
    log_scale, power, translation, floor = demand
    alone = (log_scale - np.log(budget + translation)) / power
    log_gaps = None
    if floor is not None:
        log_gaps = np.log(floor.max(axis=0) - floor)
        alone = np.nan_to_num(alone + np.log1p(-np.exp(log_gaps - alone)), nan=-np.inf)
    # Here one good alone takes the whole budget.
    log_multiplier = alone.max(axis=0)
    for _ in range(_MOST_STEPS):
        own = log_multiplier if log_gaps is None else np.logaddexp(log_multiplier, log_gaps)
        gross = np.exp(log_scale - power * own)
        spent = np.maximum(gross - translation, 0)
        slopes = gross * (spent > 0) * power * np.exp(log_multiplier - own)
        step = np.log1p((spent.sum(axis=0) - budget) / slopes.sum(axis=0))
        if not (step > _TOLERANCE * (1 + np.abs(log_multiplier))).any():
            break
        log_multiplier += step
    return spent * (budget / spent.sum(axis=0))
