"""Let Biogeme take our results for one entry of a catalog that STAR has read.

Biogeme also lists the Betas of the branches that are not selected, and our results do not.
"""

from collections.abc import Callable
from typing import Any

from biogeme.biogeme import BIOGEME

from biogeme_star.host.read.notes import has_catalog_that_star_read
from biogeme_star.host.read.specification import free_betas


def with_unselected_betas(original: Callable[..., Any], self: BIOGEME, the_beta_values: Any) -> Any:
    values = the_beta_values
    is_ours = isinstance(values, dict) and has_catalog_that_star_read(self)
    if is_ours and values.keys() >= free_betas(self).keys():
        values = self.expressions_registry.free_betas_init_values | values
    return original(self, values)


def accept_selected_names(
    original: Callable[..., None], self: BIOGEME, loaded_names: list[str], source: str
) -> None:
    if not (has_catalog_that_star_read(self) and set(loaded_names) == free_betas(self).keys()):
        original(self, loaded_names, source)
