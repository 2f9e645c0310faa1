"""The diagnostic figures of a report. ArviZ's take longer than the sampling."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import correlate
from scipy.stats import rankdata

from biogeme_star.arrays import Floats

_COLUMNS, _BINS, _LAGS = 4, 20, 60
# The size of a panel in inches, and the room around its axes as a share of them.
_WIDTH, _HEIGHT, _SPACE = 3.0, 2.0, 0.35


def _trace(axes: Any, draws: Floats) -> None:
    # More points than a panel has pixels take long to draw, and show nothing more.
    stride = -(-draws.shape[1] // int(_WIDTH * axes.figure.dpi))
    axes.plot(np.arange(draws.shape[1])[::stride], draws[:, ::stride].T, linewidth=0.5)


def _ranks(axes: Any, draws: Floats) -> None:
    for own in rankdata(draws).reshape(draws.shape) / draws.size:
        axes.stairs(*np.histogram(own, _BINS, (0, 1)))


def _autocorrelation(axes: Any, draws: Floats) -> None:
    for own in draws - draws.mean(axis=1, keepdims=True):
        sums = correlate(own, own)[len(own) - 1 :][:_LAGS]
        axes.plot(sums / (sums[0] or 1))


def _energy(axes: Any, energies: Floats) -> None:
    for values in (energies - energies.mean(), np.diff(energies)):
        axes.stairs(*np.histogram(values, _BINS, density=True))


class Diagnostic(NamedTuple):
    name: str
    caption: str
    figure: Figure


def _panels(plot: Callable[[Any, Floats], None], series: Mapping[str, Floats]) -> Figure:
    columns = min(_COLUMNS, len(series))
    lines = math.ceil(len(series) / columns)
    figure, across, down = Figure((_WIDTH * columns, _HEIGHT * lines)), 0.2 / columns, 0.15 / lines
    figure.subplots_adjust(across, down, 1 - across / 4, 1 - down, _SPACE, _SPACE)
    for number, (name, draws) in enumerate(series.items(), 1):
        plot(axes := figure.add_subplot(lines, columns, number), draws)
        # A given height saves a search for one.
        axes.set_title(name, y=1, parse_math=False)
        axes.locator_params(nbins=3)
    return figure


def diagnostics(draws: Mapping[str, Floats], energies: Floats | None) -> Iterator[Diagnostic]:
    """Each series is by chain and draw."""
    for name, plot, caption in (
        ('trace', _trace, 'The draws of each chain. They should overlap, and show no drift.'),
        ('rank', _ranks, "The ranks of each chain's draws among all. They should be level."),
        ('autocorr', _autocorrelation, 'The autocorrelation by lag. It should fall quickly to 0.'),
    ):
        yield Diagnostic(name, caption, _panels(plot, draws))
    if energies is not None:
        caption = 'The energy, and its changes between draws. They should be about equally wide.'
        yield Diagnostic('energy', caption, _panels(_energy, {'energy': energies}))
