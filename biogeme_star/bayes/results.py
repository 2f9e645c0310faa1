"""Biogeme's Bayesian results, with figures that never need a whole array over the rows."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from biogeme.bayesian_estimation import BayesianResults
from joblib import cpu_count

from biogeme_star.bayes.arrays import groups_of, inference_data
from biogeme_star.bayes.criteria import Criteria, criteria
from biogeme_star.bayes.netcdf import write_netcdf


def _figure(switch: str, read: Any) -> Any:
    """A property that is ``None`` unless Biogeme's setting of that name is on."""
    return property(lambda self: float(read(self.star_criteria)) if getattr(self, switch) else None)


class StarBayesianResults(BayesianResults):
    """``loo_res`` and ``waic_res`` stay ArviZ's own, which it works out when they are asked for."""

    star_threads = cpu_count()
    _idata: Any

    def ensure_diagnostics(self) -> None:
        """Biogeme works them out for every row too, and then reports only those of the scalars."""
        whole, scalars = self._idata, groups_of(self._idata)['posterior'][list(self.parameters)]
        self._idata = inference_data({'posterior': scalars})
        try:
            super().ensure_diagnostics()
        finally:
            self._idata = whole

    @cached_property
    def star_criteria(self) -> Criteria:
        sizes = [beta.effective_sample_size_bulk for beta in self.parameter_estimates().values()]
        efficiency = np.nan_to_num(np.mean(sizes) / self.posterior_draws, nan=1)
        wanted = float(efficiency) if self.calculate_loo else None
        return criteria(self.log_likelihood.variable, wanted, self.star_threads)

    posterior_predictive_loglike = _figure('calculate_likelihood', lambda x: x.log_means.sum())
    expected_log_likelihood = _figure('calculate_likelihood', lambda x: x.totals.mean())
    best_draw_log_likelihood = _figure('calculate_likelihood', lambda x: x.totals.max())
    waic = _figure('calculate_waic', lambda x: x.waic.value)
    waic_se = _figure('calculate_waic', lambda x: x.waic.error)
    p_waic = _figure('calculate_waic', lambda x: x.waic.parameters)
    loo = _figure('calculate_loo', lambda x: x.loo.value)
    loo_se = _figure('calculate_loo', lambda x: x.loo.error)
    p_loo = _figure('calculate_loo', lambda x: x.loo.parameters)

    def dump(self, path: str) -> None:
        write_netcdf(self.raw_bayesian_results, Path(path), self.star_threads)
