"""Rerun the STAR study: its table on Biogeme's evaluator, and its figures.

Usage: python study.py [--seeds N] [--output FOLDER]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from runner import HERE, Outcome, in_fresh_process, print_header, print_line, print_machine
from study_figures import METHODS, MODELS, Runs, draw_all

PUBLISHED_RATIOS = {'mnl_s': 1.89, 'mnl_m': 0.65, 'mnl_l': 0.81}


def measure(model: str, method: str, seed: int) -> Outcome:
    if method == 'hamabs':
        return in_fresh_process('hamabs.py', model, seed)
    return in_fresh_process('measure.py', model, f'{method}:biogeme', seed)


def print_table(runs: Runs) -> None:
    print_header(
        'Model',
        'Method',
        'Seconds',
        "Ratio to 'full'",
        'In the study',
        'Iterations',
        'Epochs',
        'GB',
        'Worst log likelihood gap',
    )
    for model, by_method in runs.items():
        best = max(run['log_likelihood'] for every in by_method.values() for run in every)
        full = np.mean([run['seconds'] for run in by_method['full']])
        for method, every in by_method.items():
            seconds = [run['seconds'] for run in every]
            print_line(
                MODELS[model],
                method,
                f'{np.mean(seconds):.2f} ± {np.std(seconds, ddof=1):.2f}',
                f'{np.mean(seconds) / full:.2f}',
                PUBLISHED_RATIOS[model] if method == 'published' else '',
                f'{np.mean([len(run["history"]["rows"]) for run in every]):.0f}',
                f'{np.mean([run["history"]["epochs"][-1] for run in every]):.1f}',
                f'{max(run["peak_gb"] for run in every):.1f}',
                f'{best - min(run["log_likelihood"] for run in every):.0e}',
            )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--seeds', type=int, default=5, choices=range(2, 101), metavar='N')
    parser.add_argument('--output', type=Path, default=HERE.parent / 'docs' / 'figures')
    parser.add_argument(
        '--runs', type=Path, help='a JSON file that keeps the runs, to draw them again'
    )
    options = parser.parse_args()
    print_machine()
    if options.runs and options.runs.exists():
        all_runs = json.loads(options.runs.read_text())
    else:
        all_runs = {model: {method: [] for method in METHODS} for model in MODELS}
        for number in range(1, options.seeds + 1):
            for name, methods in all_runs.items():
                for key, collected in methods.items():
                    collected.append(measure(name, key, number))
        if options.runs:
            options.runs.write_text(json.dumps(all_runs))
    print_table(all_runs)
    draw_all(all_runs, options.output)
