"""Bad data gives an error that names it, or does not matter. That holds on every path."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from biogeme import models
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import (
    Beta,
    Draws,
    Elem,
    OrderedLogLogit,
    PanelLikelihoodTrajectory,
    Variable,
    exp,
    log,
)
from builders import estimate_on, logit_model, on_every_path
from cases.families import (
    CHOICE,
    MODES,
    beta,
    logit,
    loglogit,
    trips,
    utilities,
)
from helpers import ENGINE, GENERAL, LOGIT, assert_same_optimum, path_of, star

from biogeme_star import DataError, ModelError
from biogeme_star.likelihood.objective import Objective


@pytest.fixture
def frame():
    return trips(400)


@pytest.fixture
def no_work(calls):
    """The test fails if any pass over the data is made."""
    passes = calls(Objective, 'evaluate')
    yield
    assert not passes


@on_every_path
@pytest.mark.parametrize(('value', 'shown'), [(np.nan, 'NaN'), (-np.inf, '-inf'), (99999, '99999')])
@pytest.mark.usefixtures('no_work')
def test_a_bad_cell_that_counts_is_named(frame, path, value, shown):
    frame.index = [f'trip {number}' for number in range(len(frame))]
    frame.loc[['trip 7', 'trip 300'], 'time1'] = value
    message = f"'time1' holds {shown} in 2 rows (labels trip 7, trip 300)"
    with pytest.raises(DataError, match=re.escape(message)):
        estimate_on(path, frame)


def test_the_code_for_missing_data_follows_biogemes_setting(frame):
    frame.loc[3, 'cost1'] = -1
    with pytest.raises(DataError, match="'cost1' holds -1 in 1 row"):
        estimate_on(LOGIT, frame, missing_data=-1)


@on_every_path
def test_bad_cells_that_do_not_count_change_nothing(frame, path):
    size = beta('b_size') * log(Variable('size'))
    frame['size'] = frame['income']
    expected = estimate_on(path, frame, size)
    frame['unused'] = np.nan
    frame.loc[frame['av2'] == 0, ['time2', 'cost2']] = np.nan, 99999
    frame.loc[frame['av3'] == 0, ['time3', 'size']] = np.inf, 0
    assert_same_optimum(estimate_on(path, frame, size), expected, 1e-6, 1e-6)


@pytest.mark.parametrize('path', ['nonlinear', GENERAL])
def test_an_unavailable_alternative_may_have_no_size(frame, path):
    size = log(Variable('size') + exp(beta('b_other')) * Variable('other'))
    frame['size'], frame['other'] = frame['senior'] + 0.1, 1.1 - frame['senior']
    expected = estimate_on(path, frame, size)
    frame.loc[frame['av3'] == 0, ['size', 'other']] = 0
    assert_same_optimum(estimate_on(path, frame, size), expected)
    frame.loc[frame.index[frame['choice'] == 3][0], ['size', 'other']] = 0
    with pytest.raises(DataError, match='is not available in 1 row'):
        estimate_on(path, frame, size)


@on_every_path
def test_a_model_may_handle_its_own_missing_values(frame, path):
    income, unknown = Variable('income'), frame.index % 5 == 0
    own = beta('b_income') * income * (income != 99999) + beta('b_unknown') * (income == 99999)
    found = estimate_on(path, frame.assign(income=frame['income'].mask(unknown, 99999)), own)
    plain = beta('b_income') * income + beta('b_unknown') * Variable('unknown')
    frame = frame.assign(income=frame['income'].mask(unknown, 0), unknown=unknown)
    assert_same_optimum(found, estimate_on(path, frame, plain), 1e-6, 1e-6)


@on_every_path
@pytest.mark.usefixtures('no_work')
def test_impossible_choices_and_sizes_are_named(frame, path):
    def broken(**cells):
        copy = frame.copy()
        copy.loc[11, list(cells)] = list(cells.values())
        return copy

    with pytest.raises(DataError, match=r'choice = 2\) is not available in 1 row \(label 11\)'):
        estimate_on(path, broken(choice=2, av2=0))
    with pytest.raises(DataError, match=r'choice is 4 in 1 row \(label 11\).*\(1, 2, 3\)'):
        estimate_on(path, broken(choice=4))
    with pytest.raises(
        DataError, match=r'log\(income\) is not a finite number in 1 row \(label 11'
    ):
        estimate_on(path, broken(income=0, av3=1), beta('b_size') * log(Variable('income')))


def test_unknown_codes_in_elem_and_ordered_models_are_named(frame):
    frame.loc[5, ['senior', 'rating']] = 2, 9
    by_age = Elem({0: beta('b_young'), 1: beta('b_old')}, Variable('senior'))
    with pytest.raises(DataError, match='senior is 2 in 1 row'):
        star(logit_model(frame, loglogit(utilities(by_age))))
    ordered = OrderedLogLogit(
        beta('b') * Variable('time1'), [beta('t1'), beta('t2', 1)], Variable('rating'), [1, 2, 3]
    )
    with pytest.raises(DataError, match='rating is 9 in 1 row'):
        star(logit_model(frame, ordered))


@pytest.mark.parametrize('panel', [False, True])
def test_a_latent_class_may_have_a_smaller_choice_set(frame, panel):
    wrap = PanelLikelihoodTrajectory if panel else lambda probability: probability
    share = 1 / (1 + exp(beta('class_asc')))
    captive = models.logit(utilities(), {1: 1, 2: 0, 3: 0}, CHOICE)
    frame.loc[frame['person'] % 4 == 0, 'choice'] = 1
    formula = log(share * wrap(captive) + (1 - share) * wrap(logit(utilities())))
    results = star(logit_model(frame, formula, panel=panel))
    assert results.algorithm_has_converged
    assert path_of(results) == ENGINE
    assert 0.1 < 1 / (1 + np.exp(results.get_beta_values()['class_asc'])) < 0.4


@pytest.mark.parametrize(
    ('rows', 'value', 'message'),
    [
        ([3], -1, 'negative in 1 row'),
        ([3], np.nan, 'NaN in 1 row'),
        (slice(None), 0, '0 in every row'),
    ],
)
@pytest.mark.usefixtures('no_work')
def test_bad_weights_are_refused(frame, rows, value, message):
    frame.loc[rows, 'w'] = value
    with pytest.raises(DataError, match=message):
        estimate_on(LOGIT, frame, weight='w')


@pytest.mark.usefixtures('no_work')
def test_faults_of_panels_are_named(frame):
    trajectory = log(PanelLikelihoodTrajectory(logit(utilities())))
    with pytest.raises(DataError, match="differs from that of the person's first row"):
        star(logit_model(frame, trajectory, weight='time1', panel=True))
    with pytest.raises(ModelError, match='not a panel'):
        star(logit_model(frame, trajectory))
    with pytest.raises(ModelError, match='outside PanelLikelihoodTrajectory'):
        star(logit_model(frame, panel=True))


@on_every_path
def test_weight_0_removes_a_row_and_weight_2_repeats_it(frame, path):
    frame['w'] = np.arange(len(frame)) % 3
    expected = estimate_on(path, frame.loc[frame.index.repeat(frame['w'])])
    frame.loc[0, ['time1', 'choice']] = np.nan, 7
    assert_same_optimum(
        estimate_on(path, frame, weight='w', weight_key='weights', meaning='counts'), expected
    )


def test_weights_over_six_orders_of_magnitude(frame):
    frame['w'] = np.geomspace(1e-3, 1e3, len(frame))
    expected = logit_model(frame, weight='w', tolerance=1e-10).estimate()
    for path in (LOGIT, GENERAL):
        assert_same_optimum(estimate_on(path, frame, weight='w'), expected, errors_within=None)


def test_an_untidy_frame_gives_the_clean_result_and_stays_untouched(frame):
    expected = estimate_on(LOGIT, frame)
    untidy = pd.concat([frame, frame.assign(choice=0)]).sample(frac=1, random_state=0)
    untidy = untidy[untidy['choice'] > 0].assign(weight=-1).set_index('person', drop=False)
    untidy = untidy.astype(
        {'choice': 'Int64', 'av1': bool, 'av2': 'boolean', 'av3': np.int8, 'time1': 'Float64'}
    )
    before = untidy.copy()
    assert_same_optimum(estimate_on(LOGIT, untidy), expected, 1e-6, 1e-6)
    pd.testing.assert_frame_equal(untidy, before)


def test_columns_that_are_absent_doubled_or_text_are_named(frame):
    with pytest.raises(DataError, match="'time2' is not a column"):
        star(logit_model(frame.drop(columns='time2')))
    with pytest.raises(DataError, match="2 columns named 'time2'"):
        star(logit_model(pd.concat([frame, frame['time2']], axis=1)))
    model = logit_model(frame)
    model.database.dataframe['time2'] = 'slow'
    with pytest.raises(DataError, match="'time2' is not numeric"):
        star(model)


def test_no_rows_no_parameter_and_stray_draws(frame):
    model = logit_model(frame)
    model.database.remove(CHOICE > 0)
    with pytest.raises(DataError, match='no rows'):
        star(model)
    fixed = {mode: Beta('b', -1, None, None, 1) * Variable(f'time{mode}') for mode in MODES}
    with pytest.raises(ModelError, match='no parameter to estimate'):
        star(logit_model(frame, loglogit(fixed)))
    with pytest.raises(ModelError, match="'xi' is random, but is not inside MonteCarlo"):
        star(logit_model(frame, loglogit(utilities(beta('b') * Draws('xi', 'NORMAL')))))
    with pytest.raises(ModelError, match="bounds of 'b'"):
        star(logit_model(frame, loglogit(utilities(beta('b', 0, 1, -1)))))


@pytest.mark.versions
def test_names_with_markup_stay_text(frame):
    name, column = 'b <i>time</i> & more', 'a <b> c'
    linear = utilities(beta(name))
    linear[2] += beta('<script>') * Variable(column)
    database = Database('<data>', frame.assign(**{column: 0}))
    model = BIOGEME(database, loglogit(linear))
    model.model_name = 'markup'
    results = star(model)
    page = Path(model.html_filename).read_text()
    assert results.optimization_messages['Parameters not identified'] == '<script>'
    assert 'b &lt;i&gt;time&lt;/i&gt; &amp; more' in page
    assert not any(tag in page for tag in ('<script>', '<i>time', '<data>'))
    assert name in type(results).from_yaml_file(filename=model.yaml_filename).beta_names
    assert f'{name} = {results.get_beta_values()[name]}\n' in Path('__markup.iter').read_text()
