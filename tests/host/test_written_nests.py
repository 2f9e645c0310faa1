"""Nests that Biogeme writes out as a logit, as it always does up to 3.3.3, are read as nests."""

import pytest
from biogeme import models
from biogeme.expressions import Numeric
from biogeme.nests import (
    NestsForCrossNestedLogit,
    NestsForNestedLogit,
    OneNestForCrossNestedLogit,
    OneNestForNestedLogit,
)
from builders import logit_model
from cases.families import CHOICE, INCOME, MODES, availabilities, beta, trips, utilities
from helpers import ENGINE, assert_matches_biogeme

from biogeme_star.host.read.expressions import read_expression

pytestmark = pytest.mark.versions
PARAMETERS = {
    'free': lambda: beta('mu', 1.5),
    'float': lambda: 1.5,
    'Numeric': lambda: Numeric(1.5),
}


def written(crossed, scaled, mu, available):
    linear = utilities() | {1: 0}
    if crossed:
        alpha = beta('alpha', 0.5, 0, 1)
        first = OneNestForCrossNestedLogit(mu, {3: 1, 2: alpha})
        second = OneNestForCrossNestedLogit(beta('other', 1.6), {2: 1 - alpha, 1: 1})
        nests = NestsForCrossNestedLogit(list(MODES), (first, second))
    else:
        nests = NestsForNestedLogit(list(MODES), (OneNestForNestedLogit(mu, [3, 2]),))
    function = getattr(models, f'get_mev_for_{"cross_" * crossed}nested{"_mu" * scaled}')
    return linear, function(linear, available, nests, *[beta('top', 0.9)] * scaled)


@pytest.mark.parametrize('scaled', [False, True])
@pytest.mark.parametrize('crossed', [False, True])
@pytest.mark.parametrize('parameter', PARAMETERS)
def test_written_nests_are_recognised_and_give_biogemes_derivatives(parameter, crossed, scaled):
    def formula():
        available = None if parameter == 'float' else availabilities() | {2: 1}
        linear, terms = written(crossed, scaled, PARAMETERS[parameter](), available)
        return models.logmev(linear, terms, available, CHOICE)

    assert read_expression(formula(), False).op == 'mev'
    assert read_expression(formula().deep_flat_copy(), False).op == 'mev'
    if parameter == 'free' and crossed != scaled:
        assert_matches_biogeme(lambda: logit_model(trips(60), formula()), ENGINE)


@pytest.mark.parametrize('change', ['term', 'utility', 'availability'])
def test_a_formula_that_only_looks_like_nests_stays_as_it_is(change):
    linear, terms = written(False, False, beta('mu', 1.5), availabilities())
    terms[1] = INCOME if change == 'term' else terms[1]
    linear[2] = linear[2] + INCOME if change == 'utility' else linear[2]
    available = availabilities() | ({3: 1} if change == 'availability' else {})
    assert read_expression(models.logmev(linear, terms, available, CHOICE), False).op == 'logit'
