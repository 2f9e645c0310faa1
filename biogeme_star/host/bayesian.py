"""Route the Bayesian calls. ``biogeme_star.bayes`` is imported only when one asks for STAR."""

import logging
from collections.abc import Callable
from contextvars import copy_context
from pkgutil import resolve_name
from typing import Any

from biogeme.bayesian_estimation import BayesianResults
from biogeme.biogeme import BIOGEME

from biogeme_star.errors import NotApplicable
from biogeme_star.host.switch import inherited, take_algorithm

logger = logging.getLogger('biogeme.star')


def _ours(name: str) -> Any:
    return resolve_name(f'biogeme_star.bayes.{name}')


def estimate(original: Callable[..., Any], self: BIOGEME, /, *args: Any, **kwargs: Any) -> Any:
    if (algorithm := take_algorithm(self, kwargs)) is not None:
        try:
            return _ours('estimation:estimate')(self, algorithm, *args, **kwargs)
        except NotApplicable as obstacle:
            logger.warning("STAR: %s, so Biogeme's own sampler is used.", obstacle)
    return original(self, *args, **kwargs)


def estimate_or_load(
    original: Callable[..., Any], self: BIOGEME, /, *args: Any, **kwargs: Any
) -> Any:
    context = copy_context()
    context.run(inherited.set, take_algorithm(self, kwargs))
    return context.run(original, self, *args, **kwargs)


def simulate(*args: Any, **kwargs: Any) -> Any:
    return _ours('simulation:simulate')(*args, **kwargs)


def load(original: Callable[..., Any], cls: type, /, *args: Any, **kwargs: Any) -> Any:
    is_ours = take_algorithm(None, kwargs) is not None and cls is BayesianResults
    return original(_ours('results:StarBayesianResults') if is_ours else cls, *args, **kwargs)
