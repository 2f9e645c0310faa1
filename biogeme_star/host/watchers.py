"""Small wrappers around Biogeme that change nothing for a model that STAR has not touched."""

from functools import wraps
from typing import Any

import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database

from biogeme_star.host.draws import lend_draws, teach_sobol
from biogeme_star.host.initial_values import watch_initial_values
from biogeme_star.host.reloading import reload_our_files
from biogeme_star.host.specification import free_betas, remember_labels

# Half a gigabyte.
_TOO_MANY_CELLS_TO_COPY = 2**26


def _watch_labels() -> None:
    original = Database.reset_indices

    @wraps(original)
    def reset_indices(database: Database) -> None:
        remember_labels(database)
        frame = database.dataframe
        # Biogeme copies the table here, even if its rows are numbered already.
        is_numbered = isinstance(frame.index, pd.RangeIndex) and frame.index.equals(
            pd.RangeIndex(len(frame))
        )
        if not (is_numbered and frame.size > _TOO_MANY_CELLS_TO_COPY):
            original(database)

    Database.reset_indices = reset_indices


def _share_draws() -> None:
    original = BIOGEME.model_elements.fget

    @wraps(original)
    def model_elements(biogeme: BIOGEME) -> Any:
        result = original(biogeme)
        lend_draws(biogeme, result)
        return result

    BIOGEME.model_elements = property(model_elements)


def _accept_results_of_an_entry() -> None:
    """Biogeme also lists the Betas of a catalog's unselected branches. Our results do not."""
    simulate = BIOGEME.simulate

    @wraps(simulate)
    def simulate_entry(biogeme: BIOGEME, the_beta_values: Any) -> Any:
        if (
            isinstance(the_beta_values, dict)
            and the_beta_values.keys() >= free_betas(biogeme).keys()
        ):
            unused = {
                beta.name: beta.init_value for beta in biogeme.expressions_registry.free_betas
            }
            the_beta_values = unused | the_beta_values
        return simulate(biogeme, the_beta_values)

    BIOGEME.simulate = simulate_entry
    if hasattr(BIOGEME, '_validate_loaded_parameter_names'):  # Since 3.3.3.
        validate = BIOGEME._validate_loaded_parameter_names

        @wraps(validate)
        def validate_names(biogeme: BIOGEME, loaded_names: list[str], source: str) -> None:
            if set(loaded_names) != free_betas(biogeme).keys():
                validate(biogeme, loaded_names, source)

        BIOGEME._validate_loaded_parameter_names = validate_names


def install() -> None:
    _watch_labels()
    _share_draws()
    teach_sobol()
    watch_initial_values()
    reload_our_files()
    _accept_results_of_an_entry()
