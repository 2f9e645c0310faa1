"""The London Passenger Mode Choice data (LPMC), and the variables that its models use.

Hillel, Elshafie and Jin (2018), Recreating passenger mode choice-sets for transport
simulation: a case study of London, UK. Times are in hours, costs in pounds, and
``distance`` in metres. All four modes are always available.
"""

import csv
import os
import zlib
from pathlib import Path

import pandas as pd
import pooch
from biogeme.expressions import BelongsTo, Beta, Variable, log

URL = 'https://transp-or.epfl.ch/data/lpmc.dat'
TRIPS = 81_086
WALK, CYCLE, PUBLIC_TRANSPORT, DRIVE = 1, 2, 3, 4

travel_mode = Variable('travel_mode')
purpose = Variable('purpose')
travel_month = Variable('travel_month')
day_of_week = Variable('day_of_week')
start_time = Variable('start_time')
age = Variable('age')
female = Variable('female')
driving_license = Variable('driving_license')
car_ownership = Variable('car_ownership')
distance = Variable('distance')
dur_walking = Variable('dur_walking')
dur_cycling = Variable('dur_cycling')
dur_pt_access = Variable('dur_pt_access')
dur_pt_rail = Variable('dur_pt_rail')
dur_pt_bus = Variable('dur_pt_bus')
dur_pt_int = Variable('dur_pt_int')
dur_driving = Variable('dur_driving')
cost_transit = Variable('cost_transit')
cost_driving_fuel = Variable('cost_driving_fuel')
cost_driving_ccharge = Variable('cost_driving_ccharge')
driving_traffic_percent = Variable('driving_traffic_percent')

COLUMNS = [value.name for value in list(globals().values()) if isinstance(value, Variable)]

work, education, other_home, business = (purpose == code for code in (1, 2, 3, 4))
one_car_shared, one_car_each = car_ownership == 1, car_ownership == 2
weekday, saturday = day_of_week < 6, day_of_week == 6
winter, jan_feb = BelongsTo(travel_month, {12, 1, 2}), BelongsTo(travel_month, {1, 2})
under_12, under_18, under_32, under_67 = (age < limit for limit in (12, 18, 32, 67))
over_64 = age > 64
from_0930, from_1630 = start_time >= 9.5, start_time >= 16.5
inter_peak = from_0930 & (start_time < 16.5)
pm_peak = from_1630 & (start_time < 19.5)
distance_km, log_distance = distance / 1000, log(distance)
cost_own_car = (cost_driving_fuel + cost_driving_ccharge) * (car_ownership > 0)


def beta(name: str) -> Beta:
    """A free, unbounded parameter that starts at 0."""
    return Beta(name, 0, None, None, 0)


class LpmcError(Exception):
    """The data could not be obtained, or is not the LPMC data."""


def _read(path: Path, origin: object) -> pd.DataFrame:
    try:
        # Only pandas' slow parser can find the separator itself, so the first line is read whole.
        (header,) = pd.read_csv(
            path, sep='\0', nrows=0, quoting=csv.QUOTE_NONE, encoding='utf-8-sig'
        )
        frame = pd.read_csv(path, sep=max('\t,;| ', key=header.count), encoding='utf-8-sig')
        frame = frame.dropna(how='all', ignore_index=True)
    except (OSError, EOFError, ValueError, csv.Error, zlib.error) as error:
        raise LpmcError(f'Cannot read {origin} as a table: {error}') from error
    if absent := [name for name in COLUMNS if name not in frame.columns]:
        raise LpmcError(f'{origin} is not the LPMC data: it has no column {absent[0]!r}.')
    if len(frame) != TRIPS or frame[COLUMNS].isna().any(axis=None):
        whole = frame[COLUMNS].notna().all(axis=1).sum()
        raise LpmcError(
            f'{origin} has {whole} whole rows and {len(frame) - whole} with empty cells. '
            f'The data has {TRIPS} whole rows and no others. Was it cut off or edited?'
        )
    if texts := [name for name in COLUMNS if not pd.api.types.is_numeric_dtype(frame[name])]:
        raise LpmcError(f'The column {texts[0]!r} of {origin} holds text. Decimals take a point.')
    return frame.select_dtypes('number')


def _download(url: str, target: str, _pooch: object) -> None:
    # Pooch keeps the file only if this returns. The copies in circulation differ in their
    # bytes, so the contents are checked rather than a hash.
    pooch.HTTPDownloader(timeout=30)(url, target, None)
    _read(Path(target), url)


def load(path: str | None = None, url: str = URL, cache: Path | None = None) -> pd.DataFrame:
    """The trips from ``path``, from the file that ``LPMC_DATA`` names, or from a download."""
    path = path or os.environ.get('LPMC_DATA')
    if path:
        return _read(Path(path), path)
    try:
        cache = cache or pooch.os_cache('biogeme_star')
        cached = Path(pooch.retrieve(url, None, 'lpmc.dat', cache, downloader=_download))
    except OSError as error:
        raise LpmcError(
            f'Cannot download the data ({type(error).__name__}). Fetch {url} yourself, then '
            'give its path as the argument or in the environment variable LPMC_DATA.'
        ) from error
    try:
        return _read(cached, cached)
    except LpmcError as error:
        cached.unlink()
        raise LpmcError(f'{error} It is now removed from the cache: run again.') from error


def load_or_exit(arguments: list[str]) -> pd.DataFrame:
    """For scripts, whose one optional argument is the path."""
    try:
        return load(*arguments[:1])
    except LpmcError as error:
        raise SystemExit(str(error)) from None
