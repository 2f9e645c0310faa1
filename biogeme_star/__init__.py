"""Fast, exact estimation for Biogeme: ``estimate(algorithm=star_newton)``."""

import sys
from pathlib import Path

# Biogeme's import starts JAX. The command leaves that to its script, which may first set the
# environment. While Python looks for the module that follows -m, the program's name is '-m'.
if sys.argv[:1] == ['-m']:
    _is_command = sys.orig_argv[-len(sys.argv)] == __name__
else:
    _is_command = Path(''.join(sys.argv[:1])).name in ('biogeme-star', 'biogeme-star.exe')
if not _is_command:
    from biogeme_star.algorithm import StarNewton, disable, enable, star_bfgs, star_newton
    from biogeme_star.api.calibration import calibrate
    from biogeme_star.api.history import history, optima, plot_history, step_database
    from biogeme_star.api.quantities import aggregate, delta_method, wald_test
    from biogeme_star.api.rough import rough_estimate
    from biogeme_star.errors import ClusterError, DataError, ModelError, OptionError, StarError
    from biogeme_star.reduction.reducer import DatabaseReducer

__all__ = [
    'ClusterError',
    'DataError',
    'DatabaseReducer',
    'ModelError',
    'OptionError',
    'StarError',
    'StarNewton',
    'aggregate',
    'calibrate',
    'delta_method',
    'disable',
    'enable',
    'history',
    'optima',
    'plot_history',
    'rough_estimate',
    'star_bfgs',
    'star_newton',
    'step_database',
    'wald_test',
]
