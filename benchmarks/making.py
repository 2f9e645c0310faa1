"""Time the making of 20 million draws of one type, and print it as one line of JSON.

Usage: python making.py TYPE {star,stock}
"""

import json
import sys
import time

import numpy as np
from biogeme.database import Database
from biogeme.draws.factory import DrawFactory
from biogeme.expressions import Draws, MonteCarlo, Variable
from cases.base import beta, quiet_model
from pandas import DataFrame

from biogeme_star import StarNewton
from biogeme_star.host.read.specification import prepare

UNITS, DRAWS = 2000, 10_000


def measure(kind: str, method: str) -> dict[str, object]:
    database = Database('rows', DataFrame({'x': np.linspace(0, 1, UNITS)}))
    formula = MonteCarlo(beta('b') * Variable('x') * Draws('xi', kind))
    model = quiet_model(database, formula, number_of_draws=DRAWS)
    began = time.perf_counter()
    if method == 'stock':
        draws = DrawFactory(None).get_generator(kind, 'xi')(UNITS, DRAWS)
    else:
        draws = prepare(model, StarNewton(integration='draws')).problem.draws['xi']
    seconds = time.perf_counter() - began
    last = draws[-1:] if isinstance(draws, np.ndarray) else draws.of(slice(UNITS - 1, UNITS))
    return {'seconds': seconds, 'last_unit': last.tolist()}


if __name__ == '__main__':
    print(json.dumps(measure(*sys.argv[1:])))
