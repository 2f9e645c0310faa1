"""The history of a search, and the data of each of its steps."""

import pytest
from biogeme.expressions import Variable, log
from builders import logit_model
from cases.families import loglogit, quiet_model, trajectory, trips, utilities
from helpers import star

from biogeme_star import (
    OptionError,
    history,
    plot_history,
    step_database,
)


def test_history_and_its_plot():
    results = star(logit_model(trips(5000)), schedule='published')
    steps = history(results)
    assert {'width', 'rows', 'log_likelihood', 'relative_gradient', 'radius'} <= set(steps)
    assert len(steps) == results.optimization_messages['Number of iterations']
    assert steps['width'].is_monotonic_decreasing
    assert steps['epochs'].is_monotonic_increasing
    assert steps['elapsed_time'].is_monotonic_increasing
    assert 0 < steps['sampling_time'].sum() < steps['elapsed_time'].iloc[-1]
    size, value, gradient = plot_history(results).axes
    assert list(size.lines[0].get_ydata()) == list(steps['rows'])
    assert list(value.lines[0].get_ydata()) == list(steps['log_likelihood'])
    assert gradient.get_yscale() == 'log'


@pytest.mark.parametrize('schedule', ['published', 'uniform'])
@pytest.mark.parametrize('panel', [False, True])
def test_stock_biogeme_gives_each_step_the_log_likelihood_of_the_history(panel, schedule):
    def formula():
        return log(trajectory(utilities())) if panel else loglogit(utilities())

    frame = trips(1500).groupby('person').head(2).sample(frac=1, random_state=0)
    frame.loc[frame['person'] < 5, 'w'] = 0
    model = logit_model(frame, formula(), 'w', panel)
    results = star(model, schedule=schedule, initial_width=2)
    steps = history(results, estimates=True).set_index('iteration')
    assert steps['rows'].iloc[0] < steps['rows'].iloc[-1] / 2
    for iteration in steps.index[[0, 1, -1]]:
        database, step = step_database(model, results, iteration), steps.loc[iteration]
        stock = quiet_model(database, {'log_like': formula(), 'weight': Variable('star_weight')})
        stock.use_flatten_database = panel
        found = stock.function_evaluator.evaluate(
            dict(step[results.beta_names]), False, False, False
        )
        assert stock.model_elements.sample_size == step['rows']
        assert found.function == pytest.approx(step['log_likelihood'], rel=1e-12)


def test_a_step_that_was_not_taken_on_this_data_is_refused():
    results = star(model := logit_model())
    with pytest.raises(OptionError, match='from 1 to'):
        step_database(model, results, 0)
    with pytest.raises(OptionError, match='another database'):
        step_database(logit_model(trips(50)), results, 1)
