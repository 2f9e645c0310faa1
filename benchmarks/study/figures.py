"""The figures of the study."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from runner import Outcome, median_run

from biogeme_star.reduction.lsh import Buckets

METHODS = {
    'full': '#555555',
    'published': '#0072b2',
    'uniform': '#e69f00',
    'auto': '#009e73',
    'hamabs': '#cc79a7',
}
#: By method, one outcome for each seed.
ByMethod = dict[str, list[Outcome]]
#: By model.
Runs = dict[str, ByMethod]

# Gaps below the tolerance mean nothing, and 0 has no place on a logarithmic axis.
_LEAST_GAP = 1e-5
_GAP = 'Log likelihood left to gain'


def mean(runs: list[Outcome], key: str) -> float:
    return float(np.mean([run[key] for run in runs]))


def optimum(by_method: ByMethod) -> float:
    return max(run['log_likelihood'] for every in by_method.values() for run in every)


def _gaps(run: Outcome, by_method: ByMethod) -> np.ndarray:
    return np.maximum(optimum(by_method) - np.array(run['steps']['log_likelihood']), _LEAST_GAP)


def _panels(row: Sequence[Axes], runs: Runs) -> Iterator[tuple[Axes, ByMethod]]:
    for axes, (model, by_method) in zip(row, runs.items(), strict=True):
        if axes.get_subplotspec().is_first_row():
            axes.set_title(model)
        axes.spines[['top', 'right']].set_visible(False)
        yield axes, by_method


def _legend(figure: Figure, methods: Sequence[str], *others: Line2D) -> None:
    lines = [Line2D([], [], color=METHODS[method], label=method) for method in methods]
    figure.legend(handles=[*lines, *others], loc='outside lower center', ncols=6, frameon=False)


def _by_iteration(axes: Axes, method: str, values: Sequence[float] | np.ndarray) -> None:
    axes.plot(range(1, len(values) + 1), values, '.-', color=METHODS[method], alpha=0.6, lw=1, ms=4)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def bars(figure: Figure, runs: Runs, key: str, label: str, alpha: float = 1) -> None:
    """The mean and the deviation over seeds."""
    for axes, by_method in _panels(figure.subplots(1, len(runs), sharey=True), runs):
        values = [[run[key] for run in by_method[method]] for method in METHODS]
        means, deviations = np.mean(values, axis=1), np.std(values, axis=1, ddof=1)
        colours = list(METHODS.values())
        axes.barh(list(METHODS), means, xerr=deviations, color=colours, alpha=alpha, capsize=3)
        axes.set(xlabel=label, ylim=(len(METHODS) - 0.5, -0.5))


def epochs(figure: Figure, runs: Runs) -> None:
    pale = 0.35
    bars(figure, runs, 'epochs', 'Passes over the data', pale)
    for axes, by_method in zip(figure.axes, runs.values(), strict=True):
        hessians = [mean(by_method[method], 'hessian_epochs') for method in METHODS]
        axes.barh(list(METHODS), hessians, color=list(METHODS.values()))
    kinds = [
        Patch(color=METHODS['full'], alpha=alpha, lw=0, label=label)
        for alpha, label in ((1, 'with a Hessian'), (pale, 'gradient only'))
    ]
    figure.legend(handles=kinds, loc='outside lower center', ncols=2, frameon=False)


def progress(figure: Figure, runs: Runs) -> None:
    """Each method's run of median time: a line for every seed would hide the others."""
    for axes, by_method in _panels(figure.subplots(1, len(runs), sharey=True), runs):
        for method, colour in METHODS.items():
            run = median_run(by_method[method])
            times, gaps = run['steps']['seconds'], _gaps(run, by_method)
            axes.plot(times, gaps, '.-', color=colour, lw=1.2, ms=4)
            axes.plot([times[-1], run['seconds']], [gaps[-1]] * 2, ':', color=colour)
            axes.plot(run['seconds'], gaps[-1], 'D', color=colour, ms=5)
        axes.set(xlabel='Seconds since BIOGEME(...)', xlim=(0, None), yscale='log')
    figure.axes[0].set_ylabel(_GAP)
    _legend(figure, METHODS, Line2D([], [], color='k', marker='D', ms=5, lw=0, label='results'))


def sampling_time(figure: Figure, runs: Runs) -> None:
    methods = ['published', 'auto']
    for axes, by_method in _panels(figure.subplots(1, len(runs), sharey=True), runs):
        for method in methods:
            for run in by_method[method]:
                _by_iteration(axes, method, 1000 * np.array(run['steps']['sampling_time']))
        axes.set_xlabel('Iteration')
    figure.axes[0].set_ylabel('Sampling time, ms')
    _legend(figure, methods)


def uniform_batches(figure: Figure, runs: Runs) -> None:
    methods = ['published', 'uniform']
    above, below = figure.subplots(2, len(runs), sharex='col', sharey='row')
    for (sizes, by_method), (gaps, _) in zip(
        _panels(above, runs), _panels(below, runs), strict=True
    ):
        for method in methods:
            for run in by_method[method]:
                _by_iteration(sizes, method, 100 * np.array(run['steps']['rows']) / run['rows'])
                _by_iteration(gaps, method, _gaps(run, by_method))
        gaps.set(xlabel='Iteration', yscale='log')
    above[0].set_ylabel('Rows used, %')
    below[0].set_ylabel(_GAP)
    _legend(figure, methods)


def buckets(figure: Figure, _: Runs) -> None:
    """Simulated trips, each tied to the one that is kept for its bucket."""
    rng, count = np.random.default_rng(0), 500
    distance = rng.gamma(4, 1.2, count)
    minutes = 1.5 * distance + rng.gamma(5, 3, count)
    trips = np.column_stack([distance, minutes])
    reducer = Buckets([distance, minutes], np.zeros(count, dtype=np.intp), np.ones(count))
    by_width = reducer.by_width(0.35, rng)
    reductions = {
        'reduce(width=0.35)': by_width,
        f'reduce(size={len(by_width.rows)})': reducer.by_size(len(by_width.rows), rng),
    }
    paired = colormaps['tab20'].colors
    palette = paired[::2] + paired[1::2]
    for axes, (call, reduction) in zip(
        figure.subplots(1, 2, sharey=True), reductions.items(), strict=True
    ):
        kept = trips[reduction.rows]
        colours = np.resize(palette, (len(kept), 3))
        members = colours[reduction.buckets]
        ties = np.stack([trips, kept[reduction.buckets]], axis=1)
        axes.add_collection(LineCollection(ties, colors=members, lw=0.5, alpha=0.4))
        axes.scatter(*trips.T, s=7, c=members, linewidths=0)
        axes.scatter(*kept.T, s=6 * reduction.weights, c=colours, edgecolors='k', lw=0.8, zorder=3)
        summary = f'{len(kept)} buckets, largest weight {reduction.weights.max():.0f}'
        axes.set(title=f'{call}: {summary}', xlabel='Distance, km')
        axes.title.set_size(10)
        axes.spines[['top', 'right']].set_visible(False)
    figure.axes[0].set_ylabel('Travel time, minutes')


#: By name, how to draw a figure, and its height in inches.
FIGURES: dict[str, tuple[Callable[[Figure, Runs], None], float]] = {
    'execution_time': (partial(bars, key='seconds', label='Seconds'), 2.4),
    'iterations': (partial(bars, key='iterations', label='Iterations'), 2.4),
    'epochs': (epochs, 2.7),
    'progress': (progress, 3.6),
    'sampling_time': (sampling_time, 3),
    'uniform_batches': (uniform_batches, 5.4),
    'buckets': (buckets, 4.2),
}


def draw_all(runs: Runs, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (draw, height) in FIGURES.items():
        figure = Figure(figsize=(9.5, height), layout='constrained')
        draw(figure, runs)
        figure.savefig(folder / f'{name}.png', dpi=100)
