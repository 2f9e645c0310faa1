"""Make every table of the manual from the code as it is, one after another.

Usage: python everything.py FOLDER [--peers PYTHON] [--repeats N] [--only NAME ...]

Each part's tables go to a file in the folder, and each timed run is kept there too. A further call
resumes. After an edit of the package, it repeats STAR's runs and keeps those of the rivals.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from runner import HERE, KEPT, code_version

SUITES = 'logit scripts large growth integration steps making schedules scale cluster bayesian'
# Biogeme would take many minutes for most models of these suites.
LIMITED_SUITES = 'nonlinear mixed engine workflow'
PARTS = {
    **{name: ['run', name] for name in SUITES.split()},
    **{name: ['run', name, '--limit', '60'] for name in LIMITED_SUITES.split()},
    'peers': ['run', 'peers', '--limit', '40'],
    'study': ['study.report', '--seeds', '5'],
    'widths': ['study.widths'],
    'mixtures': ['integrals', 'mixtures'],
    'figure': ['integrals', 'figure'],
    **{name: [name] for name in ('floor', 'checks', 'reduction', 'calibration', 'starts')},
    'agreement': ['agreement', '--count', '600'],
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('folder', type=Path)
    parser.add_argument('--peers', help='a Python that has larch, torchdcm and xlogit')
    parser.add_argument('--only', nargs='+', choices=PARTS, default=list(PARTS))
    parser.add_argument('--repeats', default='3', help='runs of STAR behind each median')
    options = parser.parse_args()
    runs, tables = (options.folder.resolve() / name for name in ('runs', code_version()))
    for folder in (runs, tables):
        folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        if name == 'peers' and not options.peers:
            continue
        if not (path := tables / f'{name}.md').exists():
            extra = ['--peers', options.peers] if name == 'peers' else []
            extra += ['--repeats', options.repeats] if PARTS[name][0] == 'run' else []
            command, environment = [sys.executable, '-m', *PARTS[name], *extra], {KEPT: str(runs)}
            text = subprocess.check_output(command, cwd=HERE, env=os.environ | environment)
            path.write_bytes(text)
        print(f'## {name}\n\n{path.read_text(encoding="utf-8")}', flush=True)
