"""Let ``from_yaml_file`` open our files with the errors that they first had."""

import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from biogeme.results_processing import EstimationResults

from biogeme_star.host import switch
from biogeme_star.host.star_results import REBASED, with_star_statistics

_OURS = re.compile(rb'^  Algorithm: [\'"]?STAR', re.MULTILINE)
# The comments on top may name the file, in the code page of the machine that wrote it.
_HEADER = re.compile(rb'\A(\xef\xbb\xbf)?(#.*\n)*')


def from_yaml_file(
    original: Callable[..., EstimationResults], cls: type, filename: str
) -> EstimationResults:
    content = Path(filename).read_bytes() if Path(filename).is_file() else b''
    if not (content and (switch.enabled or _OURS.search(content))):
        return original(cls, filename)
    body = _HEADER.sub(b'', content)
    with TemporaryDirectory() as folder:
        (plain := Path(folder, Path(filename).name)).write_bytes(body)
        raw = original(cls, str(plain)).raw_estimation_results
    # Before 3.3.4, Biogeme does not read this flag.
    raw.bootstrap_complete = b'\nbootstrap_complete: false' not in body
    _, key, rest = body.rpartition(f'\n{REBASED}:'.encode())
    rebased = yaml.safe_load(key + rest)[REBASED] if key else None
    return with_star_statistics(cls, raw, rebased=rebased)
