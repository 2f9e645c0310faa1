"""Names for the array types that the package passes around."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool_]
#: The lower and the upper.
Bounds = tuple[Floats, Floats]


def any_of(masks: Sequence[Mask], size: int) -> Mask:
    return np.any([np.zeros(size, dtype=bool), *masks], axis=0)


def dense(array: Any) -> Floats:
    return array if isinstance(array, np.ndarray) else array.toarray()
