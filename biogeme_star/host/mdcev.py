"""MDCEV's ``forecast`` under STAR, on many rows and draws at once."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from biogeme.database import Database
from biogeme.expressions import Numeric
from biogeme.mdcev import GammaProfile, Generalized, NonMonotonic, Translated
from biogeme.mdcev.mdcev import Mdcev
from joblib import cpu_count

from biogeme_star.arrays import Floats
from biogeme_star.data.table import Table
from biogeme_star.errors import DataError, OptionError
from biogeme_star.host.simulation import all_formulas, stand_in, theta_or_initial
from biogeme_star.host.star_results import StarResults
from biogeme_star.host.switch import take_algorithm
from biogeme_star.memory import rows_in_block
from biogeme_star.options import Method
from biogeme_star.studies.allocation import Demand, allocate
from biogeme_star.threads import map_in_threads

# About this many arrays of a block's size are alive at once.
_LIVE_ARRAYS = 8
#: Each part of a good's utility, and its value where the model has none.
_PARTS = {
    'baseline_utilities': 0,
    'gamma_parameters': 1,
    'alpha_parameters': 0,
    'prices': 1,
    'mu_utilities': 0,
}


def _profile_of(model: Mdcev) -> type | None:
    """``None`` for a class with a utility of the user's own."""
    names = 'derivative_utility_one_alternative', 'optimal_consumption_one_alternative'
    for profile in (GammaProfile, Generalized, Translated, NonMonotonic):
        if all(getattr(type(model), name) is getattr(profile, name) for name in names):
            return profile
    return None


def _parts(model: Mdcev, database: Database, algorithm: Method) -> Floats:
    """Those of ``_PARTS`` and then the scale, by good and row."""
    formulas, profile = {}, _profile_of(model)
    groups = {name: getattr(model, name, None) or {} for name in _PARTS}
    groups['alpha_parameters'] = {} if profile is GammaProfile else groups['alpha_parameters']
    groups['scale'] = dict.fromkeys(model.index_to_key, model.scale_parameter)
    for name, group in groups.items():
        for key in model.index_to_key:
            own = group.get(key)
            formulas[f'{name}[{key}]'] = Numeric(_PARTS.get(name, 1)) if own is None else 1 * own
    forecast = all_formulas(stand_in(database, formulas), algorithm)
    values = {} if model.estimation_results is None else model.estimation_results.get_beta_values()
    (found,) = forecast(theta_or_initial(forecast.model, values)[None])
    lowest = [-np.inf, 0, 0 if profile is Translated else -np.inf, 0, -np.inf, 0]
    limits = np.repeat(
        [lowest, [np.inf, np.inf, 1, np.inf, np.inf, np.inf]], len(groups['scale']), 1
    )
    for name, own, low, high in zip(formulas, found, *limits, strict=True):
        if (rows := ~((low < own) & (own < high))).any():
            where = Table.from_database(database, [], by_person=False).locate(rows)
            raise DataError(f'{name} must be above {low} and below {high}, but is not in {where}.')
    return found.reshape(len(groups), len(model.index_to_key), -1, 1)


def _demand(model: Mdcev, parts: Floats, epsilons: Floats) -> Demand:
    (utility, gamma, alpha, price, mu, scale), profile = parts, _profile_of(model)
    is_inside = np.array([key != model.outside_good_key for key in model.index_to_key])
    power, size, noise = 1 / (1 - alpha), price * gamma, epsilons / scale
    translation = size * is_inside[:, None, None]
    if profile is NonMonotonic:
        return Demand(np.log(size) + power * utility, power, translation, mu + noise)
    if profile is Translated:
        return Demand(power * (utility + np.log(alpha) + noise), power, translation)
    return Demand(np.log(size) + power * (utility - np.log(price) + noise), power, translation)


def _forecast(
    model: Mdcev, algorithm: Method, database: Database, budget: Any, epsilons: Sequence[Floats]
) -> list[pd.DataFrame]:
    parts, shapes = _parts(model, database, algorithm), {np.shape(x) for x in epsilons}
    (_, goods, rows, _), shape = parts.shape, next(iter(shapes), ())
    if len(epsilons) != rows or len(shapes) > 1 or shape[1:] != (goods,):
        raise OptionError(
            f'epsilons needs {rows} arrays of one shape, (draws, {goods}), one for each row. It '
            f'has {len(epsilons)}, of the shapes {sorted(shapes)}.'
        )
    budgets = np.broadcast_to(np.asarray(budget, dtype=np.float64), rows)[:, None]
    if not ((budgets > 0) & (budgets < np.inf)).all():
        raise OptionError(f'total_budget must be a positive number, not {budget!r}.')
    size, order = rows_in_block(_LIVE_ARRAYS * shape[0] * goods), np.argsort(model.index_to_key)

    def of_block(first: int) -> Floats:
        block = slice(first, first + size)
        noise = np.ascontiguousarray(np.transpose(epsilons[block], (2, 0, 1)), dtype=np.float64)
        if not np.isfinite(noise).all():
            raise OptionError('epsilons holds a value that is not a finite number.')
        with np.errstate(all='ignore'):
            return allocate(_demand(model, parts[:, :, block], noise), budgets[block])[order]

    columns = pd.Index(sorted(model.index_to_key))
    return [
        pd.DataFrame(row, columns=columns, copy=False)
        for block in map_in_threads(of_block, range(0, rows, size), cpu_count())
        for row in block.transpose(1, 2, 0)
    ]


def forecast(original: Callable[..., Any], model: Mdcev, *args: Any, **kwargs: Any) -> Any:
    """It follows an estimation by STAR. Biogeme keeps ``brute_force``, which is its own check."""
    if isinstance(model.estimation_results, StarResults):
        kwargs.setdefault('algorithm', Method())
    algorithm = take_algorithm(None, kwargs)
    given = inspect.signature(original).bind(model, *args, **kwargs).arguments
    if algorithm is None or given.get('brute_force') or _profile_of(model) is None:
        return original(model, *args, **kwargs)
    return _forecast(model, algorithm, given['database'], given['total_budget'], given['epsilons'])
