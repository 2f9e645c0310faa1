"""The assisted search under STAR. Its own objects keep the user's settings and weight."""

import copy
import logging
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

from biogeme.biogeme import BIOGEME

from biogeme_star.errors import DataError, ModelError
from biogeme_star.host.star_results import StarResults, facts_of
from biogeme_star.host.switch import inherited, take_algorithm
from biogeme_star.host.write.results import refused_results
from biogeme_star.options import Method

logger = logging.getLogger('biogeme.star')
# The user's object during an assisted search.
_searching: ContextVar[BIOGEME | None] = ContextVar('searching', default=None)


def search(original: Callable[..., Any], self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (algorithm := take_algorithm(self.biogeme_object, kwargs)) is None:
        return original(self, *args, **kwargs)
    context = copy_context()
    context.run(inherited.set, algorithm)
    context.run(_searching.set, self.biogeme_object)
    found = context.run(original, self, *args, **kwargs)
    return {key: results for key, results in found.items() if not facts_of(results).was_refused}


def for_a_search(estimate: Callable[..., StarResults]) -> Callable[..., StarResults]:
    """In a search, Ctrl-C stops all the models, and a refusal only one."""

    def method(biogeme: BIOGEME, algorithm: Method, **arguments: Any) -> StarResults:
        if _searching.get() is None:
            return estimate(biogeme, algorithm, **arguments)
        try:
            results = estimate(biogeme, algorithm, **arguments)
        except (DataError, ModelError) as error:
            logger.warning('STAR, %s: left out. %s', biogeme.star_entry, error)
            return refused_results(biogeme, error)
        if results.star_facts.was_interrupted:
            raise KeyboardInterrupt
        return results

    return method


def with_the_users_settings(
    original: Callable[..., BIOGEME], cls: type, config_id: str, *args: Any, **kwargs: Any
) -> BIOGEME:
    if (parent := _searching.get()) is None:
        return original(cls, config_id, *args, **kwargs)
    # A copy, because the search switches the reports off.
    kwargs['parameters'] = copy.deepcopy(parent.biogeme_parameters)
    child = original(cls, config_id, *args, **kwargs)
    child.star_entry, child.random_number_generators = config_id, parent.random_number_generators
    if parent.weight is not None:
        child.formulas[parent.weight_name] = parent.weight.deep_flat_copy()
    return child
