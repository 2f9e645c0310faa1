"""Time one estimation by Larch or xlogit, standard errors included.

Usage: python -m peers.measure CASE PACKAGE FOLDER, with the folder that peers.export wrote.

It runs in an environment of its own. The data is put in the package's layout before the
clock starts.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MODES = [1, 2, 3, 4]
RANDOM = ['b_dur_walking_walk', 'b_dur_pt_bus_pt', 'b_dur_driving_drive']


def with_larch(case: str, design: Any) -> Callable[[], float]:
    import larch

    frame = pd.DataFrame(
        design['columns'].T, columns=[f'x_{name}' for name in design['parameters']]
    )
    frame = frame.assign(choice=design['choice']).rename_axis('case')
    dataset = larch.Dataset.construct.from_idco(
        frame, alts={mode: f'mode {mode}' for mode in MODES}
    )

    def estimate() -> float:
        model = larch.Model(dataset, compute_engine='numba')
        for mode, name in zip(design['modes'].tolist(), design['parameters'].tolist(), strict=True):
            model.utility_co[mode] += larch.P(name) * larch.X(f'x_{name}')
        model.choice_co_code = 'choice'
        model.availability_any = True
        if case == 'nested':
            model.graph.new_node(parameter='mu', children=[3, 4], name='motorised')
        result = model.maximize_loglike(quiet=True)
        model.calculate_parameter_covariance()
        return float(result.loglike)

    return estimate


def with_xlogit(case: str, design: Any) -> Callable[[], float]:
    import xlogit

    order = np.argsort(design['person'], kind='stable')
    names, rows = design['parameters'].tolist(), len(order)
    x = np.zeros((rows, len(MODES), len(names)))
    x[:, design['modes'] - 1, np.arange(len(names))] = design['columns'].T[order]
    alternatives = np.tile(MODES, rows)
    arguments = {
        'X': x.reshape(-1, len(names)),
        'y': alternatives == np.repeat(design['choice'][order], len(MODES)),
        'varnames': names,
        'alts': alternatives,
        'ids': np.repeat(np.arange(rows), len(MODES)),
        'verbose': 0,
    }
    mixed = case in ('mixed', 'panel')
    if mixed:
        arguments |= {'randvars': dict.fromkeys(RANDOM, 'n'), 'n_draws': 100}
    if case == 'panel':
        arguments['panels'] = np.repeat(design['person'][order], len(MODES))

    def estimate() -> float:
        model = xlogit.MixedLogit() if mixed else xlogit.MultinomialLogit()
        model.fit(**arguments)
        return float(model.loglikelihood)

    return estimate


if __name__ == '__main__':
    case, package, folder = sys.argv[1:]
    utilities = {'nested': 'mnl_m', 'mixed': 'mnl_s', 'panel': 'mnl_s'}.get(case, case)
    prepare = {'larch': with_larch, 'xlogit': with_xlogit}[package]
    run = prepare(case, dict(np.load(Path(folder, f'{utilities}.npz'))))
    began = time.perf_counter()
    log_likelihood = run()
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == 'darwin' else 1024
    )
    print(json.dumps({'seconds': seconds, 'peak_gb': peak / 1e9, 'log_likelihood': log_likelihood}))
