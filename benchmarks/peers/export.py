"""Write the models' design columns to a folder, for the packages without expressions.

Usage: python -m peers.export FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from biogeme import models
from cases import CASES, large
from cases.base import Case, beta

from biogeme_star import graph
from biogeme_star.data.table import Table
from biogeme_star.graph.linear import coefficients
from biogeme_star.host.read.specification import read_model


def as_logit(name: str, attributes: int) -> Case:
    utilities = large.utilities([beta(f'b{k}') for k in range(attributes)])
    return Case(CASES[name]().database, models.loglogit(utilities, None, large.CHOICE))


cases = {name: CASES[name]() for name in ('mnl_s', 'mnl_m', 'mnl_l')}
cases |= {name: as_logit(name, k) for name, k in (('small_nested', 4), ('written_out_draws', 3))}
for name, case in cases.items():
    biogeme = case.model()
    model, frame = read_model(biogeme), biogeme.database.dataframe
    terms = [
        (mode, parameter, coefficient)
        for mode, utility in enumerate(graph.utilities(model.log_likelihood), 1)
        for parameter, coefficient in coefficients(model.forms[utility]).items()
    ]
    modes, parameters, columns = zip(*terms, strict=True)
    is_london = name.startswith('mnl')
    choice = frame['travel_mode'] if is_london else frame['y'] + 1
    person = frame['household_id'] * 100 + frame['person_n'] if is_london else frame['ID']
    np.savez(
        Path(sys.argv[1], name),
        modes=modes,
        parameters=parameters,
        columns=Table.from_database(biogeme.database, model.variables).tabulate(columns),
        choice=choice.to_numpy(int),
        person=person.to_numpy(int),
    )
print('{}')
