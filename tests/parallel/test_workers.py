"""A script's own worker processes use STAR under the command, and a fork does not hang."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

SCRIPT = """
import multiprocessing
import biogeme_star, joblib
from cases.families import random_model

def estimated(family):
    messages = random_model(family, 0, rows=200).estimate().optimization_messages
    return messages.get('Evaluation path')

if __name__ == '__main__':
    print(estimated('mixed'))
    print(*joblib.Parallel(2)(joblib.delayed(estimated)(name) for name in ['logit']))
    for method in ('spawn', 'fork'):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply_async(estimated, ['nested']).get(200))
    biogeme_star.enable(biogeme_star.StarNewton(evaluator='biogeme'))
    with multiprocessing.get_context('fork').Pool(1) as pool:
        pool.apply_async(estimated, ['logit']).get(200)
"""


@pytest.mark.skipif(os.name != 'posix', reason='No fork')
def test_workers_of_every_kind_use_star():
    Path('script.py').write_text(SCRIPT)
    run = subprocess.run(
        [sys.executable, '-m', 'biogeme_star', 'script.py'],
        env=os.environ
        | {'PYTHONPATH': str(ROOT / 'examples') + os.pathsep + str(ROOT / 'benchmarks')},
        capture_output=True,
        text=True,
    )
    expected = ['vector engine', 'logit kernel', 'vector engine', 'vector engine']
    assert run.stdout.splitlines() == expected, run.stderr
    assert 'StarError: This model needs JAX' in run.stderr
