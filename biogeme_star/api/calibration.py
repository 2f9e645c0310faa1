"""Set a model's constants so that it reproduces known shares."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from biogeme.database import Database
from biogeme.expressions import Beta, Expression
from biogeme.results_processing import EstimationResults
from scipy.optimize import least_squares

from biogeme_star.arrays import Floats
from biogeme_star.errors import OptionError
from biogeme_star.host.means import ReadMeans, Weight, named

# A share is met within this part of its target. Targets that can be met take about five steps.
_TOLERANCE, _MOST_STEPS = 1e-6, 60


def calibrate(
    results: EstimationResults,
    database: Database,
    shares: Mapping[str, Expression],
    targets: Mapping[str, float],
    constants: Sequence[str | Beta],
    weight: Weight = None,
) -> dict[str, float]:
    """The estimates, with ``constants`` at which the mean ``shares`` are the ``targets``."""
    shares, values = named(shares), results.get_beta_values()
    names = [x.name if isinstance(x, Beta) else x for x in constants]
    for name, target in targets.items():
        if name not in shares:
            raise OptionError(f'The target {name!r} names none of the shares: {list(shares)}.')
        if not 0 < target < 1:
            raise OptionError(f'The target for {name!r} must be between 0 and 1, not {target!r}.')
    read = ReadMeans(values, database, named({name: shares[name] for name in targets}), weight)
    if unknown := [name for name in names if name not in read.names] or not names:
        raise OptionError(f'The constants must be free Betas of the shares, unlike {unknown}.')
    free, wanted = [read.names.index(name) for name in names], np.array(list(targets.values()))
    read.checked()

    @lru_cache(maxsize=1)
    def at(*own: float) -> Floats:
        theta = read.theta.copy()
        theta[free] = own
        return read.means(theta)[0]

    # A logit's log shares are nearly linear in its constants.
    solution = least_squares(
        lambda x: np.log(at(*x)[:, 0].clip(np.finfo(np.float64).tiny) / wanted),
        read.theta[free],
        lambda x: np.nan_to_num(at(*x)[:, 1:][:, free] / at(*x)[:, :1]),
        gtol=None,
        max_nfev=_MOST_STEPS,
    )
    if np.abs(solution.fun).max() > _TOLERANCE:
        nearest = dict(zip(targets, at(*solution.x)[:, 0].round(6).tolist(), strict=True))
        raise OptionError(
            f'No values of {", ".join(names)} meet the targets. The nearest shares are {nearest}. '
            'Check that the targets can add up to 1, that each alternative but one has a constant, '
            'and that each is available often enough.'
        )
    return values | dict(zip(names, solution.x.tolist(), strict=True))
