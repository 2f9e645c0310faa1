"""Measure the share of an estimation that the data audit and the final diagnosis take.

Usage: python checks.py
"""

import time
from collections.abc import Callable
from typing import Any

from cases import CASES
from runner import print_header, print_line, print_machine

from biogeme_star import star_newton
from biogeme_star.host.read import specification
from biogeme_star.solver import outcome

spent: list[float] = []


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        began = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - began)
        return result

    return wrapper


if __name__ == '__main__':
    specification.audit = timed(specification.audit)
    outcome.diagnose = timed(outcome.diagnose)
    print_machine()
    print_header('Model', 'Audit, ms', 'Diagnosis, ms', 'Share of the estimation')
    for name in ('swissmetro', 'mnl_s', 'mnl_l', 'mnl_l_x10', 'nested', 'destinations', 'panel'):
        model = CASES[name]().model()
        spent.clear()
        timed(lambda model: model.estimate(algorithm=star_newton))(model)
        audit, diagnosis, total = spent
        print_line(
            name,
            f'{audit * 1e3:.0f}',
            f'{diagnosis * 1e3:.0f}',
            f'{(audit + diagnosis) / total:.1%}',
        )
