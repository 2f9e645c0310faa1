"""Rerun the STAR study: its table on Biogeme's evaluator, and its figures.

Usage: python -m study.report [--seeds N] [--output FOLDER] [--runs FILE]

Every time comes from a fresh process. Run nothing else meanwhile.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from runner import HERE, Outcome, in_fresh_process, print_header, print_line, print_machine

from study.figures import METHODS, ByMethod, Runs, draw_all, mean, optimum

CASES = {'MNL-S': 'mnl_s', 'MNL-M': 'mnl_m', 'MNL-L': 'mnl_l'}
#: What the study reports, by model: its plain Newton, its STAR, and their ratio.
REPORTED = {
    'MNL-S': ('0.8 ± 0.1', '1.5 ± 0.2', 1.89),
    'MNL-M': ('73.6 ± 2.8', '48.2 ± 6.8', 0.65),
    'MNL-L': ('1,003.8 ± 10.9', '811.9 ± 141.6', 0.81),
}
#: The runs that tell the share of the kernel from that of resampling.
KERNEL_RUNS = {'kernel full': 'full', 'kernel auto': 'auto'}


def measure_all(seeds: int) -> Runs:
    """The methods take turns, so that a drift of the machine hits all alike."""
    runs: Runs = {model: {method: [] for method in (*METHODS, *KERNEL_RUNS)} for model in CASES}
    for seed in range(1, seeds + 1):
        for model, case in CASES.items():
            for method in METHODS:
                runs[model][method].append(in_fresh_process('study.trial', case, method, seed))
            for label, method in KERNEL_RUNS.items():
                runs[model][label].append(in_fresh_process('measure', case, method, seed))
    for model, case in CASES.items():
        runs[model]['stock'] = [in_fresh_process('measure', case, 'stock')]
    return runs


def seconds(runs: list[Outcome]) -> str:
    deviation = np.std([run['seconds'] for run in runs], ddof=1)
    return f'{mean(runs, "seconds"):.2f} ± {deviation:.2f}'


def time_ratio(by_method: ByMethod, method: str, to: str) -> float:
    return mean(by_method[method], 'seconds') / mean(by_method[to], 'seconds')


def print_comparison(runs: Runs) -> None:
    print_header(
        'Model',
        'Study: Newton, s',
        'Study: STAR, s',
        'Ratio',
        "'full', s",
        "'published', s",
        'Ratio',
        "'auto', s",
        'Ratio',
    )
    for model, by_method in runs.items():
        cells = [*REPORTED[model], seconds(by_method['full'])]
        for method in ('published', 'auto'):
            cells += [seconds(by_method[method]), f'{time_ratio(by_method, method, "full"):.2f}']
        print_line(model, *cells)


def print_methods(runs: Runs) -> None:
    print_header(
        'Model',
        'Method',
        "Time over 'full'",
        'Iterations',
        'Epochs',
        'With a Hessian',
        'GB',
        'Worst log likelihood gap',
    )
    for model, by_method in runs.items():
        for method in METHODS:
            every = by_method[method]
            print_line(
                model,
                method,
                f'{time_ratio(by_method, method, "full"):.2f}',
                *(f'{mean(every, key):.1f}' for key in ('iterations', 'epochs', 'hessian_epochs')),
                f'{max(run["peak_gb"] for run in every):.1f}',
                f'{optimum(by_method) - min(run["log_likelihood"] for run in every):.0e}',
            )


def print_shares(runs: Runs) -> None:
    print_header('Times faster', *runs)
    for label, slower, faster in (
        ("'full' on Biogeme's formulas, over stock Biogeme", 'stock', 'full'),
        ('Then the logit kernel', 'full', 'kernel full'),
        ('Then resampling', 'kernel full', 'kernel auto'),
    ):
        print_line(label, *(f'{time_ratio(each, slower, faster):.1f}' for each in runs.values()))


def report(runs: Runs, folder: Path) -> None:
    print_comparison(runs)
    print_methods(runs)
    print_shares(runs)
    draw_all(runs, folder)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--seeds', type=int, default=10, help='at least 2; each takes a minute')
    parser.add_argument('--output', type=Path, default=HERE.parent / 'docs' / 'figures')
    parser.add_argument(
        '--runs', type=Path, help='a JSON file for the runs: if it exists, nothing is measured'
    )
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error('a deviation takes at least 2 seeds')
    if options.runs and not options.runs.parent.is_dir():
        parser.error(f'there is no folder {options.runs.parent} for the runs')
    if options.runs and options.runs.exists():
        print(f'The runs are those in {options.runs}.')
        all_runs = json.loads(options.runs.read_text())
    else:
        print_machine()
        all_runs = measure_all(options.seeds)
        if options.runs:
            options.runs.write_text(json.dumps(all_runs))
    report(all_runs, options.output)
