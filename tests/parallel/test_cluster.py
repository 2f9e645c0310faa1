"""Replicates, folds and catalog entries on a real Dask cluster of worker processes."""

import os
from pathlib import Path

import joblib
import pandas as pd
import pytest
from builders import bootstrapped, catalog_model, logit_model
from helpers import star

from biogeme_star import star_newton


def watch_worker(folder, die_at):
    """Make a worker note each model that it builds and each fit, and perhaps die once."""
    import time

    from biogeme_star.solver import fit as estimation

    fit, select = vars(estimation).setdefault(
        'real', (estimation.Estimator.fit, estimation.Selection)
    )

    def note(kind):
        with Path(folder, f'{kind} {os.getpid()}').open('a') as file:
            file.write('.')
            return file.tell()

    def noted_fit(*arguments, **options):
        time.sleep(0.1)
        if note('fit') == die_at and not Path(folder, 'died').exists():
            Path(folder, 'died').touch()
            os._exit(1)
        return fit(*arguments, **options)

    estimation.Estimator.fit = noted_fit
    estimation.Selection = lambda *arguments: note('build') and select(*arguments)


def watch(client, folder, die_at=None):
    client.wait_for_workers(2)
    # By value, since the workers cannot import this file.
    function = type(watch_worker)(
        watch_worker.__code__, {'os': os, 'Path': Path, '__name__': '__main__'}
    )
    client.run(function, str(folder), die_at)


def counts(folder, kind):
    return [len(path.read_text()) for path in folder.glob(f'{kind} *')]


def test_replicates_run_on_both_workers_which_build_the_model_once(client, tmp_path):
    expected = bootstrapped(logit_model(bootstrap_samples=24, number_of_jobs=1))
    watch(client, tmp_path)
    with joblib.parallel_config(backend='dask'):
        found = bootstrapped(logit_model(bootstrap_samples=24))
    assert found.bootstrap == expected.bootstrap
    assert sum(counts(tmp_path, 'fit')) == 24
    assert counts(tmp_path, 'build') == [1, 1]


def test_folds_and_catalog_entries_give_the_serial_numbers(client, tmp_path):
    def study():
        model = logit_model(weight='w')
        folds = model.validate(star(model), slices=3, algorithm=star_newton)
        entries = catalog_model('w').estimate_catalog(algorithm=star_newton)
        return pd.concat([fold.simulated_values for fold in folds]), {
            k: r.beta_values for k, r in entries.items()
        }

    expected = study()
    watch(client, tmp_path)
    with joblib.parallel_config(backend='dask'):
        found = study()
    assert sum(counts(tmp_path, 'fit')) == 3 + 4
    assert found[0].equals(expected[0])
    assert found[1] == expected[1]


@pytest.mark.parametrize('die_at', [1, 4])
def test_a_worker_that_dies_midway_changes_nothing(client, tmp_path, die_at):
    expected = bootstrapped(logit_model(bootstrap_samples=16, number_of_jobs=1))
    watch(client, tmp_path, die_at)
    with joblib.parallel_config(backend='dask'):
        found = bootstrapped(logit_model(bootstrap_samples=16))
    assert (tmp_path / 'died').exists()
    assert found.bootstrap == expected.bootstrap
