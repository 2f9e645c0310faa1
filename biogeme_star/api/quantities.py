"""Functions of the estimates, with their standard errors by the delta method."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from biogeme.database import Database
from biogeme.expressions import Variable
from biogeme.results_processing import EstimationResults
from scipy.stats import chi2, norm

from biogeme_star.arrays import Floats
from biogeme_star.errors import ModelError, OptionError
from biogeme_star.host.means import Formulas, ReadMeans, Weight, named
from biogeme_star.host.read.trees import walk
from biogeme_star.host.star_results import as_star_results

_KINDS = 'robust', 'rao_cramer', 'bhhh', 'bootstrap'
# Two integrations may differ by this share of a standard error, in a mean and in that error.
# They may always differ by this share of the mean.
_MOST_GAP, _LEAST_GAP = 0.2, 1e-4
# An error is known if unknown ones make up less than this share of it, as a deviation at 0 does.
_MOST_DOUBT = 0.01
# With restrictions of unit variance, a direction of less deviation than this repeats the others.
_REDUNDANT = 1e-7


def _linearised(results: EstimationResults, read: ReadMeans, index: pd.Index) -> pd.DataFrame:
    """A line for each mean, with its value and its gradient, and both again by other points."""
    found, lines = read.checked(), np.zeros((len(index), 2, 1 + len(results.beta_names)))
    other = read.means(read.theta, on_other_points=True) if read.means.has_points else found
    columns = [0, *(1 + results.beta_names.index(name) for name in read.names)]
    lines[..., columns] = np.stack([found, other], axis=2).reshape(len(index), 2, -1)
    return pd.DataFrame(lines.reshape(len(index), -1), index)


def _of_the_betas(results: EstimationResults, formulas: Formulas) -> pd.DataFrame:
    formulas, no_data = named(formulas), Database('none', pd.DataFrame({' ': [0.0]}))
    if columns := [leaf.name for leaf in walk(formulas.values()) if isinstance(leaf, Variable)]:
        raise OptionError(f'{columns[0]!r} is a column. For a formula with data, use aggregate.')
    read = ReadMeans(results.get_beta_values(), no_data, formulas)
    return _linearised(results, read, pd.Index(formulas))


def _roots(results: EstimationResults, lines: pd.DataFrame, covariance: str) -> Floats:
    """R with R·Rᵀ the covariance of the means. One that rests on an unknown error has NaN."""
    if covariance not in _KINDS:
        raise OptionError(f'covariance must be one of {_KINDS}, not {covariance!r}.')
    own, other = np.hsplit(lines.to_numpy(), 2)
    root, doubts = as_star_results(results).covariance_root(covariance)
    roots, gaps = own[:, 1:] @ root, own - other
    noise = np.hypot(gaps[:, 0], np.linalg.norm(gaps[:, 1:] @ root, axis=1))
    allowed = _MOST_GAP * np.linalg.norm(roots, axis=1) + _LEAST_GAP * (1 + np.abs(own[:, 0]))
    if (is_unsettled := noise > allowed).any():
        raise ModelError(
            f'The mean of {lines.index[is_unsettled][0]!r} over its draws does not settle, and may '
            'not exist. That is so for a ratio whose denominator can be 0, such as a normal one.'
        )
    doubt = (np.abs(own[:, 1:]) * np.where(own[:, 1:] == 0, 0, doubts)).sum(axis=1, keepdims=True)
    return np.where(doubt > _MOST_DOUBT * np.linalg.norm(roots, axis=1)[:, None], np.nan, roots)


def _table(
    results: EstimationResults, lines: pd.DataFrame, level: float, covariance: str
) -> pd.DataFrame:
    if not 0 < level < 1:
        raise OptionError(f'level must be between 0 and 1, not {level!r}.')
    table = pd.DataFrame({'estimate': lines[0]})
    table['std_err'] = np.linalg.norm(_roots(results, lines, covariance), axis=1)
    margin = norm.ppf((1 + level) / 2) * table['std_err']
    t_stat = table['estimate'] / table['std_err'].where(table['std_err'] > 0)
    return table.assign(t_stat=t_stat, lower=lines[0] - margin, upper=lines[0] + margin)


def delta_method(
    results: EstimationResults,
    formulas: Formulas,
    *,
    level: float = 0.95,
    covariance: str = 'robust',
) -> pd.DataFrame:
    """For each formula of Betas: ``estimate``, ``std_err``, ``t_stat``, ``lower`` and ``upper``.

    A formula with draws stands for its mean over them.
    """
    return _table(results, _of_the_betas(results, formulas), level, covariance)


def aggregate(
    results: EstimationResults,
    database: Database,
    formulas: Formulas,
    weight: Weight = None,
    by: str | Sequence[str] | None = None,
    *,
    baseline: Database | None = None,
    level: float = 0.95,
    covariance: str = 'robust',
) -> pd.DataFrame:
    """The columns of ``delta_method`` for each formula's weighted mean over the rows.

    :param weight: a column's name or a formula, which may depend on Betas.
    :param by: one or several columns, whose values make the segments.
    :param baseline: another database, whose means are subtracted.
    """
    formulas, columns = named(formulas), [by] if isinstance(by, str) else list(by or ())

    def lines_of(data: Database) -> pd.DataFrame:
        read = ReadMeans(results.get_beta_values(), data, formulas, weight, columns)
        keys = [(*segment, name) for segment, name in product(read.segments, formulas)]
        index = pd.MultiIndex.from_tuples(keys, names=[*columns, None])
        return _linearised(results, read, index if columns else pd.Index(formulas))

    lines = lines_of(database)
    return _table(
        results, lines if baseline is None else lines - lines_of(baseline), level, covariance
    )


def wald_test(
    results: EstimationResults, restrictions: Formulas, *, covariance: str = 'robust'
) -> pd.Series:
    """``statistic``, ``degrees_of_freedom`` and ``p_value``, if all the formulas should be 0.

    A restriction that follows from the others adds no degree of freedom.
    """
    lines = _of_the_betas(results, restrictions)
    roots, statistic, count = _roots(results, lines, covariance), np.nan, len(lines)
    if not (errors := np.linalg.norm(roots, axis=1)).all():
        raise OptionError(
            f'The restriction {lines.index[errors == 0][0]!r} moves with no estimate.'
        )
    if np.isfinite(errors).all():
        gaps, roots = lines[0].to_numpy() / errors, roots / errors[:, None]
        moves, _, count, _ = np.linalg.lstsq(roots, gaps, _REDUNDANT)
        if not np.allclose(roots @ moves, gaps, 1e-4, 1e-4):
            raise OptionError(
                'The restrictions contradict each other, or are too many for the clusters.'
            )
        statistic = moves @ moves
    figures = {'statistic': statistic, 'degrees_of_freedom': count}
    return pd.Series(figures | {'p_value': chi2.sf(statistic, count)})
