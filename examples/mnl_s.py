"""MNL-S: times and costs, 13 parameters, on the London data (Hillel, 2019).

Usage: python mnl_s.py [path of lpmc.dat]
"""

import sys

import lpmc
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Expression
from biogeme.models import loglogit
from biogeme.results_processing import get_pandas_estimated_parameters
from lpmc import beta

from biogeme_star import star_newton


def utilities() -> dict[int, Expression]:
    walk = beta('b_dur_walking_walk') * lpmc.dur_walking
    cycle = beta('asc_cycle') + beta('b_dur_cycling_cycle') * lpmc.dur_cycling
    public_transport = (
        beta('asc_pt')
        + beta('b_cost_transit_pt') * lpmc.cost_transit
        + beta('b_dur_pt_access_pt') * lpmc.dur_pt_access
        + beta('b_dur_pt_rail_pt') * lpmc.dur_pt_rail
        + beta('b_dur_pt_bus_pt') * lpmc.dur_pt_bus
        + beta('b_dur_pt_int_pt') * lpmc.dur_pt_int
    )
    drive = (
        beta('asc_drive')
        + beta('b_dur_driving_drive') * lpmc.dur_driving
        + beta('b_cost_drive') * (lpmc.cost_driving_fuel + lpmc.cost_driving_ccharge)
        + beta('b_driving_traffic_percent_drive') * lpmc.driving_traffic_percent
    )
    return {
        lpmc.WALK: walk,
        lpmc.CYCLE: cycle,
        lpmc.PUBLIC_TRANSPORT: public_transport,
        lpmc.DRIVE: drive,
    }


if __name__ == '__main__':
    database = Database('lpmc', lpmc.load_or_exit(sys.argv[1:]))
    model = BIOGEME(database, loglogit(utilities(), None, lpmc.travel_mode))
    model.model_name = 'mnl_s'
    results = model.estimate(algorithm=star_newton)
    print(results.short_summary())
    print(get_pandas_estimated_parameters(results))
    print('Evaluation path:', results.optimization_messages['Evaluation path'])
