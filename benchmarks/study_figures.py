"""The figures of the study."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from runner import Outcome

from biogeme_star.reduction.lsh import Reducer

MODELS = {'mnl_s': 'MNL-S', 'mnl_m': 'MNL-M', 'mnl_l': 'MNL-L'}
METHODS = {
    'full': '#555555',
    'published': '#0072b2',
    'uniform': '#e69f00',
    'auto': '#009e73',
    'hamabs': '#cc79a7',
}
#: By model and by method, one outcome for each seed.
Runs = dict[str, dict[str, list[Outcome]]]


def _panels(figure: Figure, runs: Runs) -> Iterator[tuple[Axes, dict[str, list[Outcome]]]]:
    for axes, (model, by_method) in zip(figure.subplots(1, len(runs)), runs.items(), strict=True):
        axes.set_title(MODELS[model])
        axes.spines[['top', 'right']].set_visible(False)
        yield axes, by_method


def bars(figure: Figure, runs: Runs, label: str, quantity: Callable[[Outcome], float]) -> None:
    for axes, by_method in _panels(figure, runs):
        values = [[quantity(run) for run in every] for every in by_method.values()]
        means, deviations = np.mean(values, axis=1), np.std(values, axis=1, ddof=1)
        axes.barh(list(by_method), means, xerr=deviations, color=list(METHODS.values()), capsize=3)
        axes.invert_yaxis()
        axes.set_xlabel(label)


def curves(
    figure: Figure,
    runs: Runs,
    methods: list[str],
    labels: tuple[str, str],
    points: Callable[[dict], tuple],
) -> None:
    """One line for each seed."""
    for axes, by_method in _panels(figure, runs):
        for method in methods:
            for seed, run in enumerate(by_method[method]):
                x, y = points({key: np.array(values) for key, values in run['history'].items()})
                axes.plot(
                    x,
                    y,
                    '.-',
                    color=METHODS[method],
                    alpha=0.7,
                    lw=1,
                    ms=3,
                    label=method * (seed == 0),
                )
        axes.set(xlabel=labels[0], yscale='log')
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=labels[0] == 'Iteration'))
    figure.axes[0].set_ylabel(labels[1])
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc='outside right center', frameon=False
    )


def buckets(figure: Figure) -> None:
    """Simulated points, the buckets that they fall in, and the points kept."""
    rng = np.random.default_rng(0)
    distance = rng.lognormal(1, 0.6, 1500)
    minutes = 5 + 3 * distance * rng.lognormal(0, 0.3, 1500)
    reducer = Reducer([distance, minutes], np.zeros(1500, dtype=np.intp), np.ones(1500))
    by_width = reducer.by_width(0.15, rng)
    reductions = {
        'Fixed width (width=0.15)': by_width,
        'Balanced (size=)': reducer.by_size(len(by_width.rows), rng),
    }
    for axes, (title, reduction) in zip(
        figure.subplots(1, 2, sharey=True), reductions.items(), strict=True
    ):
        colours = rng.permutation(len(reduction.rows))[reduction.buckets] % 20
        axes.scatter(distance, minutes, s=5, c=colours, cmap='tab20', linewidths=0)
        kept = reduction.rows
        axes.scatter(
            distance[kept],
            minutes[kept],
            s=4 * reduction.weights,
            facecolors='none',
            edgecolors='k',
            lw=0.7,
        )
        summary = f'{len(kept)} buckets, largest weight {reduction.weights.max():.0f}'
        axes.set(title=f'{title}\n{summary}', xlabel='Distance')
    figure.axes[0].set_ylabel('Travel time')


def _by_iteration(name: str, factor: float = 1) -> Callable[[dict], tuple]:
    def points(history: dict) -> tuple:
        resampled = history['width'] != 0 if name == 'sampling_time' else slice(None)
        return history['iteration'][resampled], factor * history[name][resampled]

    return points


def draw_all(runs: Runs, folder: Path) -> None:
    def against(name: str) -> Callable[[dict], tuple]:
        return lambda history: (history[name], history['relative_gradient'])

    drawings: dict[str, Callable[[Figure], None]] = {
        'execution_time': lambda f: bars(f, runs, 'Seconds', lambda run: run['seconds']),
        'epochs': lambda f: bars(f, runs, 'Epochs', lambda run: run['history']['epochs'][-1]),
        'iterations': lambda f: bars(
            f, runs, 'Iterations', lambda run: len(run['history']['rows'])
        ),
        'progress': lambda f: curves(
            f,
            runs,
            ['full', 'published', 'auto', 'hamabs'],
            ('Seconds of search', 'Relative gradient'),
            against('elapsed_time'),
        ),
        'sampling_time': lambda f: curves(
            f,
            runs,
            ['published'],
            ('Iteration', 'Sampling time, ms'),
            _by_iteration('sampling_time', 1000),
        ),
        'uniform_batches': lambda f: curves(
            f, runs, ['published', 'uniform'], ('Epochs', 'Relative gradient'), against('epochs')
        ),
        'buckets': buckets,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, draw in drawings.items():
        figure = Figure(figsize=(9.5, 4 if name == 'buckets' else 2.8), layout='constrained')
        draw(figure)
        figure.savefig(folder / f'{name}.png', dpi=100)
