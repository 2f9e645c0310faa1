"""The assisted search under STAR. Its own objects keep the user's settings and weight."""

import copy
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from biogeme.biogeme import BIOGEME

from biogeme_star.algorithm import StarNewton
from biogeme_star.errors import DataError, ModelError
from biogeme_star.host.catalog import log_refusal
from biogeme_star.host.results import refused_results, was_interrupted
from biogeme_star.host.star_results import StarResults

#: The user's object during an assisted search.
searching: ContextVar[BIOGEME | None] = ContextVar('searching', default=None)


def for_a_search(estimate: Callable[..., StarResults]) -> Callable[..., StarResults]:
    """In a search, Ctrl-C stops all the models, and a refusal only one."""

    def method(biogeme: BIOGEME, algorithm: StarNewton, **arguments: Any) -> StarResults:
        if searching.get() is None:
            return estimate(biogeme, algorithm, **arguments)
        try:
            results = estimate(biogeme, algorithm, **arguments)
        except (DataError, ModelError) as error:
            log_refusal(biogeme.star_entry, error)
            return refused_results(biogeme, error)
        if was_interrupted(results):
            raise KeyboardInterrupt
        return results

    return method


def keep_settings() -> None:
    original = BIOGEME.from_configuration_and_controller.__func__

    @wraps(original)
    def build(cls: type, config_id: str, *args: Any, **kwargs: Any) -> BIOGEME:
        parent = searching.get()
        if parent is None:
            return original(cls, config_id, *args, **kwargs)
        # A copy, because the search switches the reports off.
        kwargs['parameters'] = copy.deepcopy(parent.biogeme_parameters)
        child = original(cls, config_id, *args, **kwargs)
        child.star_entry, child.random_number_generators = (
            config_id,
            parent.random_number_generators,
        )
        if parent.weight is not None:
            child.formulas[parent.weight_name] = parent.weight.deep_flat_copy()
        return child

    BIOGEME.from_configuration_and_controller = classmethod(build)
