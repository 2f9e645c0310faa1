"""Write the London models' design columns to a folder, for the packages without expressions.

Usage: python peers_data.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from cases import CASES
from measure import build

from biogeme_star.host.specification import read_model, read_table
from biogeme_star.model import graph
from biogeme_star.model.numeric import tabulate

for name in ('mnl_s', 'mnl_m', 'mnl_l'):
    biogeme = build(CASES[name]())
    model, frame = read_model(biogeme), biogeme.database.dataframe
    terms = [
        (mode, parameter, coefficient)
        for mode, utility in enumerate(graph.utilities(model.log_likelihood), 1)
        for parameter, coefficient in model.affine_forms[utility].coefficients.items()
    ]
    modes, parameters, coefficients = zip(*terms, strict=True)
    np.savez(
        Path(sys.argv[1], name),
        modes=modes,
        parameters=parameters,
        columns=tabulate(coefficients, read_table(biogeme.database, model.variables), False),
        choice=frame['travel_mode'].to_numpy(int),
        person=(frame['household_id'] * 100 + frame['person_n']).to_numpy(int),
    )
print('{}')
