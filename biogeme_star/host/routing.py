"""Send a call to STAR when that is asked for, and to Biogeme otherwise."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

from biogeme.biogeme import BIOGEME

from biogeme_star.host.switch import take_algorithm

logger = logging.getLogger('biogeme.star')

#: Takes what it replaces, and then that one's arguments.
Replacement = Callable[..., Any]
# Arguments of ``estimate`` that Biogeme still lets through, and ignores.
_OBSOLETE = ('recycle', 'bootstrap', 'algo_parameters', 'algoParameters')


def routed(ours: Callable[..., Any], follows: bool = False, leads: bool = False) -> Replacement:
    """Give a method of BIOGEME an ``algorithm=`` argument. ``ours`` receives the others by name.

    A method that ``follows`` takes the algorithm of the object's last one that ``leads``.
    """

    def method(original: Callable[..., Any], self: BIOGEME, /, *args: Any, **kwargs: Any) -> Any:
        if follows:
            kwargs.setdefault('algorithm', vars(self).get('star_algorithm'))
        if (algorithm := take_algorithm(self, kwargs)) is None:
            if leads:
                vars(self).pop('star_algorithm', None)
            return original(self, *args, **kwargs)
        signature, name = inspect.signature(original), original.__name__
        for obsolete in set(_OBSOLETE).intersection(kwargs).difference(signature.parameters):
            logger.warning('The argument %r of %s is obsolete, and is ignored.', obsolete, name)
            del kwargs[obsolete]
        arguments = signature.bind(self, *args, **kwargs).arguments
        del arguments['self']
        return ours(self, algorithm, **arguments.pop('kwargs', {}), **arguments)

    return method


def routed_function(ours: Callable[..., Any]) -> Replacement:
    """The same for what has no BIOGEME object. ``ours`` takes the algorithm first."""

    def function(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        algorithm = take_algorithm(None, kwargs)
        return original(*args, **kwargs) if algorithm is None else ours(algorithm, *args, **kwargs)

    return function
