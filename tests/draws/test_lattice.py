from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from biogeme_star.draws.lattice import Points, lattice


def points(dimensions, level, units=20):
    return Points.of_the_prior(tuple('abcdefghijkl'[:dimensions]), 1, np.arange(units), level)


@pytest.mark.parametrize(('dimensions', 'error'), [(1, 1e-9), (2, 1e-7), (4, 3e-3), (12, 0.1)])
def test_points_integrate_a_lognormal_wherever_they_are_centred(dimensions, error):
    prior = points(dimensions, 11)
    roots = np.tril(np.full((dimensions, dimensions), 0.05)) + 0.9 * np.eye(dimensions)
    moved = replace(prior, means=prior.means + 0.3, roots=prior.roots @ roots)
    for own in (prior, moved):
        *z, weights = own.arrays()
        found = (weights * np.exp(0.3 * sum(z))).mean(axis=1)
        assert_allclose(found, np.exp(0.045 * dimensions), rtol=error)


def test_points_that_have_missed_a_posterior_still_reach_it():
    prior = points(1, 9)
    narrow = replace(prior, means=prior.means + 2, roots=0.05 * prior.roots)
    assert narrow.arrays()[-1].mean() == pytest.approx(1, abs=0.3)


def test_a_units_points_depend_on_its_number_and_the_replicate_alone():
    own = points(3, 6)
    assert_array_equal(own[5:9].arrays(), own.arrays()[:, 5:9])
    assert not np.isin(own.independent.arrays()[0, :, 1:], own.arrays()[0].clip(-7, 7)).any()


def test_each_axis_of_a_lattice_is_a_whole_grid_and_no_two_are_alike():
    grid = lattice(127, 12)[:, :127] * 127
    assert_allclose(np.sort(grid), np.tile(np.arange(127), (12, 1)), atol=1e-9)
    assert len(np.unique(np.minimum(grid[:, 1], 127 - grid[:, 1]).round())) == 12
