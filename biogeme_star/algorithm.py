"""The objects that users pass as ``algorithm=``, and the switch that makes one the default."""

from collections.abc import Mapping, Sequence
from typing import Any

from biogeme_star.errors import OptionError
from biogeme_star.host import patches, switch
from biogeme_star.host.optimizer import optimize
from biogeme_star.options import Method


class StarNewton(Method):
    """STAR, for ``BIOGEME.estimate(algorithm=...)``.

    :param schedule: which rows each step uses. ``'auto'`` resamples where that saves work,
        ``'published'`` follows the study's width update, ``'uniform'`` takes uniform batches
        of the same sizes, and ``'full'`` never resamples.
    :param evaluator: ``'auto'`` takes the fastest path that covers the model, and
        ``'biogeme'`` takes no shortcut.
    :param curvature: ``'newton'`` steps with Hessians, ``'bfgs'`` with gradients alone.
    :param seed: for reductions, starts and the bootstrap. ``None`` follows Biogeme's ``seed``.
    :param initial_width: the first bucket width of ``'published'`` and ``'uniform'``.
    :param weights: what the weights mean for the errors. ``'auto'`` reads them as
        ``'counts'`` where the data shows merged rows, and else as ``'sampling'`` weights.
    :param starts: how many starting points to try, the user's among them. ``'auto'`` searches
        where the model can have several optima.
    :param cluster: a column whose values group the observations, for clustered robust errors.
    :param integration: ``'adaptive'`` estimates a mixture's exact integral, with a measured error.
        ``'draws'`` gives Biogeme's own simulated likelihood.
    """

    def __call__(
        self,
        fct: Any,
        init_betas: Sequence[float],
        bounds: Sequence[tuple[float | None, float | None]] | None = None,
        variable_names: Sequence[str] | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> Any:
        """Minimise ``fct`` as Biogeme's own algorithms do: the solution, messages, convergence."""
        return optimize(self, fct, init_betas, bounds, parameters or {})


star_newton = StarNewton()
star_bfgs = StarNewton(curvature='bfgs')


def enable(algorithm: StarNewton = star_newton) -> None:
    """Use STAR for every model in this process and in its new workers, until ``disable()``."""
    if (method := switch.method_of(algorithm)) is None:
        raise OptionError(
            f'enable() takes star_newton, star_bfgs or a StarNewton, not {algorithm!r}.'
        )
    patches.reach_workers()
    switch.enabled = method


def disable() -> None:
    """Undo ``enable()``."""
    switch.enabled = None


patches.install({'star_newton': star_newton, 'star_bfgs': star_bfgs})
