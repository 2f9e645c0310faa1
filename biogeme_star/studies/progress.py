"""Log lines and progress bars."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from biogeme_star.solver.records import Iteration

logger = logging.getLogger('biogeme.star')

#: A run shows a bar only once it has lasted this many seconds.
DELAY = 2.0


class _Bar(tqdm):
    # No monitor thread: one that wakes while Python 3.12 shuts down can crash the process.
    monitor_interval = 0


def progress_bar(description: str, total: int | None = None) -> Any:
    # With None, tqdm stays silent unless it writes to a terminal. A notebook is not one.
    disable = False if 'ipykernel' in sys.modules else None
    return _Bar(
        desc=description, total=total, delay=DELAY, disable=disable, leave=False, miniters=1
    )


@contextmanager
def iteration_reporter(name: str) -> Iterator[Callable[[Iteration], None]]:
    with progress_bar(f'STAR {name}') as bar:

        def report(record: Iteration) -> None:
            line = (
                f'{record.rows} rows, log likelihood {record.log_likelihood:.10g}, '
                f'relative gradient {record.relative_gradient:.2g}'
            )
            outcome = '' if record.accepted else ', step refused'
            logger.info('STAR iteration %d: %s%s', record.iteration, line, outcome)
            bar.set_postfix_str(line, refresh=False)
            bar.update()

        yield report
