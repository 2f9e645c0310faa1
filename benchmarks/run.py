"""Compare STAR with stock Biogeme, an earlier commit, its 'full' schedule, and other packages.

Usage: python run.py [SUITE ...] [--repeats N] [--peers PYTHON] [--baseline COMMIT]

Every figure comes from a fresh process, and covers ``BIOGEME(...)`` to the return of the
estimation, with compilation and standard errors. Run nothing else meanwhile.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from runner import (
    HERE,
    Outcome,
    checked_out,
    in_fresh_process,
    median_run,
    print_header,
    print_line,
    print_machine,
)

ENGINE_CASES = ['regret', 'size_terms', 'wide_panel', 'best_worst', 'nested_panel', 'hybrid_panel']
MIXTURES = 'mixed panel swissmetro_panel nested_panel hybrid_panel correlated one_variable_panel '
MIXTURES += 'optima_hybrid_10000 tastes_3 tastes_12'
LARGE = 'small_nested written_out_draws many_classes many_tastes many_dummies many_dummies_x2 '
LARGE += 'locations catalog_96 catalog_96_diverging'
DRAW_TYPES = ['NORMAL', 'NORMAL_HALTON2', 'NORMAL_MLHS', 'NORMAL_MLHS_ANTI', 'UNIFORM_MLHS']
STEPS = ['report_200', 'report_1000', 'shares', 'elasticities', 'intervals', 'stability']
STEPS += ['initial_likelihood', 'choice_sets', 'aggregate', 'repeated', 'mdcev', 'mdcev_large']


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.repeats, self.peers_python, self.limit = options.repeats, options.peers, options.limit
        self.commit, self.cases, self.method = options.baseline, options.cases, options.method

    def medians(self, case: str, *methods: str) -> list[Outcome]:
        """Each method's run of median time. They take turns, so that a drift hits all alike."""
        rounds = [
            [in_fresh_process('measure', case, method, seed) for method in methods]
            for seed in range(1, self.repeats + 1)
        ]
        return [median_run(runs) for runs in zip(*rounds, strict=True)]

    def against_stock(self, cases: Sequence[str]) -> dict[str, Outcome]:
        print_header(
            'Model',
            'Biogeme, s',
            'STAR, s',
            'Speed-up',
            'Biogeme, GB',
            'STAR, GB',
            'Log likelihood gained',
            'Log likelihood',
            'Path',
        )
        outcomes = {}
        for case in cases:
            stock = in_fresh_process('measure', case, 'stock', limit=self.limit)
            (ours,) = self.medians(case, 'auto')
            outcomes[case] = ours
            name = case if ours['converged'] else f'{case} (not converged)'
            print_line(name, *_beside(stock, ours), f'{ours["log_likelihood"]:.4f}', ours['path'])
        return outcomes

    def logit(self) -> None:
        exact_values = {'mnl_s': -67929.361815, 'mnl_m': -55727.910395, 'mnl_l': -52658.545444}
        outcomes = self.against_stock(list(exact_values))
        print_header(
            'Largest gap to the exact solution',
            'Log likelihood',
            'Estimates, in errors',
            'Errors, relative',
        )
        for case, ours in outcomes.items():
            exact = pd.read_csv(HERE / 'reference' / f'{case}_estimates.csv', index_col=0).loc[
                ours['names']
            ]
            errors = [
                np.abs(ours[kind] / exact[kind] - 1).max() for kind in ('std_err', 'robust_std_err')
            ]
            print_line(
                case,
                f'{abs(ours["log_likelihood"] - exact_values[case]):.0e}',
                f'{np.abs((ours["value"] - exact["value"]) / exact["std_err"]).max():.0e}',
                f'{max(errors):.0e}',
            )

    def nonlinear(self) -> None:
        self.against_stock(self.cases or ['nested', 'cross_nested', 'box_cox', 'destinations'])

    def repeated(self, module: str, *arguments: object) -> Outcome:
        return median_run([in_fresh_process(module, *arguments) for _ in range(self.repeats)])

    def scale(self) -> None:
        print_header('MNL-L, times', 'Seconds', 'Table, GB', 'Peak, GB', 'Log likelihood')
        for times in (1, 10, 100):
            run = self.repeated('scaling', 'rows', times)
            keys = 'seconds', 'table_gb', 'peak_gb', 'log_likelihood'
            print_line(times, *(f'{run[key]:.2f}' for key in keys))

    def cluster(self) -> None:
        print_header('Mixed, 1,000 draws', 'Seconds', 'Log likelihood')
        for kind, count in (('workers', 1), ('workers', 2), ('threads', 2)):
            run = self.repeated('scaling', kind, count)
            print_line(f'{kind}: {count}', f'{run["seconds"]:.1f}', repr(run['log_likelihood']))
        print_header('Rows, times', 'kB in a full pass', 'Seconds for an empty pass')
        for times in (1, 10):
            run = in_fresh_process('scaling', 'traffic', times)
            print_line(times, round(run['bytes'] / 1e3), f'{run["seconds"]:.3f}')

    def steps(self) -> None:
        print_header(
            'Step', 'Biogeme, s', 'STAR, s', 'Speed-up', 'Biogeme, GB', 'STAR, GB', 'Relative gap'
        )
        for step in self.cases or STEPS:
            ours = self.repeated('steps', step, 'star')
            # Biogeme takes over five minutes for the first, and would take hours for the others.
            limit = {'report_200': 30, 'report_1000': 1e-3, 'mdcev_large': 1e-3}.get(
                step, self.limit
            )
            stock = in_fresh_process('steps', step, 'stock', limit=limit)
            gap = f'{abs(ours["figure"] / stock["figure"] - 1):.0e}' if 'figure' in stock else ''
            print_line(step, *_costs(stock, ours), gap)

    def scripts(self) -> None:
        """With default settings, and from the start of the process to its exit too."""
        times = 'Biogeme, s', 'STAR, s', 'Speed-up'
        print_header('Model', *times, 'Biogeme, GB', 'STAR, GB', 'Log likelihood gained', *times)
        for case in self.cases or ['mnl_l', 'nested', 'swissmetro_panel']:
            stock = in_fresh_process('measure', case, 'stock', 1, 'defaults')
            ours = self.repeated('measure', case, 'auto', 1, 'defaults')
            whole = [run | {'seconds': run['process_seconds']} for run in (stock, ours)]
            print_line(case, *_beside(stock, ours), *_costs(*whole)[:3])

    def mixed(self) -> None:
        self.against_stock(self.cases or ['mixed', 'swissmetro_panel'])

    def engine(self) -> None:
        self.against_stock(self.cases or ENGINE_CASES)

    def growth(self) -> None:
        print_header('Model', 'Ten times the', 'Before, s', 'After, s', 'Ratio', 'GB', 'Converged')
        for case, what in (
            ('size_terms', 'alternatives'),
            ('hybrid_panel', 'indicators'),
            ('wide_panel', 'tasks'),
            ('long_history', 'tasks'),
        ):
            (small,), (large,) = self.medians(case, 'auto'), self.medians(f'{case}_x10', 'auto')
            times = [f'{run["seconds"]:.2f}' for run in (small, large)]
            ratio, memory = f'{large["seconds"] / small["seconds"]:.1f}', f'{large["peak_gb"]:.2f}'
            print_line(case, what, *times, ratio, memory, large['converged'])
        small, large = (self.repeated('steps', f'all_shares_{n}', 'star') for n in (30, 300))
        figures = small['seconds'], large['seconds'], large['seconds'] / small['seconds']
        print_line(
            'all_shares', 'alternatives', *(f'{x:.2f}' for x in (*figures, large['peak_gb'])), ''
        )

    def large(self) -> None:
        print_header('Model', 'Seconds', 'GB', 'Log likelihood', 'Converged')
        for case in self.cases or LARGE.split():
            (run,) = self.medians(case, 'auto')
            figures = (f'{run[key]:.2f}' for key in ('seconds', 'peak_gb', 'log_likelihood'))
            print_line(case, *figures, run['converged'])

    def baseline(self) -> None:
        """A baseline that takes over ten seconds is run once."""
        print_header(
            'Model',
            f'{self.commit}, s',
            'Now, s',
            'Speed-up',
            'Its GB',
            'Now, GB',
            'Log likelihood gained',
        )
        with checked_out(self.commit) as environment:
            # So that a cache of compiled kernels, if the commit has one, is warm.
            in_fresh_process('measure', 'swissmetro_panel', 'auto', **environment)
            for case in self.cases or [*ENGINE_CASES, 'nested', 'cross_nested', 'box_cox']:
                theirs, ours = [], []
                for _ in range(self.repeats):
                    if not theirs or theirs[0]['seconds'] < 10:
                        theirs.append(in_fresh_process('measure', case, 'auto', **environment))
                    ours.append(in_fresh_process('measure', case, self.method))
                print_line(Path(case).stem, *_beside(median_run(theirs), median_run(ours)))

    def integration(self) -> None:
        """Biogeme's draws are as many as each case asks for, and are run once."""
        print_header(
            'Model', 'Draws, s', 'Adaptive, s', 'Draws, GB', 'Adaptive, GB', 'Gap', 'In errors'
        )
        for case in self.cases or MIXTURES.split():
            draws, (ours,) = (
                in_fresh_process('measure', case, 'auto::draws'),
                self.medians(case, 'auto'),
            )
            costs = (f'{run[key]:.2f}' for key in ('seconds', 'peak_gb') for run in (draws, ours))
            moves = (np.abs(draws['value']) - np.abs(ours['value'])) / ours['std_err']
            gap = draws['log_likelihood'] - ours['log_likelihood']
            print_line(Path(case).stem, *costs, f'{gap:.2f}', f'{np.nanmax(np.abs(moves)):.2f}')

    def making(self) -> None:
        """Biogeme is run once."""
        print_header('Draws', 'Biogeme, s', 'STAR, s', 'Speed-up', 'Largest gap')
        for kind in self.cases or DRAW_TYPES:
            stock = in_fresh_process('making', kind, 'stock')
            ours = self.repeated('making', kind, 'star')
            gap = np.abs(np.subtract(ours['last_unit'], stock['last_unit'])).max()
            times = (f'{run["seconds"]:.2f}' for run in (stock, ours))
            print_line(kind, *times, f'{stock["seconds"] / ours["seconds"]:.1f}', f'{gap:.0e}')

    def bayesian(self) -> None:
        """The gap is the largest in a mean or a deviation, in Monte Carlo errors."""
        figures = 'Seconds', 'Least effective sample', 'For each second', 'R-hat', 'GB'
        print_header('Model', 'Sampler', *figures, 'Gap to STAR')
        for case in self.cases or ['logit', 'nested', 'panel', 'mnl_m']:
            ours = self.repeated('sampling', case, 'star')
            # Biogeme 3.3.5 cannot build a PyMC model with MNL-M's BelongsTo.
            for method in ('star', 'stock', 'nutpie')[: 1 if case == 'mnl_m' else 3]:
                run = ours
                if method != 'star':
                    run = in_fresh_process('sampling', case, method, is_rival=True)
                moves = np.subtract(run['moments'], ours['moments'])
                gap = np.abs(moves / np.hypot(run['errors'], ours['errors'])).max()
                size, seconds = run['effective'], run['seconds']
                cells = (
                    f'{seconds:.1f}',
                    round(size),
                    f'{size / seconds:.1f}',
                    f'{run["r_hat"]:.3f}',
                )
                print_line(case, method, *cells, f'{run["peak_gb"]:.2f}', f'{gap:.1f}')

    def workflow(self) -> None:
        self.against_stock(self.cases or ['bootstrap', 'catalog'])

    def schedules(self) -> None:
        print_header(
            'Model', 'Path', "'full', s", "'auto', s", 'Ratio', 'GB', 'Gap in log likelihood'
        )
        tuned = 'swissmetro mnl_s mnl_m mnl_l mnl_l_x10 nested cross_nested box_cox destinations '
        tuned += 'mixed panel swissmetro_panel'
        general = 'swissmetro mnl_s mnl_l mixed'
        for cases, suffix in ((tuned, ''), (general, ':biogeme')):
            for case in (name for name in cases.split() if name in (self.cases or [name])):
                full, auto = self.medians(case, f'full{suffix}', f'auto{suffix}')
                print_line(case, auto['path'], *_schedules(full, auto))

    def peers(self) -> None:
        if self.peers_python is None:
            print('\nNo comparison with other packages: give --peers.')
            return
        print_header(
            'Model',
            'Package',
            'Its s',
            'STAR, s',
            'Speed-up',
            'Its GB',
            'STAR, GB',
            'Log likelihood gained',
        )
        every = ['larch', 'torchdcm', 'xlogit']
        rivals = dict.fromkeys(['mnl_s', 'mnl_m', 'mnl_l'], every)
        rivals |= dict.fromkeys(['nested', 'small_nested'], every[:2])
        rivals |= dict.fromkeys(['mixed', 'panel'], every[1:]) | {'written_out_draws': ['torchdcm']}
        rivals = {case: rivals[case] for case in self.cases or rivals}
        with tempfile.TemporaryDirectory() as folder:
            in_fresh_process('peers.export', folder)
            run = partial(in_fresh_process, python=self.peers_python, DESIGNS=folder)
            # Larch caches its compiled kernels, which a first run would pay for.
            run('peers.measure', 'small_nested', 'larch', 'warm-up')
            for case, packages in rivals.items():
                (ours,) = self.medians(case, 'auto')
                for package in packages:
                    theirs = run('peers.measure', case, package, limit=self.limit, is_rival=True)
                    print_line(case, package, *_beside(theirs, ours))


def _schedules(full: Outcome, auto: Outcome) -> list[str]:
    figures = full['seconds'], auto['seconds'], auto['seconds'] / full['seconds'], auto['peak_gb']
    gap = abs(auto['log_likelihood'] - full['log_likelihood'])
    return [*(f'{figure:.2f}' for figure in figures), f'{gap:.0e}']


def _costs(theirs: Outcome, ours: Outcome) -> list[str]:
    time, memory = f'{ours["seconds"]:.2f}', f'{ours["peak_gb"]:.2f}'
    if 'unfinished' in theirs:
        # The limit covers imports and data too, so it is no bound on the time that we compare.
        return [f'stopped at {theirs["unfinished"]:.0f}', time, '', '', memory]
    ratio = f'{theirs["seconds"] / ours["seconds"]:.3g}'
    return [f'{theirs["seconds"]:.1f}', time, ratio, f'{theirs["peak_gb"]:.1f}', memory]


def _beside(theirs: Outcome, ours: Outcome) -> list[str]:
    gain = ours['log_likelihood'] - theirs.get('log_likelihood', np.nan)
    return [*_costs(theirs, ours), '' if np.isnan(gain) else f'{gain:.1e}']


SUITES: dict[str, Callable[[Benchmark], None]] = {
    name: getattr(Benchmark, name)
    for name in vars(Benchmark)
    if name not in ('medians', 'repeated', 'against_stock') and not name.startswith('_')
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        'suites', nargs='*', metavar='SUITE', help=f'of {", ".join(SUITES)}; logit by default'
    )
    parser.add_argument('--repeats', type=int, default=3, help='runs of STAR behind each median')
    parser.add_argument('--peers', help='a Python that has larch, torchdcm and xlogit')
    parser.add_argument(
        '--limit', type=float, help='seconds after which Biogeme or a peer is stopped'
    )
    parser.add_argument('--baseline', default='e6204be', help='the commit for the suite baseline')
    parser.add_argument('--method', default='auto', help="today's, beside the baseline")
    parser.add_argument(
        '--cases',
        nargs='+',
        help="only these of a suite's cases",
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f'unknown suite {unknown.pop()}: choose from {", ".join(SUITES)}')
    print_machine()
    for suite in options.suites or ['logit']:
        SUITES[suite](Benchmark(options))
