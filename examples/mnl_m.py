"""MNL-M: times, costs and the traveller, 53 parameters, on the London data (Hillel, 2019).

Usage: python mnl_m.py [path of lpmc.dat]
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
    cycle = (
        beta('asc_cycle')
        + beta('b_dur_cycling_cycle') * lpmc.dur_cycling
        + beta('b_business_cycle') * lpmc.business
        + beta('b_work_cycle') * lpmc.work
        + beta('b_other_home_cycle') * lpmc.other_home
        + beta('b_any_car_cycle') * (lpmc.one_car_shared + lpmc.one_car_each)
        + beta('b_female_cycle') * lpmc.female
        + beta('b_winter_cycle') * lpmc.winter
        + beta('b_over_64_cycle') * lpmc.over_64
        + beta('b_driving_license_cycle') * lpmc.driving_license
        + beta('b_saturday_cycle') * lpmc.saturday
        + beta('b_inter_peak_cycle') * lpmc.inter_peak
        + beta('b_pm_peak_cycle') * lpmc.pm_peak
        + beta('b_distance_km_cycle') * lpmc.distance_km
    )
    public_transport = (
        beta('asc_pt')
        + beta('b_cost_transit_pt') * lpmc.cost_transit
        + beta('b_dur_pt_access_pt') * lpmc.dur_pt_access
        + beta('b_dur_pt_rail_pt') * lpmc.dur_pt_rail
        + beta('b_dur_pt_bus_pt') * lpmc.dur_pt_bus
        + beta('b_dur_pt_int_pt') * lpmc.dur_pt_int
        + beta('b_business_pt') * lpmc.business
        + beta('b_work_pt') * lpmc.work
        + beta('b_education_pt') * lpmc.education
        + beta('b_other_home_pt') * lpmc.other_home
        + beta('b_one_car_shared_pt') * lpmc.one_car_shared
        + beta('b_one_car_each_pt') * lpmc.one_car_each
        + beta('b_female_pt') * lpmc.female
        + beta('b_under_18_pt') * lpmc.under_18
        + beta('b_over_64_pt') * lpmc.over_64
        + beta('b_driving_license_pt') * lpmc.driving_license
        + beta('b_weekday_pt') * lpmc.weekday
        + beta('b_saturday_pt') * lpmc.saturday
        + beta('b_pm_peak_pt') * lpmc.pm_peak
        + beta('b_distance_km_pt') * lpmc.distance_km
    )
    drive = (
        beta('asc_drive')
        + beta('b_dur_driving_drive') * lpmc.dur_driving
        + beta('b_cost_own_car_drive') * lpmc.cost_own_car
        + beta('b_driving_traffic_percent_drive') * lpmc.driving_traffic_percent
        + beta('b_business_drive') * lpmc.business
        + beta('b_work_drive') * lpmc.work
        + beta('b_education_drive') * lpmc.education
        + beta('b_one_car_shared_drive') * lpmc.one_car_shared
        + beta('b_one_car_each_drive') * lpmc.one_car_each
        + beta('b_female_drive') * lpmc.female
        + beta('b_winter_drive') * lpmc.winter
        + beta('b_under_18_drive') * lpmc.under_18
        + beta('b_over_64_drive') * lpmc.over_64
        + beta('b_driving_license_drive') * lpmc.driving_license
        + beta('b_weekday_drive') * lpmc.weekday
        + beta('b_inter_peak_drive') * lpmc.inter_peak
        + beta('b_pm_peak_drive') * lpmc.pm_peak
        + beta('b_distance_km_drive') * lpmc.distance_km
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
    model.model_name = 'mnl_m'
    results = model.estimate(algorithm=star_newton)
    print(results.short_summary())
    print(get_pandas_estimated_parameters(results))
    print('Evaluation path:', results.optimization_messages['Evaluation path'])
