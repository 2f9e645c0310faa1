"""Write the London models' design columns to a folder, for the packages without expressions.

Usage: python -m peers.export FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from cases import CASES

from biogeme_star import graph
from biogeme_star.data.table import Table
from biogeme_star.graph.linear import coefficients
from biogeme_star.host.read.specification import read_model

for name in ('mnl_s', 'mnl_m', 'mnl_l'):
    biogeme = CASES[name]().model()
    model, frame = read_model(biogeme), biogeme.database.dataframe
    terms = [
        (mode, parameter, coefficient)
        for mode, utility in enumerate(graph.utilities(model.log_likelihood), 1)
        for parameter, coefficient in coefficients(model.forms[utility]).items()
    ]
    modes, parameters, columns = zip(*terms, strict=True)
    np.savez(
        Path(sys.argv[1], name),
        modes=modes,
        parameters=parameters,
        columns=Table.from_database(biogeme.database, model.variables).tabulate(columns),
        choice=frame['travel_mode'].to_numpy(int),
        person=(frame['household_id'] * 100 + frame['person_n']).to_numpy(int),
    )
print('{}')
