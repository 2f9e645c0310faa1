"""Time the engine's passes over the data beside its arithmetic floor.

Usage: python floor.py

The floor is the time of the exponentials, logarithms and normal CDFs in the gradient's tape, at
the rate that the engine's own functions reach in the cache, shared perfectly by the cores.
"""

import timeit
from functools import cache, partial

import numpy as np
from cases import CASES
from llvmlite import ir
from runner import print_header, print_line, print_machine

from biogeme_star import StarNewton
from biogeme_star.data.blocks import Sample
from biogeme_star.engine.circuit import BY_DRAW, BY_ROW
from biogeme_star.host.read.specification import prepare
from biogeme_star.likelihood.objective import Need
from biogeme_star.native.machine_code import DOUBLES, Emitter, Routine
from biogeme_star.native.vector_math import WIDTH

FUNCTIONS = {'exp_below': 'exp', 'log': 'log', 'logistic': 'logistic', 'normal_cdf': 'normal_cdf'}
MODELS = 'mixed swissmetro_panel nested_panel best_worst wide_panel hybrid_panel optima_hybrid'
NUMBERS_IN_CACHE, ROUNDS = 1024, 2000


@cache
def seconds_for_one(name: str) -> float:
    def emit(function: ir.Function) -> None:
        e, (source, target) = Emitter(function), function.args
        with e.loop(0, ROUNDS), e.loop(0, NUMBERS_IN_CACHE, WIDTH) as position:
            result = getattr(e.math, name)(e.load(e.item(source, position)))
            e.store(result, e.item(target, position))
        e.b.ret_void()

    numbers = np.random.default_rng(0).random((2, NUMBERS_IN_CACHE))
    run = partial(Routine([DOUBLES, DOUBLES], emit), *numbers)
    return min(timeit.repeat(run, number=1, repeat=7)) / (ROUNDS * NUMBERS_IN_CACHE)


def print_model(name: str) -> None:
    estimator = prepare(CASES[name]().model(), StarNewton(integration='draws'))
    problem, objective = estimator.problem, estimator.selection.objective
    tape, floor = objective.passes.gradient.tape, 0.0
    for level, instruction, _ in tape.instructions():
        count = problem.table.rows if level & BY_ROW else problem.table.units
        count *= problem.number_of_draws if level & BY_DRAW else 1
        if level and instruction in FUNCTIONS:
            floor += count * seconds_for_one(FUNCTIONS[instruction])
    arguments = problem.model.initial, Sample.from_weights(problem.weights)
    passes = [
        min(timeit.repeat(partial(objective.evaluate, *arguments, need), number=1, repeat=5))
        for need in (Need.GRADIENT, Need.HESSIAN)
    ]
    print_line(name, *(f'{1e3 * seconds:.0f}' for seconds in (floor / objective.threads, *passes)))


if __name__ == '__main__':
    print_machine()
    print(', '.join(f'{name} {1e9 * seconds_for_one(name):.2f} ns' for name in FUNCTIONS.values()))
    print_header('Model', 'Floor, ms', 'Value and gradient, ms', 'With the Hessian, ms')
    for model in MODELS.split():
        print_model(model)
