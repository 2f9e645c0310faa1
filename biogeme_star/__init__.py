"""Fast, exact estimation for Biogeme: ``estimate(algorithm=star_newton)``."""

from biogeme_star.algorithm import StarNewton, star_bfgs, star_newton
from biogeme_star.errors import ClusterError, DataError, ModelError, OptionError, StarError
from biogeme_star.host import hook as _hook
from biogeme_star.host.history import history, optima, plot_history
from biogeme_star.host.reducer import DatabaseReducer
from biogeme_star.host.rough import rough_estimate
from biogeme_star.host.switch import disable, enable

__all__ = [
    'ClusterError',
    'DataError',
    'DatabaseReducer',
    'ModelError',
    'OptionError',
    'StarError',
    'StarNewton',
    'disable',
    'enable',
    'history',
    'optima',
    'plot_history',
    'rough_estimate',
    'star_bfgs',
    'star_newton',
]

_hook.install()
