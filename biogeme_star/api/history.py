"""The iterations of an estimation and the optima that it met, as tables and as a figure."""

from dataclasses import fields

import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.results_processing import EstimationResults
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from biogeme_star.data.audit.checks import checked_weights
from biogeme_star.data.blocks import Sample
from biogeme_star.data.table import Table
from biogeme_star.errors import OptionError, StarError
from biogeme_star.host.read.specification import read_model
from biogeme_star.host.write.results import describe
from biogeme_star.reduction.reducer import weighted_database
from biogeme_star.solver.records import Iteration


def _steps(results: EstimationResults) -> tuple[Iteration, ...]:
    if (steps := vars(results).get('star_iterations')) is None:
        raise StarError(
            'These results hold no history. Only the results that a STAR estimation has just '
            'returned do: the YAML file does not keep it.'
        )
    return steps


def history(results: EstimationResults, *, estimates: bool = False) -> pd.DataFrame:
    """One row for each iteration. With ``estimates``, the parameters after the step follow."""
    steps = _steps(results)
    columns = [field.name for field in fields(Iteration) if field.name not in ('theta', 'sample')]
    tables = [pd.DataFrame(map(vars, steps), columns=columns)]
    if estimates:
        tables.append(pd.DataFrame([step.theta for step in steps], columns=results.beta_names))
    return pd.concat(tables, axis='columns')


def step_database(
    model: BIOGEME, results: EstimationResults, iteration: int, weight_name: str = 'star_weight'
) -> Database:
    """The weighted rows, or persons, on which that iteration of the history took its step."""
    steps, own = _steps(results), read_model(model)
    table = Table.from_database(model.database, own.variables)
    if iteration not in range(1, len(steps) + 1):
        raise OptionError(f'iteration must be from 1 to {len(steps)}, not {iteration!r}.')
    if table.rows != results.number_of_observations:
        raise OptionError('These results were estimated on another database than the model has.')
    weights = checked_weights(own.weight, table, own.missing_data)
    sample = steps[int(iteration) - 1].sample or Sample.from_weights(weights)
    return weighted_database(model.database, sample, weight_name)


def optima(results: EstimationResults) -> pd.DataFrame:
    """One row for each optimum that a start reached, the reported one first, with its estimates."""
    _steps(results)
    found = results.star_optima
    facts = pd.DataFrame(
        [(each.value, each.starts, describe(each)) for each in found],
        columns=['log_likelihood', 'starts', 'status'],
    )
    estimates = pd.DataFrame([each.theta for each in found], columns=results.beta_names)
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
