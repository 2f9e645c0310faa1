"""Everything that we replace in other packages. docs/architecture.md says what each patch does."""

import inspect
import pkgutil
from collections.abc import Mapping
from functools import cache, wraps
from typing import Any, NamedTuple

from biogeme import optimization
from biogeme.biogeme import BIOGEME

from biogeme_star.host import (
    bayesian,
    choice_sets,
    entries,
    estimate,
    mdcev,
    searches,
    simulation,
    stability,
)
from biogeme_star.host.catalog import estimate_catalog
from biogeme_star.host.read import draws, notes, reloading
from biogeme_star.host.routing import Replacement, routed, routed_function
from biogeme_star.host.searches import for_a_search
from biogeme_star.host.switch import tell_worker
from biogeme_star.host.validation import validate
from biogeme_star.host.version import INSTALLED
from biogeme_star.host.write import reports
from biogeme_star.options import Method


class Patch(NamedTuple):
    #: A module or a class, as ``pkgutil.resolve_name`` takes it.
    owner: str
    name: str
    replacement: Replacement
    #: The first Biogeme 3.3.x that has it.
    since: int = 2

    def apply(self) -> None:
        owner = pkgutil.resolve_name(self.owner)
        old = inspect.getattr_static(owner, self.name)
        original: Any = old.fget if isinstance(old, property) else getattr(old, '__func__', old)

        @wraps(original)
        def new(*args: Any, **kwargs: Any) -> Any:
            return self.replacement(original, *args, **kwargs)

        setattr(
            owner, self.name, type(old)(new) if isinstance(old, property | classmethod) else new
        )


_MODEL, _RESULTS = 'biogeme.biogeme:BIOGEME', 'biogeme.results_processing'
_EXPRESSIONS, _SEARCH = 'biogeme.expressions', 'biogeme.assisted'
# fmt: off
AT_IMPORT = (
    Patch(_MODEL, 'simulate', entries.with_unselected_betas),
    Patch(_MODEL, '_validate_loaded_parameter_names', entries.accept_selected_names, since=3),
    Patch(_MODEL, 'estimate', routed(for_a_search(estimate.estimate), leads=True)),
    Patch(_MODEL, 'quick_estimate', routed(for_a_search(estimate.quick_estimate), leads=True)),
    Patch(_MODEL, 'estimate_or_load', routed(for_a_search(estimate.estimate_or_load))),
    Patch(_MODEL, 'estimate_catalog', routed(estimate_catalog)),
    Patch(_MODEL, '_bootstrap', routed(estimate.resume_bootstrap)),
    Patch(_MODEL, 'validate', routed(validate, follows=True)),
    Patch(_MODEL, 'simulate', routed(simulation.simulate, follows=True)),
    Patch(_MODEL, 'confidence_intervals', routed(simulation.confidence_intervals, follows=True)),
    Patch(_MODEL, 'calculate_init_likelihood', routed(simulation.initial_value, follows=True)),
    Patch(_MODEL, 'check_monte_carlo_stability', stability.check, since=4),
    Patch('biogeme.monte_carlo_diagnostic', 'make_diagnostic_evaluator', stability.evaluator, 4),
    Patch(_MODEL, 'from_configuration_and_controller', searches.with_the_users_settings),
    Patch(f'{_SEARCH}:AssistedSpecification', 'run', searches.search),
    Patch(f'{_SEARCH}:ParetoPostProcessing', 'reestimate', searches.search),
    Patch('biogeme.jax_calculator.single_formula', 'calculate_single_formula_from_expression',
          routed_function(simulation.single_formula)),
    Patch('biogeme.sampling_of_alternatives:ChoiceSetsGeneration', 'sample_and_merge',
          routed_function(choice_sets.sample_and_merge)),
    Patch('biogeme.mdcev.mdcev:Mdcev', 'forecast', mdcev.forecast),
    Patch(_MODEL, 'bayesian_estimation', bayesian.estimate),
    Patch(_MODEL, 'bayesian_estimation_or_load_summary', bayesian.estimate_or_load, since=3),
    Patch(_MODEL, 'simulate_bayesian', routed(bayesian.simulate, follows=True)),
    Patch('biogeme.bayesian_estimation:BayesianResults', 'from_netcdf', bayesian.load),
    Patch(_MODEL, 'model_elements', draws.with_our_draws),
    Patch('biogeme.draws.factory:DrawFactory', 'make_draw_specs', draws.with_sobol),
    Patch('biogeme.database:Database', 'reset_indices', notes.note_labels),
    Patch(f'{_EXPRESSIONS}:PanelLikelihoodTrajectory', 'change_init_values', notes.note_values),
    Patch(f'{_EXPRESSIONS}:Beta', 'change_init_values', notes.forget_value),
    Patch(f'{_RESULTS}:EstimationResults', 'from_yaml_file', reloading.from_yaml_file),
    Patch(f'{_RESULTS}.html_output', 'get_html_one_pair_of_parameters', reports.html_pair),
    Patch(f'{_RESULTS}.pandas_output', 'get_pandas_one_pair_of_parameters', reports.pandas_pair),
    Patch(f'{_RESULTS}.f12_output', 'calculates_correlation_matrix', reports.known_correlations),
)
# fmt: on
AT_ENABLE = (
    Patch('multiprocessing.spawn', 'get_preparation_data', tell_worker),
    Patch('joblib.externals.loky.backend.spawn', 'get_preparation_data', tell_worker),
)


def install(algorithms: Mapping[str, Method]) -> None:
    # Being listed makes a name valid in the constructor and in biogeme.toml.
    optimization.algorithms.update(algorithms)
    if INSTALLED.micro < 3:
        BIOGEME.estimate_or_load = estimate.estimate_or_load_without_star
    for patch in AT_IMPORT:
        if patch.since <= INSTALLED.micro:
            patch.apply()


@cache
def reach_workers() -> None:
    for patch in AT_ENABLE:
        patch.apply()
