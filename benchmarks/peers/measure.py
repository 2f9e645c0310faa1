"""Time one estimation by Larch, xlogit or TorchDCM, standard errors included.

Usage: python -m peers.measure CASE PACKAGE, where DESIGNS names the folder of peers.export.

It runs in an environment of its own. The data is put in the package's layout before the
clock starts.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

RANDOM = ['b_dur_walking_walk', 'b_dur_pt_bus_pt', 'b_dur_driving_drive']
NESTS = {'nested': [3, 4], 'small_nested': [2, 3]}
#: Each case's design, if that is another case's.
DESIGNS = {'nested': 'mnl_m', 'mixed': 'mnl_s', 'panel': 'mnl_s'}


def _terms(design: Any) -> list[tuple[int, str]]:
    return list(zip(design['modes'].tolist(), design['parameters'].tolist(), strict=True))


def _long(design: Any) -> tuple[pd.DataFrame, list[str]]:
    """A line for each alternative of each row, person by person, and the names of the variables."""
    order, modes = np.argsort(design['person'], kind='stable'), np.unique(design['modes'])
    names = list(dict.fromkeys(design['parameters'].tolist()))
    x = np.zeros((len(order), len(modes), len(names)))
    places = [names.index(name) for name in design['parameters']]
    x[:, design['modes'] - 1, places] = design['columns'].T[order]
    frame = pd.DataFrame(x.reshape(-1, len(names)), columns=names)
    frame['row'], frame['mode'] = (
        np.arange(len(order)).repeat(len(modes)),
        np.tile(modes, len(order)),
    )
    frame['chosen'] = frame['mode'] == design['choice'][order].repeat(len(modes))
    return frame.assign(person=design['person'][order].repeat(len(modes))), names


def with_larch(case: str, design: Any) -> Callable[[], float]:
    import larch

    columns = [f'x{mode}_{name}' for mode, name in _terms(design)]
    frame = pd.DataFrame(design['columns'].T, columns=columns)
    frame = frame.assign(choice=design['choice']).rename_axis('case')
    alternatives = {mode: f'mode {mode}' for mode, _ in _terms(design)}
    dataset = larch.Dataset.construct.from_idco(frame, alts=alternatives)

    def estimate() -> float:
        model = larch.Model(dataset, compute_engine='numba')
        for mode, name in _terms(design):
            model.utility_co[mode] += larch.P(name) * larch.X(f'x{mode}_{name}')
        model.choice_co_code = 'choice'
        model.availability_any = True
        if case in NESTS:
            model.graph.new_node(parameter='mu', children=NESTS[case], name='nest')
        result = model.maximize_loglike(quiet=True)
        model.calculate_parameter_covariance()
        return float(result.loglike)

    return estimate


def with_xlogit(case: str, design: Any) -> Callable[[], float]:
    import xlogit

    (frame, names), mixed = _long(design), case in ('mixed', 'panel')
    columns = {'y': 'chosen', 'alts': 'mode', 'ids': 'row', 'X': names}
    columns |= {'panels': 'person'} if case == 'panel' else {}
    arguments: dict[str, Any] = {key: frame[name].to_numpy() for key, name in columns.items()}
    if mixed:
        arguments |= {'randvars': dict.fromkeys(RANDOM, 'n'), 'n_draws': 100}

    def estimate() -> float:
        model = xlogit.MixedLogit() if mixed else xlogit.MultinomialLogit()
        model.fit(**arguments, varnames=names, verbose=0)
        return float(model.loglikelihood)

    return estimate


def with_torchdcm(case: str, design: Any) -> Callable[[], float]:
    import torch
    import torchdcm as dcm

    frame, names = _long(design)
    frame['mode'], spec = frame['mode'].astype(str), dcm.UtilitySpec()
    keys = {'obs_id': 'row', 'alt_id': 'mode', 'choice': 'chosen', 'individual_id': 'person'}
    data = dcm.ChoiceDataset.from_long(frame, variables=names, **keys)
    for mode in (modes := frame['mode'].unique().tolist()):
        first, *others = (dcm.Beta(name) * name for own, name in _terms(design) if str(own) == mode)
        spec.utility(mode, sum(others, first))

    def model() -> Any:
        if case in NESTS:
            nest = list(map(str, NESTS[case]))
            alone = {x: dcm.Nest([x], init=1.0, fixed=True) for x in modes if x not in nest}
            return dcm.NestedLogit(spec, {'nest': dcm.Nest(nest), **alone})
        if case == 'written_out_draws':
            nodes = torch.special.ndtri((torch.arange(64, dtype=torch.float64) + 0.5) / 64)
            return dcm.MixedLogit(spec, {'b0': 0.5}, draws=nodes[:, None])
        if case in ('mixed', 'panel'):
            random = dict.fromkeys(RANDOM, 1.0)
            return dcm.MixedLogit(spec, random, n_draws=100, panel=case == 'panel')
        return dcm.MultinomialLogit(spec)

    return lambda: float(model().fit(data).loglike)


if __name__ == '__main__':
    case, package, folder = *sys.argv[1:3], os.environ['DESIGNS']
    prepare = {'larch': with_larch, 'xlogit': with_xlogit, 'torchdcm': with_torchdcm}[package]
    run = prepare(case, dict(np.load(Path(folder, f'{DESIGNS.get(case, case)}.npz'))))
    began = time.perf_counter()
    log_likelihood = run()
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == 'darwin' else 1024
    )
    print(json.dumps({'seconds': seconds, 'peak_gb': peak / 1e9, 'log_likelihood': log_likelihood}))
