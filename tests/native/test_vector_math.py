"""The vector functions against NumPy."""

import math

import numpy as np
import pytest
from llvmlite import binding
from scipy.special import expit, ndtr

from biogeme_star.native import machine_code
from biogeme_star.native.vector_math import INTEGER, WIDTH

TINY = np.finfo(float).tiny


def on_vectors(name, numbers):
    def emit(function):
        emitter, (array, count) = machine_code.Emitter(function), function.args
        with emitter.loop(0, count, WIDTH) as position:
            address = emitter.item(array, position)
            emitter.store(getattr(emitter.math, name)(emitter.load(address)), address)
        emitter.b.ret_void()

    padded = np.resize(numbers, math.ceil(len(numbers) / WIDTH) * WIDTH)
    machine_code.Routine([machine_code.DOUBLES, INTEGER], emit)(padded, len(padded))
    return padded[: len(numbers)]


@pytest.mark.parametrize('features', ['all', 'none'])
@pytest.mark.parametrize(
    ('name', 'expected', 'tolerance'),
    [
        ('exp', np.exp, 5e-16),
        ('log', np.log, 7e-16),
        ('logistic', expit, 1e-15),
        ('normal_cdf', ndtr, 1e-14),
    ],
)
def test_vector_functions_over_their_whole_range(name, expected, tolerance, features, monkeypatch):
    if features == 'none':
        monkeypatch.setattr(binding, 'get_host_cpu_name', lambda: '')
        monkeypatch.setattr(binding, 'get_host_cpu_features', binding.targets.FeatureMap)
    sizes = np.concatenate(
        [np.geomspace(5e-324, 1e308, 20_000), np.linspace(0, 800, 50_000), [np.inf]]
    )
    x = np.concatenate([sizes, -sizes, 1 + np.linspace(-1e-3, 1e-3, 999), [np.nan]])
    with np.errstate(all='ignore'):
        # The rounding of x²/2 is part of any normal tail.
        allowed = tolerance * (1 + np.minimum(x**2, 2000) / 20 * (name == 'normal_cdf'))
        found, right = on_vectors(name, x), expected(x)
        close = np.abs(found - right) <= allowed * np.abs(right) + TINY * (
            1e-15 if name == 'exp' else 1
        )
    assert (
        (close & np.isfinite(right)) | (found == right) | (np.isnan(found) & np.isnan(right))
    ).all()
