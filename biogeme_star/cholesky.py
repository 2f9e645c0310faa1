"""Settle by one Cholesky factor, in a tenth of the time, what would otherwise need eigenvalues."""

import numpy as np
from scipy.linalg import lapack

from biogeme_star.arrays import Floats

# A matrix of entries near 1 is far from singular if its reciprocal condition number is above this.
_WELL_CONDITIONED = 1e-8


def exceeds(matrix: Floats, least: float) -> bool:
    """Whether all the eigenvalues of a symmetric matrix are above ``least``."""
    shifted = np.array(matrix.T, order='F')
    shifted[np.diag_indices_from(shifted)] -= least
    factor, failed = lapack.dpotrf(shifted, overwrite_a=True, clean=False)
    return not failed and bool(np.isfinite(factor.diagonal()).all())


def sound_factor(matrix: Floats) -> Floats | None:
    """The upper factor, if the matrix is positive definite and well conditioned."""
    factor, failed = lapack.dpotrf(matrix.T)
    if failed or not matrix.size or not np.isfinite(factor.diagonal()).all():
        return None
    reciprocal, _ = lapack.dpocon(factor, lapack.dlange('1', matrix.T))
    return factor if reciprocal > _WELL_CONDITIONED else None
