"""Biogeme's results object, with each matrix inverted once, and scaled first."""

from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from biogeme.results_processing import (
    EstimateVarianceCovariance,
    EstimationResults,
    RawEstimationResults,
)
from scipy.special import ndtr

from biogeme_star.arrays import Floats
from biogeme_star.host.yaml_file import write_results
from biogeme_star.solver.records import Iteration
from biogeme_star.studies.information import Information
from biogeme_star.studies.optima import Optimum

SAMPLING, COUNTS = 'sampling weights', 'counts'
# Biogeme ignores this key of the YAML file. Only nearly collinear models have it.
_REBASED = 'star_rebased'
# Biogeme's mark for a figure that does not exist.
_UNDEFINED = float(np.finfo(np.float64).max)


def _array(values: Any) -> Any:
    return None if values is None else np.array(values, dtype=np.float64)


class _Statistics:
    """What Biogeme's tables take from one covariance matrix."""

    def __init__(self, covariance: Floats, values: list[float], bootstrap: object) -> None:
        self._covariance, self._values, self.bootstrap = covariance, np.array(values), bootstrap
        variances = covariance.diagonal()
        self.errors = np.where(variances < 0, _UNDEFINED, np.sqrt(np.abs(variances)))

    @cached_property
    def pairs(self) -> Floats:
        covariance, variances = self._covariance, self._covariance.diagonal()
        correlation = np.full_like(covariance, _UNDEFINED)
        if (variances > 0).all():
            correlation = covariance / self.errors / self.errors[:, None]
        spread = variances + variances[:, None] - 2 * covariance
        with np.errstate(all='ignore'):
            tests = (self._values[:, None] - self._values) / np.sqrt(spread)
        tests[spread <= 0] = _UNDEFINED
        return np.stack([covariance, correlation, tests, 2 * (1 - ndtr(np.abs(tests)))], axis=-1)


class StarResults(EstimationResults):
    def __init__(
        self,
        raw_estimation_results: RawEstimationResults,
        iterations: tuple[Iteration, ...] | None = None,
        rebased: dict[str, Any] | None = None,
        optima: list[Optimum] | None = None,
    ) -> None:
        super().__init__(raw_estimation_results)
        self.star_iterations, self.star_rebased, self.star_optima = iterations, rebased, optima
        self._known: dict[EstimateVarianceCovariance, _Statistics] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Biogeme's __getattr__ raises an error that pickle does not expect of an empty object.
        return StarResults, (self.raw_estimation_results, *self._extras)

    @property
    def _extras(self) -> tuple[Any, ...]:
        return self.star_iterations, self.star_rebased, self.star_optima

    def changed(self, **fields: Any) -> 'StarResults':
        return StarResults(replace(self.raw_estimation_results, **fields), *self._extras)

    @cached_property
    def _covariances(self) -> dict[str, Floats]:
        raw = self.raw_estimation_results
        stored = self.star_rebased or {'hessian': raw.hessian, 'bhhh': raw.bhhh, 'basis': None}
        messages = raw.optimization_messages or {}
        is_filling = messages.get('Weights') == SAMPLING or 'Clusters' in messages
        matrices = {name: _array(values) for name, values in stored.items()}
        return Information(is_filling=is_filling, **matrices).covariances()

    def _covariance(self, kind: str) -> Any:
        if self.are_derivatives_available and kind in self._covariances:
            return self._covariances[kind].copy()
        # Biogeme explains what is missing.
        return getattr(super(), f'{kind}_variance_covariance_matrix')

    rao_cramer_variance_covariance_matrix = property(lambda self: self._covariance('rao_cramer'))
    robust_variance_covariance_matrix = property(lambda self: self._covariance('robust'))
    bhhh_variance_covariance_matrix = property(lambda self: self._covariance('bhhh'))

    @property
    def bootstrap_variance_covariance_matrix(self) -> Floats:
        # For one parameter, Biogeme's is a number.
        return np.atleast_2d(super().bootstrap_variance_covariance_matrix)

    def _statistics(self, kind: EstimateVarianceCovariance) -> _Statistics:
        raw, known = self.raw_estimation_results, self._known.get(kind)
        # A bootstrap may be added later.
        if known is None or known.bootstrap is not raw.bootstrap:
            covariance = self.get_variance_covariance_matrix(kind)
            known = self._known[kind] = _Statistics(covariance, raw.beta_values, raw.bootstrap)
        return known

    def pair_statistics(self, kind: EstimateVarianceCovariance) -> Floats:
        """For each two parameters: covariance, correlation, and the test of their equality."""
        return self._statistics(kind).pairs

    def get_parameter_std_err_from_index(
        self, parameter_index: int, estimate_var_covar: EstimateVarianceCovariance | None = None
    ) -> Any:
        kind = estimate_var_covar or self.get_default_variance_covariance_matrix()
        if self.are_derivatives_available and 0 <= parameter_index < self.number_of_parameters:
            return self._statistics(kind).errors[parameter_index]
        return super().get_parameter_std_err_from_index(parameter_index, kind)

    @cached_property
    def _distance_to_bounds(self) -> float:
        bounds = _array([self.lower_bounds, self.upper_bounds])
        return float(np.fmin.reduce(np.abs(bounds - self.beta_values), axis=None, initial=np.inf))

    def is_any_bound_active(self, threshold: float = 1e-6) -> bool:
        return self._distance_to_bounds <= threshold

    @cached_property
    def _eigen_structure(self) -> tuple[Floats, Floats]:
        return super().eigen_structure()

    def eigen_structure(self) -> tuple[Floats, Floats]:
        values, vectors = self._eigen_structure
        return values.copy(), vectors.copy()

    def dump_yaml_file(self, filename: str) -> None:
        raw = self.raw_estimation_results
        entries = {field.name: getattr(raw, field.name) for field in fields(raw)}
        write_results(
            filename, entries | ({_REBASED: self.star_rebased} if self.star_rebased else {})
        )


def reloaded(results: EstimationResults, filename: str) -> StarResults:
    """Results that Biogeme has read from this file, with the errors that they first had."""
    _, key, rest = Path(filename).read_text(encoding='utf-8').rpartition(f'\n{_REBASED}:')
    rebased = yaml.safe_load(key + rest)[_REBASED] if key else None
    return StarResults(results.raw_estimation_results, rebased=rebased)
