"""A hybrid choice model on the Optima data that ships with Biogeme.

One latent attitude, a fondness for cars, explains five answers on a five-point scale and the
choice between public transport, the car and slow modes.
"""

from biogeme.biogeme import BIOGEME
from biogeme.data import optima
from biogeme.database import Database
from biogeme.expressions import (
    Beta,
    Draws,
    Expression,
    MonteCarlo,
    OrderedProbit,
    Variable,
    log,
)
from biogeme.models import logit
from biogeme.results_processing import get_pandas_estimated_parameters

from biogeme_star import star_newton

#: The statements, with the sign that their loading is expected to have.
STATEMENTS = {'Envir01': -1, 'Envir02': -1, 'Mobil11': 1, 'Mobil14': 1, 'Mobil16': 1}
NO_OPINION = [6, -1, -2]


def beta(name: str, start: float = 0) -> Beta:
    return Beta(name, start, None, None, 0)


def specification() -> tuple[Database, Expression]:
    attitude = (
        beta('attitude_several_cars') * (Variable('NbCar') > 1)
        + beta('attitude_season_ticket') * (Variable('GenAbST') == 1)
        + beta('attitude_graduate') * (Variable('Education') >= 6)
        + Draws('attitude_error', 'NORMAL_HALTON2')
    )

    cost = beta('b_cost')
    utilities = {
        0: beta('b_time_pt') * Variable('TimePT') / 60 + cost * Variable('MarginalCostPT'),
        1: beta('asc_car')
        + beta('b_time_car') * Variable('TimeCar') / 60
        + cost * Variable('CostCarCHF')
        + beta('b_attitude', 0.5) * attitude,
        2: beta('asc_slow') + beta('b_distance') * Variable('distance_km'),
    }
    available = {0: 1, 1: Variable('CarAvail') != 3, 2: 1}
    probability = logit(utilities, available, Variable('Choice'))

    for name, sign in STATEMENTS.items():
        probability *= OrderedProbit(
            eta=beta(f'loading_{name}', 0.5 * sign) * attitude,
            cutpoints=[beta(f'cut{k}_{name}', k - 2.5) for k in (1, 2, 3, 4)],
            y=Variable(name),
            categories=[1, 2, 3, 4, 5],
            neutral_labels=NO_OPINION,
            enforce_order=False,
        )
    return optima.read_data(), log(MonteCarlo(probability))


if __name__ == '__main__':
    model = BIOGEME(*specification(), number_of_draws=2000)
    model.model_name = 'optima_hybrid'
    results = model.estimate(algorithm=star_newton)
    print(results.short_summary())
    print(get_pandas_estimated_parameters(results))
