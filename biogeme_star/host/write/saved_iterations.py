"""Biogeme's ``__model.iter`` file, from which an estimation resumes."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from biogeme.biogeme import BIOGEME

from biogeme_star.arrays import Floats
from biogeme_star.host.write.files import replace_file

logger = logging.getLogger('biogeme.star')


class SavedIterations:
    """Does nothing if ``save_iterations`` is off."""

    def __init__(self, biogeme: BIOGEME, names: Sequence[str]) -> None:
        self._names, self._has_failed = names, False
        self._path = Path(biogeme._save_iterations_file_name()) if biogeme.save_iterations else None

    def read(self) -> dict[str, float]:
        """The values in whole, valid lines. A cut-off last line may hold half a number."""
        if self._path is None or not self._path.is_file():
            return {}
        values = {}
        for line in self._path.read_text(encoding='utf-8-sig', errors='replace').split('\n')[:-1]:
            name, _, text = map(str.strip, line.rpartition('='))
            with suppress(ValueError):
                if name in self._names and math.isfinite(float(text)):
                    values[name] = float(text)
        logger.info('STAR: %d starting values come from %s', len(values), self._path)
        return values

    def write(self, theta: Floats) -> None:
        if self._path is None:
            return
        lines = [
            f'{name} = {value}\n' for name, value in zip(self._names, theta.tolist(), strict=True)
        ]
        try:
            replace_file(self._path, ''.join(lines))
        except OSError as error:
            # Windows refuses while another program reads the file. The next step tries again.
            log = logger.debug if self._has_failed else logger.warning
            log('STAR: %s was not updated, and the estimation goes on: %s', self._path, error)
            self._has_failed = True
