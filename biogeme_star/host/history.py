"""The iterations of an estimation and the optima that it met, as tables and as a figure."""

from dataclasses import astuple, fields

import pandas as pd
from biogeme.results_processing import EstimationResults
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from biogeme_star.host.results import describe, with_history
from biogeme_star.solver.records import Iteration


def history(results: EstimationResults) -> pd.DataFrame:
    """One row for each iteration of the STAR estimation that returned ``results``."""
    rows = [astuple(record) for record in with_history(results).star_iterations]
    return pd.DataFrame(rows, columns=[field.name for field in fields(Iteration)])


def optima(results: EstimationResults) -> pd.DataFrame:
    """One row for each optimum that a start reached, the reported one first, with its estimates."""
    found = with_history(results).star_optima
    facts = pd.DataFrame(
        [(each.value, each.starts, describe(each)) for each in found],
        columns=['log_likelihood', 'starts', 'status'],
    )
    estimates = pd.DataFrame([each.point for each in found], columns=results.beta_names)
    return pd.concat([facts, estimates], axis='columns')


def plot_history(results: EstimationResults) -> Figure:
    """Plot the sample size, the log likelihood and the relative gradient by iteration."""
    table = history(results).set_index('iteration')
    figure, (size, value, gradient) = pyplot.subplots(
        3, sharex=True, figsize=(6, 6), layout='constrained'
    )
    size.plot(table['rows'], 'o-', label='value and gradient')
    size.plot(table['hessian_rows'], '.--', label='Hessian')
    size.set(ylabel='Sample size', ylim=(0, None))
    size.legend()
    value.plot(table['log_likelihood'], 'o-')
    value.set(ylabel='Log likelihood on the sample')
    gradient.semilogy(table['relative_gradient'], 'o-')
    gradient.set(ylabel='Relative gradient', xlabel='Iteration')
    gradient.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
