"""Biogeme's results object. Each matrix is inverted once, and what is not known is NaN."""

from dataclasses import fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from biogeme.results_processing import (
    EstimateVarianceCovariance,
    EstimationResults,
    RawEstimationResults,
)
from biogeme.tools.likelihood_ratio import LRTuple, likelihood_ratio_test
from scipy.special import ndtr

from biogeme_star.arrays import Floats, Mask
from biogeme_star.errors import OptionError
from biogeme_star.host.facts import Facts
from biogeme_star.host.write.yaml_file import write_results
from biogeme_star.solver.information import Information, square_root
from biogeme_star.solver.records import Iteration
from biogeme_star.studies.optima import Optimum

#: Biogeme ignores this key of the YAML file. Only nearly collinear models have it.
REBASED = 'star_rebased'
# Two searches for one optimum may differ by this much in the log likelihood.
_TIE = 1e-4


def _array(values: Any) -> Any:
    return None if values is None else np.array(values, dtype=np.float64)


def _positive(values: Any) -> Any:
    return np.where(values > 0, values, np.nan)


def correlations(covariance: Floats) -> Floats:
    errors = np.sqrt(_positive(covariance.diagonal()))
    return covariance / errors / errors[:, None]


class _Statistics:
    """What Biogeme's tables take from one covariance matrix."""

    def __init__(self, covariance: Floats, values: list[float], replicates: object) -> None:
        self._covariance, self._values, self.replicates = covariance, np.array(values), replicates
        self.errors = np.sqrt(_positive(covariance.diagonal()))

    @cached_property
    def pairs(self) -> Floats:
        covariance, variances = self._covariance, self.errors**2
        spread = np.sqrt(_positive(variances + variances[:, None] - 2 * covariance))
        tests = (self._values[:, None] - self._values) / spread
        figures = covariance, correlations(covariance), tests, 2 * (1 - ndtr(np.abs(tests)))
        return np.stack(figures, axis=-1)


class StarResults(EstimationResults):
    #: The class that the user asked for, if it is their own.
    star_kind: type = EstimationResults

    def __init__(self, raw_estimation_results: RawEstimationResults, *extras: Any) -> None:
        super().__init__(raw_estimation_results)
        self._set_extras(*extras)

    def _set_extras(
        self,
        iterations: tuple[Iteration, ...] | None = None,
        rebased: dict[str, Any] | None = None,
        optima: list[Optimum] | None = None,
        facts: Facts | None = None,
    ) -> None:
        self.star_iterations, self.star_rebased, self.star_optima = iterations, rebased, optima
        self.star_facts = facts or Facts.stored_in(self.raw_estimation_results)

    def __reduce__(self) -> tuple[Any, ...]:
        # Biogeme's __getattr__ raises an error that pickle does not expect of an empty object.
        return with_star_statistics, (self.star_kind, self.raw_estimation_results, *self._extras)

    @property
    def _extras(self) -> tuple[Any, ...]:
        return self.star_iterations, self.star_rebased, self.star_optima, self.star_facts

    def changed(self, **fields: Any) -> 'StarResults':
        raw = replace(self.raw_estimation_results, **fields)
        return with_star_statistics(self.star_kind, raw, *self._extras)

    def _among(self, names: tuple[str, ...]) -> Mask:
        return np.isin(self.beta_names, names)

    @cached_property
    def _stored_information(self) -> Information:
        raw = self.raw_estimation_results
        stored = self.star_rebased or {'hessian': raw.hessian, 'bhhh': raw.bhhh, 'basis': None}
        has_meat = any(self.star_facts.design)
        return Information(has_meat=has_meat, **{k: _array(x) for k, x in stored.items()})

    @cached_property
    def _held(self) -> Mask:
        """The parameters on bounds, if only the bounds make the point a maximum.

        The inverse of such a Hessian is no covariance, for the other parameters either.
        """
        on_bounds = (_array([self.lower_bounds, self.upper_bounds]) == self.beta_values).any(axis=0)
        is_known = self.are_derivatives_available
        return on_bounds & (is_known and self._stored_information.is_saddle_across(on_bounds))

    @cached_property
    def _information(self) -> Information:
        stored = self._stored_information
        return stored.holding(self._held) if self._held.any() else stored

    def _covariance(self, kind: str) -> Floats:
        """With NaN in the lines and columns of the parameters whose errors are not known."""
        if self.are_derivatives_available and kind in self._information.covariances:
            matrix = self._information.covariances[kind]
        else:
            # Biogeme explains what is missing. For one parameter, its bootstrap's is a number.
            matrix = np.atleast_2d(getattr(super(), f'{kind}_variance_covariance_matrix'))
        unknown = self._among(self.star_facts.unidentified + self.star_facts.diverging)
        if kind != 'bootstrap':
            unknown |= self._held
        if kind in ('robust', 'bhhh') or (kind == 'bootstrap' and self.sample_size == 1):
            unknown |= self._among(self.star_facts.without_scores)
        # At an optimum, the scores of n units span fewer than n directions.
        if kind == 'bhhh' and not self._information.has_meat:
            unknown |= self.sample_size <= (~unknown).sum()
        return np.where(unknown | unknown[:, None], np.nan, matrix)

    rao_cramer_variance_covariance_matrix = property(lambda self: self._covariance('rao_cramer'))
    robust_variance_covariance_matrix = property(lambda self: self._covariance('robust'))
    bhhh_variance_covariance_matrix = property(lambda self: self._covariance('bhhh'))
    bootstrap_variance_covariance_matrix = property(lambda self: self._covariance('bootstrap'))

    def covariance_root(self, kind: str) -> tuple[Floats, Floats]:
        """R with R·Rᵀ the covariance, across ridges too, and the sizes of the unknown errors."""
        # It raises Biogeme's error if there is no such matrix.
        covariance, vanished = self._covariance(kind), self._among(self.star_facts.without_scores)
        is_own = kind != 'bootstrap'
        root = self._information.root(kind, vanished) if is_own else square_root(covariance)
        doubts = np.where(vanished, np.linalg.norm(root, axis=1), np.inf)
        return root, np.where(np.isnan(covariance.diagonal()), doubts, 0)

    def likelihood_ratio_test(
        self, other_model: EstimationResults, significance_level: float = 0.05
    ) -> LRTuple:
        """With clusters or sampling weights, it is scaled as by Satorra and Bentler (2001)."""
        small, large = sorted((self, as_star_results(other_model)), key=lambda x: len(x.beta_names))
        gain = large.final_log_likelihood - small.final_log_likelihood
        sizes = small.number_of_parameters, large.number_of_parameters
        if gain < -small.star_facts.value_error - large.star_facts.value_error - _TIE:
            return super().likelihood_ratio_test(other_model, significance_level)
        if small.star_facts.design != large.star_facts.design:
            raise OptionError('The two models must have the same clusters and kind of weights.')
        if any(large.star_facts.design) and sizes[0] < sizes[1]:
            effects = [each._information.design_effects for each in (small, large)]
            if not (scale := (effects[1] - effects[0]) / (sizes[1] - sizes[0])) > 0:
                raise OptionError(
                    'With clusters or sampling weights, this test needs a correction, which these '
                    'results do not give. Use biogeme_star.wald_test on the larger model.'
                )
            gain /= scale
        return likelihood_ratio_test(
            (0.0, sizes[0]), (max(gain, 0.0), sizes[1]), significance_level
        )

    def get_betas_for_sensitivity_analysis(
        self,
        my_betas: list[str] | None = None,
        size: int = 100,
        use_bootstrap: bool = True,
        variance_covariance_type: EstimateVarianceCovariance = EstimateVarianceCovariance.ROBUST,
    ) -> list[dict[str, float]]:
        """Normal vectors in any units. They cross a ridge, so that forecasts keep their spread."""
        if use_bootstrap:
            return super().get_betas_for_sensitivity_analysis(my_betas, size)
        root, _ = self.covariance_root(variance_covariance_type.name.lower())
        noise = np.random.standard_normal((size, root.shape[1]))  # noqa: NPY002 - as in Biogeme
        vectors = self.beta_values + noise @ root.T * ~self._among(self.star_facts.diverging)
        names = self.beta_names if my_betas is None else my_betas
        chosen = vectors[:, list(map(self.get_parameter_index, names))]
        return [dict(zip(names, vector, strict=True)) for vector in chosen]

    @cached_property
    def _known(self) -> dict[EstimateVarianceCovariance, _Statistics]:
        return {}

    def _statistics(self, kind: EstimateVarianceCovariance) -> _Statistics:
        raw, known = self.raw_estimation_results, self._known.get(kind)
        # A bootstrap may be added later.
        if known is None or known.replicates != raw.bootstrap:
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

    def get_parameter_t_test_from_index(
        self,
        parameter_index: int,
        estimate_var_covar: EstimateVarianceCovariance | None = None,
        target: float = 0.0,
    ) -> float:
        error = self.get_parameter_std_err_from_index(parameter_index, estimate_var_covar)
        return float((self.get_parameter_value_from_index(parameter_index) - target) / error)

    def calculate_test(self, i: int, j: int, matrix: Floats) -> float:
        spread = np.sqrt(_positive(matrix[i, i] + matrix[j, j] - 2 * matrix[i, j]))
        return float((self.beta_values[i] - self.beta_values[j]) / spread)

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

    @property
    def condition_number(self) -> float:
        smallest = self.smallest_eigenvalue
        return self.largest_eigenvalue / smallest if smallest else np.inf

    def dump_yaml_file(self, filename: str) -> None:
        raw = self.raw_estimation_results
        entries = {field.name: getattr(raw, field.name) for field in fields(raw)}
        # Biogeme has had this flag since 3.3.4.
        if not getattr(raw, 'bootstrap_complete', True):
            entries['bootstrap_complete'] = False
        write_results(
            filename, entries | ({REBASED: self.star_rebased} if self.star_rebased else {})
        )


@cache
def _with_our_methods(kind: type) -> type:
    if issubclass(kind, StarResults) or issubclass(StarResults, kind):
        return kind if issubclass(kind, StarResults) else StarResults
    return type(kind.__name__, (kind, StarResults), {'star_kind': kind})


def with_star_statistics(
    kind: type, raw: RawEstimationResults, *extras: Any, **named: Any
) -> StarResults:
    """Results of the class ``kind``, which is Biogeme's or a user's own subclass of it."""
    results = _with_our_methods(kind)(raw_estimation_results=raw)
    results._set_extras(*extras, **named)
    return results


def as_star_results(results: EstimationResults) -> StarResults:
    is_ours = isinstance(results, StarResults)
    return results if is_ours else StarResults(results.raw_estimation_results)


def facts_of(results: EstimationResults) -> Facts:
    return as_star_results(results).star_facts
