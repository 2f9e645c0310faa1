"""The run-time check catches a fault at any stage, and its reference is Biogeme's likelihood."""

from dataclasses import replace

import numpy as np
import pytest
from biogeme.expressions import Variable
from builders import logit_model
from cases import simulated
from cases.families import FAMILIES, beta, loglogit, random_model, trips, utilities
from cases.hostile import nested
from helpers import (
    ENGINE,
    GENERAL,
    LOGIT,
    SAFE_POWER_WORKS,
    assert_same_optimum,
    objective_of,
    path_of,
    some_point,
    star,
)
from numpy.testing import assert_allclose

from biogeme_star import StarError, graph
from biogeme_star.data.audit import checks as audit
from biogeme_star.engine import translation
from biogeme_star.graph import Op, formulas
from biogeme_star.likelihood import as_written
from biogeme_star.likelihood.check import SpotCheck
from biogeme_star.likelihood.logit import LogitObjective
from biogeme_star.likelihood.reference.compilation import Compilations

CANNOT_CONFIRM = 'cannot confirm that it computes this log likelihood'


@pytest.mark.versions
@pytest.mark.parametrize('safe', [False, True])
@pytest.mark.parametrize('family', FAMILIES)
def test_the_reference_is_biogemes_likelihood(family, safe):
    if safe and not (SAFE_POWER_WORKS and family in ('cross_nested', 'scaled', 'probit', 'panel')):
        pytest.skip('safe mode adds nothing here, or fails in Biogeme itself')
    _, problem = objective_of(random_model(family, 2, rows=40, numerically_safe=safe))
    stock = random_model(family, 2, rows=40, numerically_safe=safe)
    stock.use_flatten_database = stock.database.is_panel()
    values = dict(zip(problem.model.names, some_point(problem, 0), strict=True))
    draws = {name: source.of(slice(None)) for name, source in problem.draws.items()}
    found, rounding = as_written.AsWritten(*problem.as_written, draws)(values, 1e-14)
    assert_allclose(found, stock.simulate(values)['log_like'], rtol=1e-10, atol=1e-12)
    assert rounding.max() < 1e-10


@pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
def test_an_audit_that_changes_one_rare_cell_is_caught(evaluator, monkeypatch):
    def clipping(cells):
        pay = cells.table.columns['pay']
        return replace(cells, table=cells.table.with_columns({'pay': np.where(pay > 1e6, 1, pay)}))

    frame, linear = trips(3000).assign(pay=lambda f: f['income']), utilities()
    frame.loc[1234, 'pay'] = 1e7
    linear[1] += beta('b_pay') * (Variable('pay') > 1.2)
    assert star(logit_model(frame, loglogit(linear)), evaluator=evaluator).algorithm_has_converged
    monkeypatch.setattr(audit, 'with_masked_results', clipping)
    with pytest.raises(StarError, match=CANNOT_CONFIRM):
        star(logit_model(frame, loglogit(linear)), evaluator=evaluator)


def test_a_wrong_rewriting_is_caught(monkeypatch):
    def swapping(root):
        return graph.rewrite(root, {graph.column('time2'): graph.column('cost2')})

    monkeypatch.setattr(audit, 'with_utility_differences', swapping)
    with pytest.raises(StarError, match=CANNOT_CONFIRM):
        star(logit_model())


def test_a_wrong_formula_in_the_engine_gives_way_to_biogemes(monkeypatch):
    expected = star(random_model('probit', 0, 300))
    monkeypatch.setitem(translation._RULES, Op.NORMAL_CDF, translation._RULES[Op.LOGISTIC])
    found = star(random_model('probit', 0, 300))
    assert (path_of(expected), path_of(found)) == (ENGINE, GENERAL)
    assert_same_optimum(found, expected)


def test_a_wrong_formula_for_nests_is_caught(monkeypatch):
    _, problem = objective_of(logit_model(formula=nested(utilities())))
    monkeypatch.setitem(formulas._FORMULAS, 'mev', formulas._logit)
    wrong, _ = objective_of(logit_model(formula=nested(utilities())))
    assert SpotCheck(problem).mismatch(wrong, some_point(problem, 0)) == 'value'


def test_a_fault_shows_where_every_likelihood_is_tiny(monkeypatch):
    objective, problem = objective_of(logit_model(trips(300).assign(choice=1, av2=1)))
    point = np.array([{'asc2': 60.0}.get(name, 0.1) for name in problem.model.names])
    check, values = SpotCheck(problem), LogitObjective.block_values
    assert objective.path == LOGIT
    assert check.has_values(objective, point)
    monkeypatch.setattr(LogitObjective, 'block_values', lambda s, x, b: values(s, x * 1.0001, b))
    assert not check.has_values(objective, point)


@pytest.mark.parametrize('figures', [(np.nan, np.nan), (0.0, np.nan), (0.0, 1e6)])
def test_a_check_that_can_compare_nothing_does_not_pass(figures, monkeypatch):
    def useless(self, *_):
        return tuple(np.full(self._table.units, figure) for figure in figures)

    monkeypatch.setattr(as_written.AsWritten, '__call__', useless)
    with pytest.raises(StarError, match=CANNOT_CONFIRM):
        star(logit_model(trips(200)))


def test_derivatives_that_are_never_finite_do_not_pass(monkeypatch):
    def spoilt(self, *arguments):
        found = block(self, *arguments)
        return replace(found, gradient=found.gradient * np.nan)

    (objective, problem), block = objective_of(logit_model()), LogitObjective.evaluate_block
    monkeypatch.setattr(LogitObjective, 'evaluate_block', spoilt)
    assert SpotCheck(problem).mismatch(objective, some_point(problem, 0)) == 'undefined derivatives'


@pytest.mark.versions
def test_the_checks_work_grows_as_the_model_does_and_compiles_nothing(calls):
    steps, compiled, counts = calls(as_written._Scope, '_value'), calls(Compilations, 'call'), []
    for zones in (30, 300):
        steps.clear()
        assert path_of(star(simulated.size_terms(zones, rows=300).model())) == ENGINE
        counts.append(len(steps))
    assert 0 < counts[1] <= 10 * counts[0]
    assert not compiled


@pytest.mark.parametrize('size', [1e12, 1e20])
def test_a_huge_term_in_all_utilities_is_no_false_alarm(size):
    shared = beta('b_gdp', 1) * Variable('income') * size
    results = star(logit_model(formula=loglogit({m: v + shared for m, v in utilities().items()})))
    assert path_of(results) == LOGIT
    assert results.final_log_likelihood == pytest.approx(star(logit_model()).final_log_likelihood)
